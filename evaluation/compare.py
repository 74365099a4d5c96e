"""Runs side by side: the settings that differ, and the results over seeds."""

import json
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import leaves
from trackpolicy.common.terminal import counted, some
from trackpolicy.evaluation.metrics import mean_interval
from trackpolicy.evaluation.plots import plot_results

_INCIDENTAL = ("seed", "run_dir", "command", "logger", "data.workers", "preprocess", "eval.videos")
_ERROR = "open_loop.action_error"
_FIGURES = {"success_rate": "Success", "score": "Score", _ERROR: "Action error"}
_COLUMNS = 80
_LABEL_COLUMNS = 48  # in the plot

Result = dict[str, Any]  # an eval.json, by dotted keys


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    settings: dict[str, Any]  # those in which the groups differ
    results: dict[str, Result]  # by the run's name

    @property
    def words(self) -> str:
        return " ".join(f"{key}={_short(key, value)}" for key, value in self.settings.items())


@dataclass(frozen=True)
class _Table:
    """One figure, of the runs that were scored on the same episodes."""

    figure: str
    title: str
    rows: dict[int, dict[str, Result]]  # by the group's number, from 1, and the run's name


def group_runs(folders: Sequence[Path]) -> list[Group]:
    """A folder is a run, or holds the runs of a sweep."""
    runs = [*dict.fromkeys(run.resolve() for folder in folders for run in _runs_in(folder))]
    groups: dict[str, dict[str, Result]] = {}
    for run, name in zip(runs, _names(runs), strict=True):
        settings, result = _read(run)
        groups.setdefault(json.dumps(settings, sort_keys=True), {})[name] = result
    every = [json.loads(text) for text in groups]
    keys = sorted({key for settings in every for key in settings})
    differing = [key for key in keys if len({json.dumps(each.get(key)) for each in every}) > 1]
    # Another class has other options, and network.* mostly repeats policy.*.
    classes = tuple(key.removesuffix("_target_") for key in differing if key.endswith("_target_"))
    shown = [
        key
        for key in differing
        if (all(key in each for each in every) or not key.startswith(classes))
        and not (key.startswith("network.") and key.replace("network.", "policy.", 1) in differing)
    ]
    pairs = list(zip(every, groups.values(), strict=True))
    if len({json.dumps([each.get(key) for key in shown]) for each in every}) < len(every):
        shown = differing
    return [Group({key: each.get(key) for key in shown}, results) for each, results in pairs]


def comparison(groups: list[Group]) -> str:
    """Each group's settings, runs and verdicts, and then the tables."""
    lines = []
    for number, group in enumerate(groups, 1):
        lines += _wrapped(group.words or "The runs differ in no setting.", f"#{number:<3}")
        for name, result in group.results.items():
            lines += _wrapped(name + _verdict(result), "    - ")
    tables = _tables(groups)
    for table in tables:
        lines += ["", *_wrapped(table.title)]
        summaries = {n: _summary(table.figure, [*runs.values()]) for n, runs in table.rows.items()}
        width = max(map(len, summaries.values()))
        for number, runs in table.rows.items():
            row = f"#{number:<3}{summaries[number]:<{width}}  {_label(groups[number - 1], runs)}"
            lines.append(_clipped(row, _COLUMNS))
    notes = [
        *_cautions(tables),
        "Intervals are 95%: over the runs of a row, or over the starts of a single run.",
    ]
    return "\n".join([*lines, "", *(line for note in notes for line in _wrapped(note))])


def plot_comparison(groups: list[Group], file: Path) -> None:
    """A panel for each table."""
    tables, panels = _tables(groups), []
    for table in tables:
        bars = {}
        for number, runs in table.rows.items():
            about = f"#{number} {', '.join(runs)}", groups[number - 1].words
            label = "\n".join(_clipped(line, _LABEL_COLUMNS) for line in about if line)
            bars[label] = [result[table.figure] for result in runs.values()]
        panels.append((table.title, bars))
    plot_results(file, panels, _cautions(tables))


