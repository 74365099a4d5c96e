"""Outliers and jumps in actions, judged against the whole data set."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trackpolicy.datasets.sources.motion import full_turns
from trackpolicy.tools.check.findings import WARNING, Finding, at_steps
from trackpolicy.tools.check.signals import ACTION, EpisodeSignals
from trackpolicy.tools.spool import Spool

_SAMPLE_STEPS = 500_000  # that the bounds are taken from, in whole episodes spread over the data
_FEWEST_STEPS = 16
_FENCE = 8  # widths of the middle 70% of values, beyond it
_RARE = 0.01
_SLIGHT = 0.05  # of the wider columns' ranges: a resting joint may twitch by this much
_JUMP = 8  # times the change that 90% of changes stay under
_JUMP_SHARE = 0.25  # of the column's range
_SWITCH = re.compile(r"grip|grasp|finger|hand|terminat", re.I)


@dataclass(frozen=True)
class _ColumnBounds:
    """What is ordinary for one column."""

    centre: float
    turn: float  # where angles wrap around; 0 for other values
    low: float
    high: float
    usual: tuple[float, float]
    largest_change: float
    usual_change: float


class ActionFaults:
    """Actions wait in `spool` until the last episode has been seen."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._episodes: dict[tuple[str, ...], list[str]] = {}  # ids, by the columns' labels
        self._steps = 0

    def add(self, signals: EpisodeSignals) -> None:
        if signals.action is not None:
            self._episodes.setdefault(tuple(signals.labels(ACTION)), []).append(signals.episode.id)
            self._spool.save(signals.episode.id, signals.action)
            self._steps += len(signals.action)

    def findings(self) -> Iterator[Finding]:
        for labels, episodes in self._episodes.items():
            spread = episodes[:: 1 + self._steps // _SAMPLE_STEPS]
            sample = [self._spool.load(episode) for episode in spread]
            if sum(map(len, sample)) < _FEWEST_STEPS:
                continue
            widths = np.ptp(np.quantile(np.concatenate(sample), [0.05, 0.95], axis=0), axis=0)
            slight = _SLIGHT * float(np.quantile(widths, 0.75, method="lower"))
            columns = ([one[:, i] for one in sample] for i in range(len(labels)))
            bounds = [
                _column_bounds(*column, slight) for column in zip(columns, labels, strict=True)
            ]
            for episode in episodes:
                yield from _judge(episode, self._spool.load(episode), bounds, labels)


def _judge(
    episode: str, action: np.ndarray, bounds: list[_ColumnBounds], labels: tuple[str, ...]
) -> Iterator[Finding]:
    outlying, jumping = np.zeros((2, *action.shape), bool)
    for column, bound in enumerate(bounds):
        values = _near(action[:, column], bound.centre, bound.turn)
        outlying[:, column] = (values < bound.low) | (values > bound.high)
        jumping[1:, column] = _changes(values, bound.turn) > bound.largest_change
    if outlying.any():
        step, column = np.argwhere(outlying)[0].tolist()
        low, high = bounds[column].usual
        message = (
            f"Column {labels[column]} is {action[step, column]:.4g}, but usually {low:.3g} to "
            f"{high:.3g}. Outliers are at {at_steps(outlying.any(axis=1))}."
        )
        yield Finding("action_outlier", WARNING, episode, ACTION, step, message)
    if jumping.any():
        step, column = np.argwhere(jumping)[0].tolist()
        before, after = action[step - 1 : step + 1, column]
        message = (
            f"Column {labels[column]} jumps from {before:.4g} to {after:.4g}, but usually by under "
            f"{bounds[column].usual_change:.3g}. Jumps are at {at_steps(jumping.any(axis=1))}."
        )
        yield Finding("action_jump", WARNING, episode, ACTION, step, message)


def _column_bounds(episodes: list[np.ndarray], label: str, slight: float) -> _ColumnBounds:
    values = np.concatenate(episodes)
    turn, centre = float(full_turns(values[:, None])[0]), 0.0
    if turn:
        centre = float(np.angle(np.exp(2j * np.pi * values / turn).mean())) * turn / (2 * np.pi)
        values = _near(values, centre, turn)
    low, high = _fences(values)
    low, high = low - slight, high + slight
    ordinary = values[(values >= low) & (values <= high)]
    usual = np.quantile(ordinary, [0.01, 0.99], method="nearest")

    changes = [_changes(episode, turn) for episode in episodes]
    moves = np.concatenate(changes)
    moves = moves[moves > 0]
    usual_change, largest = 0.0, np.inf
    if len(moves) >= _FEWEST_STEPS and not _SWITCH.search(label):
        usual_change = float(np.quantile(moves, 0.9, method="lower"))
        typical_range = np.median([np.ptp(_near(one, centre, turn)) for one in episodes])
        largest = max(_JUMP * usual_change, _JUMP_SHARE * float(typical_range), slight)
        jumpy = sum(bool((one > largest).any()) for one in changes)
        if jumpy > max(2, len(episodes) / 2):  # as a gripper does, by design
            largest = np.inf
    return _ColumnBounds(centre, turn, low, high, (usual[0], usual[1]), largest, usual_change)


def _fences(values: np.ndarray) -> tuple[float, float]:
    """The bounds beyond which a value is far from most others, or cut off from all of them."""
    ordered = np.sort(values)
    distinct = np.unique(ordered)  # or an axis that mostly rests would have no width
    low, high = -np.inf, np.inf
    if len(distinct) >= _FEWEST_STEPS:
        first, last = np.quantile(distinct, [0.15, 0.85], method="nearest")
        low, high = first - _FENCE * (last - first), last + _FENCE * (last - first)
    rare = max(min(3, len(ordered) // 10), int(_RARE * len(ordered)))
    bottom, top = ordered[: rare + 1][::-1], ordered[-rare - 1 :]  # each leads outwards
    # A flag that is seldom set is no outlier, so a column at rest is given the width of one.
    width = (top[0] - bottom[0]) or max(1, abs(top[0]))
    for tail in (top, bottom):
        reach = width + np.abs(tail[:-1] - tail[0])
        if (gaps := np.flatnonzero(np.abs(np.diff(tail)) > reach)).size:
            if tail is top:
                high = min(high, tail[gaps[0]] + reach[gaps[0]])
            else:
                low = max(low, tail[gaps[0]] - reach[gaps[0]])
    return float(low), float(high)


def _near(angles: np.ndarray, centre: float, turn: float) -> np.ndarray:
    """The same angles, within half a turn of `centre`."""
    return (angles - centre + turn / 2) % turn + centre - turn / 2 if turn else angles


def _changes(values: np.ndarray, turn: float) -> np.ndarray:
    return np.abs(_near(np.diff(values), 0, turn))
