"""Which episodes a LeRobot data set has, in which files, and with which tasks."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import natural_key
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import MAX_STEPS
from trackpolicy.datasets.sources.lerobot.info import InfoFile, whole_number
from trackpolicy.datasets.sources.lerobot.table import episode_column, read_records
from trackpolicy.datasets.sources.mirror import fetched

# The fields of an episode that LeRobot itself writes, by how they begin.
_STANDARD = ("videos/", "data/", "meta/", "dataset_", "episode_index", "length", "tasks")


@dataclass
class VideoSpan:
    """An episode's share of a video file."""

    path: Path
    start: float | None = None  # seconds, where the metadata gives them
    stop: float | None = None
    earliest_start: float = 0.0  # among the file's episodes
    rows_before: int = 0  # of the file's earlier episodes
    rows_in_file: int | None = None  # of all its episodes; None if there is just this one
    next_start: float = math.inf  # of the episode that follows it in the file
    last_stop: float = 0.0  # among the file's episodes
    overlaps: int | None = None  # an earlier episode that claims some of the same frames
    episodes: tuple[int, ...] = ()  # the file's episodes


@dataclass
class EpisodeMeta:
    index: int
    data: Path
    declared_length: Any
    length: int | None  # as counted in the rows, else as declared
    tasks: list[str]
    extras: dict[str, Any]  # the lab's own fields
    spans: dict[str, VideoSpan] = field(default_factory=dict)


def read_tasks(root: Path) -> dict[int, str]:
    """Task texts by `task_index`. Empty if the data set has no such table."""
    tasks: dict[int, str] = {}
    for file in _first_present(root, "meta/tasks.parquet", "meta/tasks.jsonl"):
        for number, record in enumerate(_records(file)):
            where = f"entry {number + 1} of {file}"
            index = whole_number(record.get("task_index"), f"task_index in {where}")
            texts = [record.get(key) for key in ("task", "__index_level_0__")]
            text = next((text for text in texts if isinstance(text, str)), None)
            if text is None:
                raise InputError(f"There is no `task` text in {where}. Repair the file.")
            if tasks.setdefault(index, text) != text:
                raise InputError(f"{file} gives task {index} two texts. Remove one.")
    return tasks


def read_entries(info: InfoFile, cameras: list[str], warnings: WarnOnce) -> dict[int, EpisodeMeta]:
    """The episodes that are both listed and present, in the order of their indices."""
    listed = _listed_episodes(info.root)
    files = dict(sorted(info.data.existing()))
    holders, unreadable = _find_rows(info, files)
    if not listed:
        warnings.note("unlisted", f"{info.root}/meta lists no episodes. Reading all in the data.")
        listed = {index: {} for index in holders}
        for error in unreadable.values():  # there is no telling which episodes it held
            raise error
    elif unlisted := holders.keys() - listed.keys():
        warnings.note(
            "unlisted",
            f"{info.root} has rows of {_list_ids(unlisted)}, which meta/ does not list: not read.",
        )

    entries, absent = {}, []
    sharing: dict[Path, list[tuple[VideoSpan, EpisodeMeta]]] = defaultdict(list)
    for index, record in sorted(listed.items()):
        chunk, file = _file_numbers(record, "data", (0, 0), info)
        declared = info.data.path(index, chunk, file)
        candidates = holders.get(index, {})
        data = declared if declared in candidates else next(iter(candidates), declared)
        if not candidates and "data/file_index" not in record and not info.data.per_episode:
            data = next(iter(unreadable), data)
        entry = _entry(index, record, data, candidates.get(data))
        for camera in cameras:
            default = files[data][1:] if data in files else (chunk, file)
            span = entry.spans[camera] = _video_span(info, index, record, camera, default)
            sharing[span.path].append((span, entry))
        # An episode that may be in a damaged file stays, so that it fails with that file's name.
        if candidates or data in unreadable:
            entries[index] = entry
        else:
            absent.append(index)
    for spans in sharing.values():
        _link_spans(spans, info.fps)

    if not entries:
        raise InputError(
            f"{info.root} has no data for any episode: expected files like "
            f"{info.data.path(min(listed, default=0), 0, 0)}. Finish the download."
        )
    if absent:
        warnings.note("absent", f"{info.root} lists {_list_ids(absent)} without data: left out.")
    _check_totals(info, entries, warnings)
    return entries


def _first_present(root: Path, *patterns: str) -> list[Path]:
    for pattern in patterns:
        if files := [file for file in root.glob(pattern) if not file.name.startswith(".")]:
            return sorted(files, key=natural_key)
    return []


def _records(file: Path) -> list[dict[str, Any]]:
    fetched(file)
    records = read_records(file) if file.suffix == ".parquet" else guards.read_jsonl(file)
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"Each line of {file} must be one JSON object. Repair the file.")
    return records


