"""What the demonstrations did with each dimension of the action."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trackpolicy.datasets.spec.arrays import Array, library
from trackpolicy.datasets.spec.rotations import Rotations

STILL = 1e-4  # a change below this is no movement
_SLOW = 0.2  # of the highest speed
GRIPPER_NAME = re.compile(r"grip|grasp|finger|jaw|claw", re.IGNORECASE)


@dataclass(frozen=True)
class Envelope:
    """Lists have an entry for each dimension. Rotations are written as near to `mean` as can be."""

    mean: list[float]
    low: list[float]
    high: list[float]
    max_step: list[float]  # from one of the policy's steps to the next; 0 if it never moved
    lead: list[float]  # by how much more than that a command was ahead of the robot's own value
    follows: list[tuple[str, int] | None]  # the input and column that hold the robot's own value
    switches: list[int]  # dimensions that take two values, as a gripper's often does
    grippers: list[int]  # dimensions that cannot go beyond their range
    velocities: list[int]  # or deltas: the robot's state adds them up
    rotations: Rotations

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Envelope":
        return replace(cls(**values), rotations=Rotations.from_json(values["rotations"]))

    @property
    def idle(self) -> np.ndarray:
        """bool (A,)"""
        return np.equal(self.max_step, 0)

    @property
    def followed(self) -> np.ndarray:
        """bool (A,)"""
        return np.array([source is not None for source in self.follows])

    def moves(self, chunk: np.ndarray) -> np.ndarray:
        """bool (B,): whether the actions (B, T, A) plainly ask the arm to move."""
        asked = np.ptp(self.rotations.nearest(chunk, chunk[:, :1]), axis=1) > self.max_step
        asked &= ~self.idle
        top = np.maximum(self.high, np.negative(self.low))
        asked[:, self.velocities] = (abs(chunk.mean(axis=1)) > _SLOW * top)[:, self.velocities]
        return np.delete(asked, [*self.grippers, *self.switches], axis=1).any(axis=1)

    def pose(self, inputs: Mapping[str, Array], others: Array) -> Array:
        """The robot's state, from inputs (B, ...), as actions (B, A). `others` fills the rest."""
        columns = [
            inputs[source[0]].reshape(len(others), -1)[:, source[1]] if source else others[:, n]
            for n, source in enumerate(self.follows)
        ]
        return library(others).stack(columns, 1)
