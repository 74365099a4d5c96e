"""The robot's state as a network sees it: one spelling for each rotation, and no parked joint."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trackpolicy.datasets.spec.arrays import Array, like, where
from trackpolicy.datasets.spec.rotations import Rotations


@dataclass(frozen=True)
class StateSpace:
    """Of one input (..., S). A mix of robots may have padded it."""

    centre: list[float]  # of the demonstrations
    rotations: Rotations
    parked: list[int]  # columns that never moved, beyond the jitter of their readings

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "StateSpace":
        return replace(cls(**values), rotations=Rotations.from_json(values["rotations"]))

    def unwrap(self, values: Array) -> Array:
        """The same state, with its rotations in the numbers that are nearest to the centre."""
        columns = self._columns(values)
        return self.rotations.nearest(columns, self._centre(columns)).reshape(values.shape)

    def without_parked(self, values: Array) -> Array:
        """Normalization would enlarge their jitter, and a slight offset with it."""
        columns = self._columns(values)
        return where(self.parked, columns * 0 + self._centre(columns), columns).reshape(
            values.shape
        )

    def _columns(self, values: Array) -> Array:
        return values[..., None] if len(self.centre) == 1 else values  # a scalar has no axis

    def _centre(self, columns: Array) -> Array:
        return like(columns, np.pad(self.centre, (0, columns.shape[-1] - len(self.centre))))
