"""Keeping actions within what the demonstrations did. It needs no torch, so clients use it too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.arrays import Array, library, like, where
from trackpolicy.datasets.spec.envelope import Envelope
from trackpolicy.datasets.spec.rotations import Rotations

ACTING_KEYS = ("n_action_steps", "ensembling", "limits")  # of `policy`; none affects training

_ARRAYS = ("low", "high", "max_step")
_NOISE = 0.01  # of the widest range: how far from its value an idle joint's reading may be


@dataclass
class LimitSettings:
    """The config's `policy.limits`. null lifts one of them."""

    enabled: bool = True  # false turns off the limits and the checks on observations
    margin: float | None = 0.05  # widens the demonstrated range by this fraction at each end
    step: float | None = 1.0  # the largest change, as a multiple of the demonstrations' large steps
    snap: bool = True  # a dimension that took two values, as a gripper's, takes the nearer one
    blend: float = 0.5  # consecutive chunks are cross-faded over this fraction of n_action_steps
    observations: str = "error"  # what a strange observation causes: error, warn or ignore


class ObservationWarning(UserWarning):
    """The policy's action for this observation is a guess."""


class Limited(NamedTuple):
    """Where each limit changed an action: bool (..., A)."""

    range: Array
    step: Array


@dataclass
class Limits:
    """A caller may change these between calls. Arrays are (A,), in the action's units."""

    low: np.ndarray
    high: np.ndarray
    max_step: np.ndarray  # from one action to the next, and from the robot's pose to the first
    snap: bool = False
    blend: int = 0  # steps in which one chunk fades into the next
    observations: str = "ignore"
    envelope: Envelope | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, settings: LimitSettings, envelope: Envelope | None, size: int, n_action_steps: int
    ) -> "Limits":
        free = np.full(size, np.inf)
        limits = cls(-free, free, free.copy(), envelope=envelope)
        if settings.enabled and envelope:
            if settings.margin is not None:
                low, high = np.array(envelope.low), np.array(envelope.high)
                top = np.maximum(high, -low)[envelope.velocities]  # so that it can go back
                low[envelope.velocities], high[envelope.velocities] = -top, top
                margins = settings.margin * (high - low)
                margins[[*envelope.switches, *envelope.grippers]] = 0
                limits.low, limits.high = low - margins, high + margins
            if settings.step is not None:
                limits.max_step = np.array(envelope.max_step) * settings.step
                limits.max_step[envelope.switches] = np.inf  # half a switch means nothing
            limits.blend = math.ceil(settings.blend * n_action_steps)
            limits.snap, limits.observations = settings.snap, settings.observations
        return limits

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Limits":
        arrays: dict[str, Any] = {key: np.array(values[key]) for key in _ARRAYS}
        envelope = values["envelope"] and Envelope.from_json(values["envelope"])
        return replace(cls(**values | arrays), envelope=envelope)

    def to_json(self) -> dict[str, Any]:
        return {k: np.asarray(v).tolist() if k in _ARRAYS else v for k, v in asdict(self).items()}

    @property
    def rotations(self) -> Rotations:
        return self.envelope.rotations if self.envelope else Rotations()

    def check(self) -> None:
        if not (np.all(self.low <= self.high) and np.all(np.asarray(self.max_step) >= 0)):
            raise InputError("Limits need low <= high and max_step >= 0. Lift one with np.inf.")
        if self.observations not in ("warn", "error", "ignore"):
            raise InputError(
                f"limits.observations is {self.observations!r}. Use warn, error or ignore."
            )

    def apply(
        self, chunk: Array, previous: Array | None, inputs: Mapping[str, Array]
    ) -> tuple[Array, Limited]:
        """Limit `chunk` (B, T, A), from `previous` (B, A) or else from the pose in `inputs`."""
        xp, rotations, envelope = library(chunk), self.rotations, self.envelope
        low, high, step = (like(chunk, getattr(self, key)) for key in _ARRAYS)
        mean = like(chunk, envelope.mean if envelope else 0)
        if self.snap and envelope and envelope.switches:
            off, on = like(chunk, envelope.low), like(chunk, envelope.high)
            chunk = where(envelope.switches, xp.where(2 * chunk > off + on, on, off), chunk)
        before, reach = previous, step
        if before is None:  # a dimension that follows no state may begin anywhere
            before = self._pose(inputs, xp.zeros_like(chunk[:, 0]) + mean)
            lead = np.where(envelope.followed, envelope.lead, np.inf) if envelope else np.inf
            reach = like(chunk, self.max_step + lead)
        actions, ranged, slowed = [], [], []
        for number in range(chunk.shape[1]):
            wanted = rotations.nearest(chunk[:, number], mean)
            inside = xp.minimum(xp.maximum(wanted, low), high)
            near = rotations.nearest(inside, before)
            allowed = xp.minimum(xp.maximum(near, before - reach), before + reach)
            before, reach = rotations.canonical(allowed), step
            actions.append(before)
            ranged.append(inside != wanted)
            slowed.append(allowed != near)
        return xp.stack(actions, 1), Limited(xp.stack(ranged, 1), xp.stack(slowed, 1))

    def joined(self, old: Sequence[np.ndarray], new: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The actions `new`, faded into from those of `old` for the same steps."""
        joined, switches = list(new), self.envelope.switches if self.envelope else []
        for number in range(min(self.blend, len(old), len(new))):
            share = (number + 1) / (self.blend + 1)
            faded = (1 - share) * self.rotations.nearest(old[number], new[number])
            joined[number] = where(switches, new[number], faded + share * new[number])
        return joined

    def _pose(self, inputs: Mapping[str, Array], mean: Array) -> Array:
        """An idle joint that reads about what it always did keeps its usual command."""
        if not self.envelope:
            return mean
        pose, xp = self.envelope.pose(inputs, mean), library(mean)
        noise = _NOISE * np.subtract(self.envelope.high, self.envelope.low).max()
        usual = xp.abs(pose - mean) <= like(mean, noise * self.envelope.idle)
        return xp.where(usual, mean, pose)