def _listed_episodes(root: Path) -> dict[int, dict[str, Any]]:
    listed: dict[int, dict[str, Any]] = {}
    for file in _first_present(root, "meta/episodes/**/*.parquet", "meta/episodes.jsonl"):
        for number, record in enumerate(_records(file), 1):
            where = f"episode_index in entry {number} of {file}"
            index = whole_number(record.get("episode_index"), where)
            if listed.setdefault(index, record) is not record and listed[index] != record:
                raise InputError(f"{file} lists episode {index} twice, differently. Remove one.")
    return listed


def _find_rows(
    info: InfoFile, files: dict[Path, tuple[int, int, int]]
) -> tuple[dict[int, dict[Path, int | None]], dict[Path, InputError]]:
    """For each episode the files that hold it, with its rows there; and the damaged files."""
    holders: dict[int, dict[Path, int | None]] = defaultdict(dict)
    unreadable = {}
    for file, (index, _, _) in files.items():
        if info.data.per_episode:
            holders[index][file] = None
            continue
        try:
            indices, counts = np.unique(episode_column(file), return_counts=True)
        except InputError as error:
            unreadable[file] = error
            continue
        for index, count in zip(indices.tolist(), counts.tolist(), strict=True):
            holders[index][file] = count
    return holders, unreadable


def _entry(index: int, record: dict[str, Any], data: Path, rows: int | None) -> EpisodeMeta:
    declared = record.get("length")
    if isinstance(declared, str):
        declared = whole_number(declared, f"The length of episode {index} in meta/")
    if rows is None and isinstance(declared, int | float) and 0 <= declared <= MAX_STEPS:
        rows = int(declared)
    tasks = record.get("tasks")
    texts = [text for text in (tasks if isinstance(tasks, list) else [tasks]) if type(text) is str]
    extras = {
        key: value
        for key, value in record.items()
        if not key.startswith(_STANDARD) and isinstance(value, str | int | float) and value == value
    }
    return EpisodeMeta(index, data, declared, rows, texts, extras)


def _file_numbers(
    record: dict[str, Any], prefix: str, default: tuple[int, int], info: InfoFile
) -> tuple[int, int]:
    """The chunk and file number that an episode's record gives under `prefix`."""
    chunk, file = (
        fallback
        if record.get(key) is None
        else whole_number(record[key], f"{key} in {info.root}/meta/episodes")
        for key, fallback in zip(
            (f"{prefix}/chunk_index", f"{prefix}/file_index"), default, strict=True
        )
    )
    return chunk, file


def _video_span(
    info: InfoFile, index: int, record: dict[str, Any], camera: str, default: tuple[int, int]
) -> VideoSpan:
    path = info.video.path(index, *_file_numbers(record, f"videos/{camera}", default, info), camera)
    times = (record.get(f"videos/{camera}/{end}_timestamp") for end in ("from", "to"))
    start, stop = (
        float(x) if isinstance(x, int | float) and np.isfinite(x) else None for x in times
    )
    return VideoSpan(path, start, stop)


def _link_spans(spans: list[tuple[VideoSpan, EpisodeMeta]], fps: float) -> None:
    """Tell each episode of one video file about the others."""
    earliest = min(span.start or 0.0 for span, _ in spans)
    latest = max(span.stop or 0.0 for span, _ in spans)
    episodes = tuple(entry.index for _, entry in spans)
    before, total = 0, sum(entry.length or 0 for _, entry in spans) if len(spans) > 1 else None
    for span, entry in spans:
        span.earliest_start, span.rows_before, span.rows_in_file = earliest, before, total
        span.last_stop, span.episodes = latest, episodes
        before += entry.length or 0
    timed = sorted((c.start, e.index, c) for c, e in spans if c.start is not None)
    for (start, index, span), (next_start, next_index, following) in pairwise(timed):
        span.next_start = next_start
        if (span.stop or start) - next_start > 2.5 / fps:  # more than rounding, or a spare frame
            (following if next_index > index else span).overlaps = min(index, next_index)


def _check_totals(info: InfoFile, entries: dict[int, EpisodeMeta], warnings: WarnOnce) -> None:
    found = {"total_episodes": len(entries)}
    if all(entry.length is not None for entry in entries.values()):
        found["total_frames"] = sum(entry.length or 0 for entry in entries.values())
    wrong = [
        f"{key} is {info.declared[key]}, not {count}"
        for key, count in found.items()
        if info.declared.get(key) not in (None, count, str(count))
    ]
    if wrong:
        warnings.note("totals", f"In {info.file}, {' and '.join(wrong)}. Reading what is there.")


def _list_ids(indices: Any) -> str:
    first = ", ".join(map(str, sorted(indices)[:5])) + (", ..." if len(indices) > 5 else "")
    return f"episode {first}" if len(indices) == 1 else f"{len(indices)} episodes ({first})"
