"""What an episode's arrays say about how the robot moves."""

import re
from collections.abc import Iterator

import numpy as np

from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources.actions import flatten, is_numeric
from trackpolicy.tools.check.findings import WARNING, Finding

ACTION = "action"

_MAX_COLUMNS = 256  # wider arrays are depth maps, point clouds or embeddings
_STATE = re.compile(r"state|pos|joint|gripper|proprio|eef|(^|[_./])ee([_./]|$)|quat|tcp", re.I)
_NOT_A_SIGNAL = re.compile(
    r"(^|[_./])(actions?|index|idx|id|is|has|next|done|dones|step|task|type|valid|mask)([_./]|$)"
    r"|time|reward|discount|success|terminal|language|embedding|annotation|goal|camera|calib"
    r"|intrinsic|extrinsic",
    re.I,
)

_IDLE_SECONDS, _IDLE_STEPS_WITHOUT_RATE = 2.0, 20
_IDLE_SHARE, _FEWEST_IDLE_STEPS = 0.3, 10  # a shorter wait counts in a short episode


class Signals:
    """The action and the measurements of one episode, each as float64 (T, D)."""

    def __init__(self, episode: Recording, arrays: dict[str, np.ndarray]) -> None:
        self.episode = episode
        self.arrays = {
            key: _with_gaps_filled(flatten(values).astype(np.float64))
            for key, values in arrays.items()
            if key == ACTION or not (_NOT_A_SIGNAL.search(key) or values.dtype.kind == "b")
        }
        self.action = self.arrays.get(ACTION)
        self.states = [values for key, values in self.arrays.items() if _STATE.search(key)]

    @staticmethod
    def takes(values: np.ndarray) -> bool:
        return is_numeric(values) and 0 < values[0].size <= _MAX_COLUMNS

    def labels(self, key: str) -> list[str]:
        """A name for each column of `key`."""
        names, width = self.episode.columns.get(key, []), self.arrays[key].shape[1]
        return [f"{i} ({names[i]})" if len(names) == width else str(i) for i in range(width)]

    def speed(self) -> np.ndarray | None:
        """How far the robot moves from each step to the next (T - 1,), if any array tells."""
        for arrays in (self.states, [] if self.action is None else [self.action]):
            if (columns := _moving_columns(arrays)).size:
                return np.abs(np.diff(columns, axis=0)).sum(axis=1)
        return None


def idle_start(signals: Signals) -> Iterator[Finding]:
    episode, action = signals.episode, signals.action
    state = _moving_columns(signals.states)
    waits = {"state": _steps_before_moving(state)}
    if action is not None:
        held = _steps_before_moving(_moving_columns([action]))
        # A steady action may be a steady velocity, so beside a state it only counts if it is zero.
        is_zero = np.abs(action[0]) <= 0.03 * np.ptp(action, axis=0)
        if not state.size or is_zero.mean() >= 0.5:
            waits[ACTION] = held
    what, steps = max(reversed(waits.items()), key=lambda wait: wait[1])
    long = _IDLE_SECONDS * episode.fps if episode.fps else _IDLE_STEPS_WITHOUT_RATE
    if steps >= max(_FEWEST_IDLE_STEPS, min(long, _IDLE_SHARE * len(episode))):
        seconds = f" ({steps / episode.fps:.1f} s)" if episode.fps else ""
        message = f"The {what} stands still for the first {steps} of {len(episode)} steps{seconds}."
        key = ACTION if what == ACTION else next(filter(_STATE.search, signals.arrays))
        yield Finding("idle_start", WARNING, episode.id, key, 0, message)


def full_turns(values: np.ndarray) -> np.ndarray:
    """For each column of (T, D): 2 pi or 360 if it holds angles that wrap around, and else 0."""
    low, high = values.min(axis=0), values.max(axis=0)
    turns = np.zeros(values.shape[1])
    for turn in (2 * np.pi, 360.0):
        starts = (low / turn > -0.502) & (low / turn < -0.47), (low >= 0) & (low / turn < 0.03)
        ends = (high / turn > 0.47) & (high / turn < 0.502), (high / turn > 0.97) & (high <= turn)
        turns[(starts[0] & ends[0]) | (starts[1] & ends[1])] = turn
    return turns


def _moving_columns(arrays: list[np.ndarray]) -> np.ndarray:
    """The columns (T, D) that do more than flicker, each scaled to a range of 1."""
    kept = []
    for values in arrays:
        values = values.copy()
        for column, turn in enumerate(full_turns(values)):
            if turn:
                values[:, column] = np.unwrap(values[:, column], period=turn)
        if (ranges := np.ptp(values, axis=0)).any():
            moving = ranges > 0.02 * np.quantile(ranges[ranges > 0], 0.75, method="lower")
            kept.append(values[:, moving] / ranges[moving])
    return np.hstack(kept) if kept else np.empty((0, 0))


def _steps_before_moving(columns: np.ndarray) -> int:
    if len(columns) <= _FEWEST_IDLE_STEPS:
        return 0
    changes = np.abs(np.diff(columns, axis=0))
    noise = np.median(changes[: _FEWEST_IDLE_STEPS - 1], axis=0)
    away = np.abs(columns - columns[0]) > 0.02 + 8 * noise
    if not away.any():
        return 0
    steps, speed = int(away.any(axis=1).argmax()), changes[:, away.any(axis=0)].sum(axis=1)
    is_a_rest = steps > 1 and np.median(speed[: steps - 1]) < 0.2 * speed[steps - 1 :].mean()
    return steps if is_a_rest else 0


def _with_gaps_filled(values: np.ndarray) -> np.ndarray:
    """NaN and infinite values are reported once, and must not set off the other detectors."""
    finite = np.isfinite(values)
    for column in np.flatnonzero(~finite.all(axis=0)):
        known = np.flatnonzero(finite[:, column])
        steps = np.arange(len(values))
        values[:, column] = np.interp(steps, known, values[known, column]) if known.size else 0
    return values.clip(-1e150, 1e150)  # so that no difference overflows