def _tables(groups: list[Group]) -> list[_Table]:
    tables: dict[tuple[Any, ...], _Table] = {}
    for figure, name in _FIGURES.items():
        for number, group in enumerate(groups, 1):
            for run, result in group.results.items():
                if result.get(figure) is not None:
                    basis, text = _scored_on(figure, result)
                    empty = _Table(figure, f"{name} on {text}", {})
                    table = tables.setdefault((figure, *basis), empty)
                    table.rows.setdefault(number, {})[run] = result
    return [*tables.values()]


def _scored_on(figure: str, result: Result) -> tuple[tuple[Any, ...], str]:
    """What two results must share to be comparable, and that in words."""
    if figure != _ERROR:
        seeds = sorted(result.get("seeds", ()))
        span = f", seeds {seeds[0]} to {seeds[-1]}" if seeds else ""
        return tuple(seeds), counted(len(seeds), "rollout") + span
    ids = sorted(result.get("open_loop.episodes") or result.get("held_out", ()))
    steps = result.get("open_loop.steps")  # which tell apart data sets that use the same ids
    length = f" of {steps:,} steps" if steps else ""
    return (steps, *ids), f"{counted(len(ids), 'held-out episode')}{length}: {some(ids, 3)}"


def _cautions(tables: list[_Table]) -> list[str]:
    figures = [table.figure for table in tables]
    split = {
        "episodes" if f == _ERROR else "rollout seeds" for f in figures if figures.count(f) > 1
    }
    return [
        f"The runs were scored on different {what}, so only rows under one heading are comparable."
        for what in sorted(split)
    ]


def _summary(figure: str, results: list[Result]) -> str:
    values = [result[figure] for result in results]
    interval = mean_interval(values) or results[0].get(f"{figure}_ci95")
    form = "{:.1%}" if figure == "success_rate" else "{:.4g}"
    text = form.format(fmean(values))
    if not interval:
        return text
    low = max(interval[0], 0) if figure == _ERROR else interval[0]
    return f"{text} ({form.format(low)} to {form.format(interval[1])})"


def _label(group: Group, runs: dict[str, Result]) -> str:
    return f"{counted(len(runs), 'run')}  {group.words}".rstrip() if len(runs) > 1 else min(runs)


def _verdict(result: Result) -> str:
    if (ok := result.get("verdict.ok")) is None:
        return ""
    return " ".join([": ok." if ok else ": not ok.", *result.get("verdict.reasons", ())])


def _names(runs: list[Path]) -> list[str]:
    """Their folders' names, or if those repeat, their paths from where they part."""
    if len({run.name for run in runs}) == len(runs):
        return [run.name for run in runs]
    shared = os.path.commonpath([run.parent for run in runs])
    return [str(run.relative_to(shared)) for run in runs]


def _wrapped(text: str, lead: str = "") -> list[str]:
    indent = " " * len(lead)
    return textwrap.wrap(
        text, _COLUMNS, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
    )


def _clipped(text: str, columns: int) -> str:
    return text if len(text) <= columns else f"{text[: columns - 3]}..."


def _runs_in(folder: Path) -> list[Path]:
    configs = [*folder.glob("config.yaml")] or sorted(folder.glob("*/config.yaml"))
    if not configs:
        raise InputError(f"{folder} is no run, and holds none. Give the run_dir of a training run.")
    return [config.parent for config in configs]


def _read(run: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        config = yaml.safe_load((run / "config.yaml").read_bytes())
        result = json.loads((run / "eval.json").read_bytes())
        settings = dict(leaves(config)) | result.get("overrides", {})
    except (OSError, ValueError, AttributeError, yaml.YAMLError) as error:
        raise InputError(
            f"{run} has no readable result ({error}). Run `trackpolicy eval run_dir={run}`."
        ) from error
    dotted = tuple(f"{key}." for key in _INCIDENTAL)
    kept = {key: value for key, value in settings.items() if not f"{key}.".startswith(dotted)}
    return kept, dict(leaves(result))


def _short(key: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text.rpartition(".")[2] if key.endswith("_target_") else text
