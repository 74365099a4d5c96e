"""Runs side by side: the settings that differ, and the results over seeds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import leaves
from trackpolicy.evaluation.metrics import mean_interval
from trackpolicy.evaluation.plots import plot_results

_INCIDENTAL = ("seed", "run_dir", "command", "logger", "data.workers", "preprocess", "eval.videos")
_FIGURES = {"success_rate": "Success", "score": "Score", "open_loop.action_error": "Action error"}


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    settings: dict[str, Any]  # those in which the groups differ
    results: list[dict[str, Any]]  # each run's eval.json, by dotted keys

    def values(self, figure: str) -> list[float]:
        return [result[figure] for result in self.results if result.get(figure) is not None]

    def summary(self, figure: str) -> str:
        if not (values := self.values(figure)):
            return "-"
        interval = mean_interval(values) or self.results[0].get(f"{figure}_ci95")
        form = "{:.1%}" if figure == "success_rate" else "{:.4g}"
        text = form.format(fmean(values))
        if not interval:
            return text
        low = max(interval[0], 0) if figure.endswith("error") else interval[0]
        return f"{text} ({form.format(low)} to {form.format(interval[1])})"

    @property
    def words(self) -> list[str]:
        return [f"{key}={_short(key, value)}" for key, value in self.settings.items()] or ["all"]


def group_runs(folders: Sequence[Path]) -> list[Group]:
    """A folder is a run, or holds the runs of a sweep."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for run in dict.fromkeys(run.resolve() for folder in folders for run in _runs_in(folder)):
        settings, result = _read(run)
        groups.setdefault(json.dumps(settings, sort_keys=True), []).append(result)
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


def comparison(groups: list[Group], plot: Path) -> str:
    """A table, and a picture of it in `plot`."""
    figures = [figure for figure in _FIGURES if any(group.values(figure) for group in groups)]
    rows = [["Settings", "Runs", *(_FIGURES[figure] for figure in figures)]]
    for group in groups:
        rows.append([group.words[0], str(len(group.results)), *map(group.summary, figures)])
        rows += [[f"  {word}"] for word in group.words[1:]]
    widths = [max(len(row[n]) for row in rows if n < len(row)) for n in range(len(rows[0]))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    results = {_FIGURES[figure]: [group.values(figure) for group in groups] for figure in figures}
    plot_results(plot, ["\n".join(group.words) for group in groups], results)
    note = "Intervals are 95%: over the runs of a row, or over the starts of a single run."
    return "\n".join([*lines, note, f"Plot: {plot}"])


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
