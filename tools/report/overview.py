"""The parts of the report that cover every episode."""

import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import with_progress
from trackpolicy.datasets.recording import Recording
from trackpolicy.tools.check import ERROR, WARNING, Finding
from trackpolicy.tools.recordings import Recordings
from trackpolicy.tools.report.constants import Constants, column_names
from trackpolicy.tools.report.histograms import action_histograms, length_histogram
from trackpolicy.tools.spool import Spool


def overview(data: Recordings, findings: list[Finding], scratch: Path) -> dict[str, Any]:
    """The page's JSON values. What cannot be read is left blank, and is among the `findings`."""
    index_of = {episode_id: index for index, episode_id in enumerate(data.ids)}
    rows: list[dict[str, Any]] = []
    rates: set[float | None] = set()
    contents: Counter[tuple[str, str, str]] = Counter()
    actions: dict[int, tuple[list[str], list[str]]] = {}  # by width: column names, episode ids
    constants = Constants()
    with tempfile.TemporaryFile(dir=scratch) as file:
        spool = Spool(file)
        for recording in with_progress(data, len(data), "Reading"):
            row: dict[str, Any] = dict.fromkeys(["instruction", "split", "steps", "seconds"])
            row |= {"index": index_of[recording.id], "id": recording.id}
            rows.append(row)
            if not isinstance(recording, Recording):
                continue
            row["instruction"], row["split"] = recording.instruction or None, recording.split
            row["steps"], row["seconds"] = len(recording), _seconds(recording)
            rates.add(recording.fps)
            contents.update(_contents(recording, constants))
            if (action := _action(recording)) is not None:
                names = column_names(recording, "action", action.shape[1])
                actions.setdefault(len(names), (names, []))[1].append(recording.id)
                spool.save(recording.id, action)
        lengths = [row["steps"] for row in rows if row["steps"]]
        histograms = [length_histogram(lengths)] if lengths else []
        for width, (names, ids) in actions.items():
            title = "action" if len(actions) == 1 else f"action ({width})"
            histograms += action_histograms(title, names, partial(map, spool.load, ids))
    dropped = {name: why for name, why in data.excluded.items() if name not in index_of}
    left_out = {"Dropped": dropped, "Skipped": data.skipped}
    return {
        "name": _name(data.path),
        "summary": _summary(data, rows, rates, findings, left_out),
        "leftOut": [(how, *each) for how, reasons in left_out.items() for each in reasons.items()],
        "constants": constants.found(),
        "episodes": rows,
        "histograms": histograms,
        "contents": [(*entry, episodes) for entry, episodes in contents.items()],
    }


def _name(path: Path) -> str:
    """Not the whole path, which would tell the page's readers about the sender's machine."""
    is_version = path.name.replace(".", "").isdigit()
    return f"{path.parent.name}/{path.name}" if is_version else path.resolve().name


def _seconds(recording: Recording) -> float | None:
    times, steps = recording.timestamps, len(recording)
    if times is not None and len(times) > 1 and np.isfinite(span := times[-1] - times[0]):
        return round(float(span) * steps / (steps - 1), 3)
    return steps / recording.fps if recording.fps else None


def _action(recording: Recording) -> np.ndarray | None:
    """float64 (T, A)"""
    with suppress(InputError):
        if "action" in recording.keys:
            action = recording.array("action")
            if action.dtype.kind in "biuf" and action.size:
                return action.reshape(len(action), -1).astype(np.float64)
    return None


def _contents(recording: Recording, constants: Constants) -> list[tuple[str, str, str]]:
    entries = []
    for camera in recording.cameras:
        with suppress(InputError):
            entries.append((camera, "camera", str((*recording.frame_size(camera), 3))))
    for key in recording.keys:
        with suppress(InputError):
            values = recording.array(key)
            constants.add(recording, key, values)
            kind = "text" if values.dtype.kind in "UT" else values.dtype.name
            entries.append((key, kind, str(values.shape[1:]) if values.ndim > 1 else "scalar"))
    return entries + [(name, "track set", "") for name in recording.track_sets]


def _summary(
    data: Recordings,
    rows: list[dict[str, Any]],
    rates: set[float | None],
    findings: list[Finding],
    left_out: dict[str, dict[str, str]],
) -> list[tuple[str, ...]]:
    """A label, a value and perhaps a colour, for each tile."""
    read = [row for row in rows if row["steps"]]
    tiles: list[tuple[str, ...]] = [
        ("Format", data.format),
        ("Episodes", f"{len(rows):,}"),
        ("Steps", f"{sum(row['steps'] for row in read):,}"),
    ]
    if read and all(row["seconds"] is not None for row in read):
        tiles.append(("Duration", _duration(sum(row["seconds"] for row in read))))
    known = sorted(rate for rate in rates if rate)
    span = " to ".join(dict.fromkeys(f"{rate:.4g}" for rate in known[:1] + known[-1:]))
    tiles.append(("Rate", f"{span} Hz" if known else "not stated"))
    if instructions := {row["instruction"] for row in read} - {None}:
        tiles.append(("Instructions", f"{len(instructions):,}"))
    tiles += [(how, f"{len(reasons):,}") for how, reasons in left_out.items() if reasons]
    for label, severity in (("Errors", ERROR), ("Warnings", WARNING)):
        number = sum(finding.severity == severity for finding in findings)
        tiles.append((label, f"{number:,}", severity if number else "good"))
    return tiles


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
