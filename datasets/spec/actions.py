"""Actions as a model sees them: absolute, as deltas, or relative to the robot's state."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError

_MODES = ("absolute", "delta", "relative")


@dataclass
class ActionSpace:
    """Chunks are (B, T, A). Dimensions go by number, or in a config by name."""

    mode: str = "absolute"  # or delta, relative
    state: str | None = None  # the input that holds the robot's own value of each dimension
    state_columns: list[int] | None = None  # one for each changed dimension; by default the same
    absolute: list[Any] = field(default_factory=list)  # dimensions left alone, as a gripper's
    angles: list[Any] = field(default_factory=list)  # dimensions in radians, which wrap at ±π

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise InputError(f"data.actions.mode={self.mode} is unknown. Use: {', '.join(_MODES)}.")
        if self.mode != "absolute" and self.state is None:
            raise InputError(
                f"data.actions.mode={self.mode} counts from the robot's state. "
                "Name the input that holds it with data.actions.state=KEY."
            )

    def numbered(self, columns: Sequence[str] | None) -> "ActionSpace":
        """With numbers in place of the names of the action's `columns`."""

        def numbers(dimensions: Sequence[int | str]) -> list[int]:
            names = list(columns or ())
            if unknown := [d for d in dimensions if isinstance(d, str) and d not in names]:
                raise InputError(f"The action has no column {unknown[0]!r}. It has: {names}.")
            return [names.index(d) if isinstance(d, str) else d for d in dimensions]

        return replace(self, absolute=numbers(self.absolute), angles=numbers(self.angles))

    def check(self, action_size: int, inputs: dict[str, tuple[int, ...]]) -> None:
        """Raise unless this fits an action of `action_size` and array inputs of these shapes."""
        if self.mode == "absolute":
            return
        if self.state not in inputs or len(inputs[self.state]) > 1:
            raise InputError(
                f"data.actions.state={self.state} must be a vector among the inputs {[*inputs]}."
            )
        try:
            self.anchor(np.zeros((1, *inputs[self.state])), action_size)
            np.zeros(action_size)[self.angles]
        except (IndexError, ValueError) as error:
            raise InputError(
                f"data.actions does not fit an action of {action_size} numbers and {self.state!r} "
                f"of shape {inputs[self.state]} ({error}). "
                "Check absolute, angles and state_columns."
            ) from error

    def anchor(self, state: np.ndarray, action_size: int) -> np.ndarray:
        """The states (B, S) as actions (B, A), with zeros in the dimensions that stay absolute."""
        changed = np.flatnonzero(self._changed(action_size))
        anchor = np.zeros((len(state), action_size), state.dtype)
        columns = changed if self.state_columns is None else self.state_columns
        anchor[:, changed] = state.reshape(len(state), -1)[:, columns]
        return anchor

    def encode(
        self, actions: np.ndarray, previous: np.ndarray, state: np.ndarray | None
    ) -> np.ndarray:
        """`previous` (B, A) is the action before each chunk, and `state` (B, S) the current one."""
        if self.mode == "absolute" or state is None:
            return actions
        size = actions.shape[-1]
        if self.mode == "relative":
            return self._wrapped(actions - self.anchor(state, size)[:, None])
        before = np.concatenate([previous[:, None], actions[:, :-1]], axis=1)
        return self._wrapped(actions - before * self._changed(size))

    def decode(
        self, encoded: np.ndarray, previous: np.ndarray | None, state: np.ndarray | None
    ) -> np.ndarray:
        """The inverse of `encode`. With no `previous` action, deltas count from the state."""
        if self.mode == "absolute" or state is None:
            return encoded
        size = encoded.shape[-1]
        if self.mode == "relative":
            return self._wrapped(encoded + self.anchor(state, size)[:, None])
        start = self.anchor(state, size) if previous is None else previous
        summed = start[:, None] + np.cumsum(encoded, axis=1)
        return self._wrapped(np.where(self._changed(size), summed, encoded))

    def _changed(self, size: int) -> np.ndarray:
        changed = np.ones(size, bool)
        changed[self.absolute] = False
        return changed

    def _wrapped(self, actions: np.ndarray) -> np.ndarray:
        if self.angles:
            actions[..., self.angles] = (actions[..., self.angles] + np.pi) % (2 * np.pi) - np.pi
        return actions
