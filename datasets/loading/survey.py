"""What each dimension of the action is, worked out from the demonstrations."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trackpolicy.datasets.loading.windows import WindowDataset
from trackpolicy.datasets.spec.envelope import STILL, Envelope
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.spec.rotations import Rotations, find_quaternions
from trackpolicy.datasets.spec.schema import Schema

_EPISODES = 1000  # a larger store is sampled evenly
_COMPARED_STEPS = 5000
_FOLLOWS = 0.5  # RMS of action minus state, over the action's deviation; 1 where names agree
_STEP_QUANTILE = 0.99  # of the steps that move, so that one glitch does not set the limit
_SEAM = 0.5  # radians from ±π
_GRIPPER = re.compile(r"grip|finger|jaw|claw", re.IGNORECASE)

Column = tuple[str, int]  # of an input


@dataclass(frozen=True)
class Survey:
    episodes: list[np.ndarray]  # actions (T, A), at the policy's rate
    states: dict[str, np.ndarray]  # (steps, S) over those episodes; NaN where one lacks it
    schema: Schema

    @classmethod
    def of(cls, windows: WindowDataset, schema: Schema, inputs: Collection[str]) -> "Survey | None":
        """None for a store without actions."""
        arrays = {key: array for key, array in schema.arrays.items() if len(array.shape) < 2}
        keys = [key for key in inputs if key in arrays]
        acting = np.flatnonzero(~windows.withheld)
        episodes, states = [], dict[str, list[np.ndarray]]()
        for number in acting[:: max(1, math.ceil(len(acting) / _EPISODES))].tolist():
            if (actions := windows.episode_array(number, ACTION)) is None:
                continue
            episodes.append(_own(actions, schema, ACTION)[:: windows.stride])
            for key in keys:
                values = windows.episode_array(number, key)
                if values is None:
                    values = np.full((len(actions), *windows.fields.arrays[key]), np.nan)
                states.setdefault(key, []).append(_own(values, schema, key)[:: windows.stride])
        joined = {key: np.vstack(some) for key, some in states.items()}
        return cls(episodes, joined, schema) if episodes else None

    @cached_property
    def actions(self) -> np.ndarray:
        return np.vstack(self.episodes)

    @cached_property
    def names(self) -> list[str]:
        """Empty strings where the data has none."""
        return self._names(ACTION, self.actions.shape[1])

    @cached_property
    def switches(self) -> list[int]:
        low, high = self.actions.min(axis=0), self.actions.max(axis=0)
        at_an_end = np.minimum(self.actions - low, high - self.actions) < STILL
        return np.flatnonzero(at_an_end.all(axis=0) & (high - low >= 2 * STILL)).tolist()

    def is_gripper(self, dimension: int, state: Column | None) -> bool:
        names = [self.names[dimension], self.label(state) if state else ""]
        return dimension in self.switches or any(map(_GRIPPER.search, names))

    def label(self, column: Column) -> str:
        key, number = column
        return f"{key}[{self._names(key, number + 1)[number] or number}]"

    def rotations(self) -> Rotations:
        """An angle is one that is seen to wrap. A joint that is not may go on past π."""
        quaternions = find_quaternions(self.actions, self.names)
        low, high = self.actions.min(axis=0), self.actions.max(axis=0)
        meets_seam = (np.pi - _SEAM < np.minimum(-low, high)) & (np.maximum(-low, high) < 3.1417)
        jumps = (np.abs(self._steps(Rotations())) > 2 * (np.pi - _SEAM)).any(axis=0)
        stays_there = (np.abs(self.actions) > np.pi / 2).all(axis=0)
        turns = Rotations(range(len(low)))
        is_smooth = np.abs(self._steps(turns)).max(axis=0, initial=0) < np.pi / 2
        angles = np.flatnonzero(meets_seam & (jumps | stays_there) & is_smooth).tolist()
        return Rotations([n for n in angles if n not in self.switches], quaternions)

    def follows(self, rotations: Rotations) -> list[Column | None]:
        """For each dimension, the column that the robot brings to the commanded value."""
        rows = slice(None, None, math.ceil(len(self.actions) / _COMPARED_STEPS))
        actions = rotations.nearest(self.actions, rotations.centre(self.actions))[rows]
        columns = [(key, n) for key, values in self.states.items() for n in range(values.shape[1])]
        follows: list[Column | None] = [None] * actions.shape[1]
        if not columns:
            return follows
        states = np.hstack([*self.states.values()])[rows]
        names = np.array([self._names(key, n + 1)[n] for key, n in columns])
        spans, in_quaternion = np.ptp(actions, axis=0), np.ravel(rotations.quaternions)
        for dimension, (values, name) in enumerate(zip(actions.T, self.names, strict=True)):
            gaps = values[:, None] - states
            if dimension in rotations.angles:
                gaps = (gaps + np.pi) % (2 * np.pi) - np.pi
            errors = np.sqrt(np.ma.masked_invalid(gaps**2).mean(axis=0)).filled(np.inf)
            is_namesake = (names == name) & bool(name)
            if spans[dimension] < STILL:
                fits = is_namesake & (errors <= 0.01 * spans.max())
            else:
                fits = errors < np.where(is_namesake, 1, _FOLLOWS) * values.std()
            fits = fits & is_namesake if (fits & is_namesake).any() else fits
            if fits.any() and dimension not in (*self.switches, *in_quaternion):
                follows[dimension] = columns[np.where(fits, errors, np.inf).argmin()]
        for own in map(list, rotations.quaternions):
            for first in range(len(columns) - 3):
                alike = np.abs((actions[:, own] * states[:, first : first + 4]).sum(axis=1))
                if np.mean(np.abs(alike - 1) < 0.02) > 0.9:
                    for dimension, column in zip(own, columns[first:], strict=False):
                        follows[dimension] = column
                    break
        return follows

    def envelope(self, rotations: Rotations) -> Envelope:
        centre = rotations.centre(self.actions)
        actions = rotations.nearest(self.actions, centre)
        moves = [steps[steps >= STILL] for steps in np.abs(self._steps(rotations)).T]
        limits = [np.quantile(m, _STEP_QUANTILE, method="higher") if len(m) else 0.0 for m in moves]
        spans = np.ptp(actions, axis=0)
        return Envelope(
            mean=centre.tolist(),
            low=actions.min(axis=0).tolist(),
            high=actions.max(axis=0).tolist(),
            # A drift of less than STILL a step is movement too.
            max_step=np.maximum(limits, STILL * self._drifts(rotations) * (spans > 0)).tolist(),
            follows=self.follows(rotations),
            switches=self.switches,
            angles=list(rotations.angles),
            quaternions=[list(own) for own in rotations.quaternions],
        )

    def _drifts(self, rotations: Rotations) -> np.ndarray:
        spans = [np.ptp(rotations.nearest(each, each[0]), axis=0) for each in self.episodes]
        return np.max(spans, axis=0) >= STILL

    def _steps(self, rotations: Rotations) -> np.ndarray:
        return np.vstack([rotations.nearest(a[1:], a[:-1]) - a[:-1] for a in self.episodes])

    def _names(self, key: str, count: int) -> list[str]:
        names = list(self.schema.arrays[key].columns or ())
        return names if len(names) >= count else [""] * count


def _own(values: np.ndarray, schema: Schema, key: str) -> np.ndarray:
    """float64 (T, D), without the padding that a mix with a larger robot adds."""
    return values.reshape(len(values), -1)[:, : math.prod(schema.arrays[key].shape)].astype(float)
