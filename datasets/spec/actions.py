"""Actions as a model sees them: absolute, as deltas, or relative to the robot's state."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trackpolicy.datasets.spec.arrays import Array, library, where
from trackpolicy.datasets.spec.rotations import Rotations


@dataclass
class ActionSpace:
    """Chunks are (B, T, A). Rotations that stay absolute make an encoded one wider."""

    mode: str = "absolute"  # or delta, relative
    state: str | list[str] | None = None  # the inputs that, end to end, hold the robot's own values
    state_columns: list[int] | None = None  # one for each changed dimension; by default the same
    absolute: list[int] = field(default_factory=list)  # dimensions left alone, as a gripper's
    rotations: Rotations = field(default_factory=Rotations)
    circular: list[int] = field(default_factory=list)  # angles learned as a sine and a cosine

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "ActionSpace":
        return replace(cls(**values), rotations=Rotations.from_json(values["rotations"]))

    @property
    def embedding(self) -> Rotations:
        """The rotations that stay absolute."""
        angles = [angle for angle in self.rotations.angles if angle.dimension in self.circular]
        return replace(self.rotations, angles=angles)

    @property
    def state_keys(self) -> list[str]:
        return [self.state] if isinstance(self.state, str) else self.state or []

    def state_of(self, arrays: Mapping[str, Array]) -> Array | None:
        """(B, S) from each input's (B, ...), or None if actions count from nothing."""
        if self.mode == "absolute" or any(key not in arrays for key in self.state_keys):
            return None
        parts = [arrays[key].reshape(len(arrays[key]), -1) for key in self.state_keys]
        return library(parts[0]).concatenate(parts, 1)

    def anchor(self, state: Array, action_size: int) -> Array:
        """The states (B, S) as actions (B, A), with zeros in the dimensions that stay absolute."""
        changed, columns = self.changed(action_size), np.zeros(action_size, int)
        columns[changed] = changed if self.state_columns is None else self.state_columns
        picked = state[:, columns.tolist()]
        return where(changed, picked, library(state).zeros_like(picked))

    def encode(
        self, actions: np.ndarray, previous: np.ndarray, state: np.ndarray | None
    ) -> np.ndarray:
        """`previous` (B, A) is the action before each chunk, and `state` (B, S) the current one."""
        if self.mode == "relative" and state is not None:
            actions = self._short_way(actions - self.anchor(state, actions.shape[-1])[:, None])
        elif self.mode == "delta" and state is not None:
            before = np.concatenate([previous[:, None], actions[:, :-1]], axis=1)
            changed = self.changed(actions.shape[-1])
            actions = self._short_way(where(changed, actions - before, actions))
        return self.embedding.embed(actions) if self.embedding.sources else actions

    def decode(self, encoded: Array, previous: Array | None, state: Array | None) -> Array:
        """The inverse of `encode`. With no `previous` action, deltas count from the state."""
        if self.embedding.sources:
            encoded = self.embedding.canonical(self.embedding.recover(encoded))
        if self.mode == "absolute" or state is None:
            return encoded
        size = encoded.shape[-1]
        if self.mode == "relative":
            return self._wrapped(encoded + self.anchor(state, size)[:, None])
        start = self.anchor(state, size) if previous is None else previous
        summed = start[:, None] + library(encoded).cumsum(encoded, 1)
        return self._wrapped(where(self.changed(size), summed, encoded))

    def changed(self, action_size: int) -> np.ndarray:
        """The dimensions that count from the state."""
        return np.delete(np.arange(action_size), self.absolute)

    def _wrapped(self, actions: Array) -> Array:
        return Rotations(self.rotations.angles).canonical(actions)

    def _short_way(self, changes: np.ndarray) -> np.ndarray:
        centred = [angle._replace(low=-angle.turn / 2) for angle in self.rotations.angles]
        return Rotations(centred).canonical(changes)
