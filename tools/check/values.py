"""Values that are not numbers, and columns that never change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from trackpolicy.common.terminal import counted, some
from trackpolicy.datasets.sources.actions import flatten
from trackpolicy.tools.check.findings import ERROR, WARNING, Finding, at_steps
from trackpolicy.tools.check.signals import EpisodeSignals

_FEWEST_STEPS = 8  # to call a column constant
_DEPTH_MAP_VALUES = 1024


def not_finite(episode: str, key: str, values: np.ndarray) -> Iterator[Finding]:
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return
    # Depth sensors mark pixels without a return this way.
    is_depth = values.ndim > 2 and values[0].size >= _DEPTH_MAP_VALUES
    for kind, word, test in (("nan", "NaN", np.isnan), ("infinite", "Infinite", np.isinf)):
        if (bad := flatten(test(values))).any():
            steps, columns = np.asarray(bad.any(axis=1)), np.flatnonzero(bad.any(axis=0))
            where = f" in {_columns(columns.tolist())}" if values[0].size > 1 else ""
            message = f"{word} at {at_steps(steps)}{'' if is_depth else where}."
            severity = WARNING if is_depth else ERROR
            yield Finding(f"{kind}_values", severity, episode, key, int(steps.argmax()), message)


@dataclass
class _ColumnRanges:
    labels: list[str]
    low: np.ndarray
    high: np.ndarray
    lively: np.ndarray  # for each column, the episodes in which it changes at most steps
    steps: int = 0
    episodes: int = 0
    still: dict[str, np.ndarray] = field(default_factory=dict)  # constant columns by episode


class ConstantColumns:
    """Columns that are constant everywhere, or stuck in an episode while they vary in the rest."""

    def __init__(self) -> None:
        self._ranges: dict[str, dict[int, _ColumnRanges]] = defaultdict(dict)  # by key and width

    def add(self, signals: EpisodeSignals) -> None:
        for key, values in signals.arrays.items():
            low, high = values.min(axis=0), values.max(axis=0)
            new = _ColumnRanges(signals.labels(key), low, high, np.zeros(len(low), int))
            ranges = self._ranges[key].setdefault(len(low), new)
            ranges.low, ranges.high = np.minimum(ranges.low, low), np.maximum(ranges.high, high)
            ranges.steps += len(values)
            if len(values) >= _FEWEST_STEPS:
                ranges.episodes += 1
                ranges.lively += (values[1:] != values[:-1]).mean(axis=0) > 0.5
                if (low == high).any():
                    ranges.still[signals.episode.id] = low == high

    def findings(self) -> Iterator[Finding]:
        for key, by_width in self._ranges.items():
            for ranges in by_width.values():
                yield from _constant(key, ranges)


def _constant(key: str, ranges: _ColumnRanges) -> Iterator[Finding]:
    constant = np.flatnonzero(ranges.low == ranges.high)
    if constant.size and ranges.steps >= _FEWEST_STEPS:
        values = some([f"{value:g}" for value in dict.fromkeys(ranges.low[constant])])
        columns = _columns([ranges.labels[column] for column in constant])
        message = f"Constant ({values}) over all {counted(ranges.steps, 'step')} in {columns}."
        yield Finding("constant_column", WARNING, None, key, None, message)
    usually_lively = ranges.lively >= max(2, 0.9 * (ranges.episodes - 1))
    for episode, still in ranges.still.items():
        wholly = len(still) > 1 and still.all() and ranges.lively.any()
        if (stuck := np.flatnonzero(still & (usually_lively | wholly))).size:
            columns = _columns([ranges.labels[column] for column in stuck])
            message = f"Constant in {columns}, unlike in other episodes."
            yield Finding("constant_column", WARNING, episode, key, 0, message)


def _columns(labels: list[str] | list[int]) -> str:
    return f"column{'s' * (len(labels) > 1)} {some(labels, 8)}"
