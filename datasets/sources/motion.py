"""What an episode's arrays say about how the robot moves."""

import re

import numpy as np

from trackpolicy.datasets.sources.actions import flatten, is_numeric

ACTION = "action"

_MAX_COLUMNS = 256  # wider arrays are depth maps, point clouds or embeddings
_STATE = re.compile(r"state|pos|joint|gripper|proprio|eef|(^|[_./])ee([_./]|$)|quat|tcp", re.I)
_NOT_A_SIGNAL = re.compile(
    r"(^|[_./])(actions?|index|idx|id|is|has|next|done|dones|step|task|type|valid|mask)([_./]|$)"
    r"|time|reward|discount|success|terminal|language|embedding|annotation|goal|camera|calib"
    r"|intrinsic|extrinsic",
    re.I,
)

FEWEST_IDLE_STEPS = 10


class Motion:
    """The action and the measurements of one episode, each as float64 (T, D)."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = {
            key: _with_gaps_filled(flatten(values).astype(np.float64))
            for key, values in arrays.items()
            if self.takes(values)
            and (key == ACTION or not (_NOT_A_SIGNAL.search(key) or values.dtype.kind == "b"))
        }
        self.action = self.arrays.get(ACTION)
        self.states = [values for key, values in self.arrays.items() if _STATE.search(key)]

    @staticmethod
    def takes(values: np.ndarray) -> bool:
        return is_numeric(values) and 0 < values[0].size <= _MAX_COLUMNS

    def speed(self) -> np.ndarray | None:
        """How far the robot moves from each step to the next (T - 1,), if any array tells."""
        for arrays in (self.states, [] if self.action is None else [self.action]):
            if (columns := _moving_columns(arrays)).size:
                return np.abs(np.diff(columns, axis=0)).sum(axis=1)
        return None

    def idle_start(self) -> tuple[str, int]:
        """The array that stands still for longest at the start, and for how many steps."""
        state = _moving_columns(self.states)
        waits = {next(filter(_STATE.search, self.arrays), ""): _steps_before_moving(state)}
        if (action := self.action) is not None:
            # A steady action may be a steady velocity, so beside a state only zero counts.
            is_zero = np.abs(action[0]) <= 0.03 * np.ptp(action, axis=0)
            if not state.size or is_zero.mean() >= 0.5:
                waits[ACTION] = _steps_before_moving(_moving_columns([action]))
        return max(reversed(waits.items()), key=lambda wait: wait[1])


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
    if len(columns) <= FEWEST_IDLE_STEPS:
        return 0
    changes = np.abs(np.diff(columns, axis=0))
    noise = np.median(changes[: FEWEST_IDLE_STEPS - 1], axis=0)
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
