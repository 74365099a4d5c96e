"""What each dimension of the action and of the state is, worked out from the demonstrations."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trackpolicy.datasets.loading.inputs import state_keys
from trackpolicy.datasets.spec.data_spec import Embodiment
from trackpolicy.datasets.spec.envelope import GRIPPER_NAME, STILL, Envelope
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.spec.find_rotations import find_rotations
from trackpolicy.datasets.spec.rotations import Rotations, as_quaternions
from trackpolicy.datasets.spec.schema import ArraySchema
from trackpolicy.datasets.spec.states import StateSpace
from trackpolicy.datasets.windows import WindowDataset

_EPISODES = 1000  # a larger store is sampled evenly
_COMPARED_STEPS = 5000
_FOLLOWS = 0.5  # RMS of action minus state, over the action's deviation; 1 where names agree
_STEP_QUANTILE = 0.99  # of the steps that move, so that one glitch does not set the limit
_SLIGHT = 0.02  # of the widest column's range
_JITTER = 12  # usual steps: noise spans no more within an episode
_DRIVES = 0.4  # the share of a state's change that a velocity explains
_VELOCITY_NAME = re.compile(
    r"vel|delta|twist|speed|(^|[^a-z])(d_?([xyz]|r[xyz]|roll|pitch|yaw)|v_?[xyz])$", re.IGNORECASE
)

Column = tuple[str, int]  # of a state


@dataclass(frozen=True)
class Survey:
    episodes: list[np.ndarray]  # actions (T, A), at the policy's rate
    readings: dict[str, list[np.ndarray]]  # (T, S) for each episode; NaN where it lacks the state
    arrays: dict[str, ArraySchema]
    inputs: Collection[str]  # the policy may not read every state

    @classmethod
    def of(
        cls, windows: WindowDataset, arrays: dict[str, ArraySchema], inputs: Collection[str]
    ) -> "Survey | None":
        """None for a store without actions."""
        keys = [key for key in (*inputs, *state_keys(arrays)) if key in arrays]
        keys = [key for key in dict.fromkeys(keys) if len(arrays[key].shape) < 2]
        acting = np.flatnonzero(~windows.withheld)
        read: dict[str, list[np.ndarray]] = {key: [] for key in (ACTION, *keys)}
        for number in acting[:: max(1, math.ceil(len(acting) / _EPISODES))].tolist():
            episode = windows.store.episode(windows.records[number])
            for key in read if windows.stored_name(ACTION) in episode.keys else ():
                values = np.full((len(episode), math.prod(arrays[key].shape)), np.nan, np.float32)
                if (name := windows.stored_name(key)) in episode.keys:
                    stored = episode.array(name).reshape(len(episode), -1)
                    values = stored.astype(np.float32) if stored.shape == values.shape else values
                read[key].append(values[:: windows.stride].astype(float))
        return cls(episodes, read, arrays, inputs) if (episodes := read.pop(ACTION)) else None

    @cached_property
    def actions(self) -> np.ndarray:
        return np.vstack(self.episodes)

    @property
    def is_finite(self) -> bool:
        arrays = (each for some in (self.episodes, *self.readings.values()) for each in some)
        return all(np.isfinite(each).all() for each in arrays)

    @property
    def copied_state(self) -> str | None:
        """The state that a moving action equals in every step, if any."""
        for key, episodes in self.readings.items() if np.ptp(self.actions, axis=0).any() else ():
            if all(map(np.array_equal, episodes, self.episodes)):
                return key
        return None

    @cached_property
    def names(self) -> list[str]:
        """Empty strings where the data has none."""
        return self._names(ACTION)

    @cached_property
    def switches(self) -> list[int]:
        low, high = self.actions.min(axis=0), self.actions.max(axis=0)
        at_an_end = np.minimum(self.actions - low, high - self.actions) < STILL
        two_valued = np.flatnonzero(at_an_end.all(axis=0) & (high - low >= 2 * STILL)).tolist()
        return [n for n in two_valued if n not in (*self.rotations.wrapping, *self.rotations.joint)]

    @cached_property
    def rotations(self) -> Rotations:
        return find_rotations(self.episodes, self.names)

    @cached_property
    def state_spaces(self) -> dict[str, StateSpace]:
        spaces, spans = {}, {}
        whole = {k: [e for e in v if np.isfinite(e).all()] for k, v in self.readings.items()}
        for key, episodes in ((key, some) for key, some in whole.items() if some):
            names = [name or key for name in self._names(key)]
            rotations = find_rotations(episodes, names, by_name=True)
            spaces[key] = StateSpace(rotations.centre(np.vstack(episodes)).tolist(), rotations, [])
            whole[key] = [*map(spaces[key].unwrap, episodes)]
            spans[key] = np.ptp(np.vstack(whole[key]), axis=0)
        slight = _SLIGHT * max((each.max(initial=0) for each in spans.values()), default=0)
        for key, space in spaces.items():
            for number, span in enumerate(spans[key]):
                if span < STILL or (span < slight and _jitters([e[:, number] for e in whole[key]])):
                    space.parked.append(number)
        return spaces

    @cached_property
    def grippers(self) -> list[int]:
        """Those that take two values, are named so, or run from 0 to 1 as a gripper does."""
        low, high = self.actions.min(axis=0), self.actions.max(axis=0)
        is_unit = (np.abs(low) < 0.02) & (high > 0.8) & (high < 1.001)
        dwells = (np.minimum(self.actions - low, high - self.actions) < 0.1).mean(axis=0) > 0.6
        dwells[-1] |= len(low) > 2
        found = []
        for number, column in enumerate(self._followed):
            names = [self.names[number], self.label(column) if column else ""]
            looks_so = is_unit[number] and dwells[number] and number not in self._integrated
            if number in self.switches or looks_so or any(map(GRIPPER_NAME.search, names)):
                found.append(number)
        return [number for number in found if number not in self._turning]

    @cached_property
    def velocities(self) -> list[int]:
        """Or deltas. The state adds them up, or their names say so."""
        named = [n for n, name in enumerate(self.names) if _VELOCITY_NAME.search(name)]
        return sorted({*named, *self._integrated} - {*self.grippers, *self._turning})

    @cached_property
    def doubtful(self) -> list[int]:
        """Maybe velocities too: no state follows them, and most episodes reach 0."""
        spans = np.ptp(self.actions, axis=0)
        stops = [
            np.maximum(e.min(axis=0), -e.max(axis=0)) <= _SLIGHT * spans for e in self.episodes
        ]
        moves = (np.mean(stops, axis=0) > 0.5) & (spans >= STILL)
        known = {*self.grippers, *self._turning, *self.velocities}
        return [
            number
            for number in np.flatnonzero(moves).tolist()
            if not (number in known or self._followed[number])
        ]

    def label(self, column: Column) -> str:
        key, number = column
        return f"{key}[{self._names(key)[number] or number}]"

    def follows(self, rotations: Rotations, keys: Collection[str]) -> list[Column | None]:
        """For each dimension, the column of `keys` that the robot brings to the commanded value."""
        rows = slice(None, None, math.ceil(len(self.actions) / _COMPARED_STEPS))
        actions = rotations.nearest(self.actions, rotations.centre(self.actions))[rows]
        keys = [key for key in self._states if key in keys]
        columns = [(key, n) for key in keys for n in range(len(self._names(key)))]
        follows: list[Column | None] = [None] * actions.shape[1]
        if not columns:
            return follows
        states = np.hstack([np.vstack(self._states[key])[rows] for key in keys])
        names = np.array([name for key in keys for name in self._names(key)])
        spans, turns = np.ptp(actions, axis=0), {a.dimension: a.turn for a in rotations.angles}
        for dimension, (values, name) in enumerate(zip(actions.T, self.names, strict=True)):
            gaps = values[:, None] - states
            if turn := turns.get(dimension):
                gaps = (gaps + turn / 2) % turn - turn / 2
            errors = np.sqrt(np.ma.masked_invalid(gaps**2).mean(axis=0)).filled(np.inf)
            same_name = (names == name) & bool(name)
            if spans[dimension] < STILL:
                fits = same_name & (errors <= 0.01 * spans.max())
            else:
                fits = errors < np.where(same_name, 1, _FOLLOWS) * values.std()
            fits = fits & same_name if (fits & same_name).any() else fits
            if fits.any() and dimension not in (*self.switches, *rotations.joint):
                follows[dimension] = columns[np.where(fits, errors, np.inf).argmin()]
        for own in (*rotations.quaternions, *rotations.vectors):
            for first in range(len(columns) - len(own) + 1):
                theirs = states[:, first : first + len(own)]
                if np.mean(_are_alike(actions[:, own], theirs)) > 0.9:
                    for dimension, column in zip(own, columns[first:], strict=False):
                        follows[dimension] = column
                    break
        return follows

    def envelope(self, rotations: Rotations, robot: Embodiment) -> Envelope:
        centre = rotations.centre(self.actions)
        actions = rotations.nearest(self.actions, centre)
        steps = np.abs(np.vstack([*map(rotations.steps, self.episodes)]))
        moves = [each[each >= STILL] for each in steps.T]
        limits = [np.quantile(m, _STEP_QUANTILE, method="higher") if len(m) else 0.0 for m in moves]
        spans, follows = np.ptp(actions, axis=0), self.follows(rotations, self.inputs)
        # A drift of less than STILL a step is movement too.
        max_step = np.maximum(limits, STILL * self._drifts(rotations) * (spans > 0))
        lead = (self._lead(rotations, follows) - max_step).clip(min=0) * (spans >= STILL)
        return Envelope(
            mean=centre.tolist(),
            low=actions.min(axis=0).tolist(),
            high=actions.max(axis=0).tolist(),
            max_step=max_step.tolist(),
            lead=lead.tolist(),
            follows=follows,
            switches=self.switches,
            grippers=robot.grippers,
            velocities=robot.velocities,
            rotations=rotations,
        )

    @cached_property
    def _states(self) -> dict[str, list[np.ndarray]]:
        spaces = self.state_spaces
        return {k: [*map(spaces[k].unwrap, v)] for k, v in self.readings.items() if k in spaces}

    @cached_property
    def _turning(self) -> list[int]:
        return [*self.rotations.wrapping, *self.rotations.joint]

    @cached_property
    def _followed(self) -> list[Column | None]:
        return self.follows(self.rotations, self.readings)

    @cached_property
    def _integrated(self) -> list[int]:
        """Where some state changes in proportion to the action, at once or after a lag."""
        found = np.zeros(len(self.names), bool)
        for span in (1, 4):
            sums = [np.cumsum(np.vstack([0 * each[:1], each]), axis=0) for each in self.episodes]
            pushes = np.vstack([each[span:-1] - each[: -span - 1] for each in sums])
            for episodes in self._states.values():
                moves = np.vstack([each[span:] - each[:-span] for each in episodes])
                if (known := np.isfinite(moves).all(axis=1)).sum() > 10:
                    push, move = pushes[known], moves[known]
                    fitted = (push.T @ move) ** 2 / ((push**2).sum(axis=0)[:, None] + 1e-30)
                    left = (move**2).sum(axis=0) - fitted
                    found |= (left < (1 - _DRIVES) * len(move) * move.var(axis=0)).any(axis=1)
        return [number for number in np.flatnonzero(found).tolist() if not self._followed[number]]

    def _lead(self, rotations: Rotations, follows: list[Column | None]) -> np.ndarray:
        """(A,): how far commands were from the pose, in most steps and in most first ones."""
        poses = self.actions.copy()
        for dimension, column in enumerate(follows):
            if column:
                poses[:, dimension] = np.vstack(self._states[column[0]])[:, column[1]]
        gaps = np.nan_to_num(np.abs(rotations.nearest(self.actions, poses) - poses))
        firsts = np.cumsum([0, *map(len, self.episodes[:-1])])
        return np.maximum(np.quantile(gaps, _STEP_QUANTILE, axis=0), np.median(gaps[firsts], 0))

    def _drifts(self, rotations: Rotations) -> np.ndarray:
        spans = [np.ptp(rotations.nearest(each, each[0]), axis=0) for each in self.episodes]
        return np.max(spans, axis=0) >= STILL

    def _names(self, key: str) -> list[str]:
        names, count = list(self.arrays[key].columns or ()), math.prod(self.arrays[key].shape)
        return names if len(names) == count else [""] * count


def _jitters(episodes: list[np.ndarray]) -> bool:
    """Whether a column (T,) only goes to and fro by a few of its own steps."""
    values = np.unique(np.concatenate(episodes))
    if len(values) == 2 and (0 in values or values.sum() == 0):  # a flag, such as a gripper's
        return False
    moves = [steps[steps != 0] for steps in map(np.diff, episodes)]
    reversals = np.concatenate([each[1:] * each[:-1] < 0 for each in moves])
    if not len(reversals) or reversals.mean() < 0.4:
        return False
    return bool(max(map(np.ptp, episodes)) <= _JITTER * np.median(np.abs(np.concatenate(moves))))


def _are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """bool (T,): whether quaternions (T, 4), or rotation vectors (T, 3), are within 23°."""
    if first.shape[1] == 3:
        first, second = as_quaternions(first), as_quaternions(second)
    return np.abs(np.abs((first * second).sum(axis=1)) - 1) < 0.02
