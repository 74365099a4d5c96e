"""Dimensions in which different numbers mean the same: angles, and quaternions of either sign."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trackpolicy.datasets.spec.arrays import Array, library, like, where

_ROWS, _COLUMNS = np.triu_indices(4, 1)
_QUATERNION = re.compile(r"quat|(^|[^a-z])q_?[xyzw]$", re.IGNORECASE)
_SQUARINGS = 5  # of q qᵀ, after which only its main direction is left


@dataclass(frozen=True)
class Rotations:
    """Of vectors (..., A)."""

    angles: Sequence[int] = ()  # radians, which wrap at ±π
    quaternions: Sequence[Sequence[int]] = field(default_factory=list)  # four dimensions each

    def nearest(self, values: Array, reference: Array) -> Array:
        """The same rotations, in the numbers that are closest to `reference`."""
        xp = library(values)
        if self.angles:
            turns = xp.round((values - reference) / (2 * np.pi))
            values = where(list(self.angles), values - 2 * np.pi * turns, values)
        if self.quaternions:
            values = xp.where(self._sums(values * reference) < 0, -values, values)
        return values

    def canonical(self, values: Array) -> Array:
        """With angles within ±π, and quaternions of length 1."""
        if self.angles:
            values = where(list(self.angles), (values + np.pi) % (2 * np.pi) - np.pi, values)
        if self.quaternions:
            lengths = library(values).sqrt(self._sums(values * values) + 1e-12)
            values = where(np.ravel(self.quaternions), values / lengths, values)
        return values

    def centre(self, values: np.ndarray) -> np.ndarray:
        """The mean (A,) of (T, A)."""
        centre, angles = values.mean(axis=0), list(self.angles)
        centre[angles] = np.angle(np.exp(1j * values[:, angles]).mean(axis=0))
        for own in map(list, self.quaternions):
            axis = np.linalg.eigh(values[:, own].T @ values[:, own])[1][:, -1]
            centre[own] = -axis if axis @ centre[own] < 0 else axis
        return centre

    @property
    def sources(self) -> list[int]:
        """For each number that `embed` appends, a dimension that it comes from."""
        return [*self.angles, *(own[row] for own in self.quaternions for row in _ROWS.tolist())]

    def embed(self, values: np.ndarray) -> np.ndarray:
        """A form without jumps: an angle's sine and cosine, and a quaternion's ten products."""
        angles, embedded = list(self.angles), values.copy()
        embedded[..., angles], appended = np.sin(values[..., angles]), [np.cos(values[..., angles])]
        for own in map(list, self.quaternions):
            parts = values[..., own]
            embedded[..., own] = parts**2
            appended.append(parts[..., _ROWS] * parts[..., _COLUMNS])
        return np.concatenate([embedded, *appended], axis=-1)

    def recover(self, embedded: Array) -> Array:
        """The inverse of `embed`, up to the sign of a quaternion."""
        xp, size = library(embedded), embedded.shape[-1] - len(self.sources)
        columns = [embedded[..., number] for number in range(embedded.shape[-1])]
        values, appended = columns[:size], iter(columns[size:])
        for angle in self.angles:
            values[angle] = xp.arctan2(values[angle], next(appended))
        for own in self.quaternions:
            entries = {(n, n): values[dimension] for n, dimension in enumerate(own)}
            for row, column in zip(_ROWS.tolist(), _COLUMNS.tolist(), strict=True):
                entries[row, column] = entries[column, row] = next(appended)
            rows = [xp.stack([entries[r, c] for c in range(4)], -1) for r in range(4)]
            axis = _main_axis(xp.stack(rows, -2))
            for number, dimension in enumerate(own):
                values[dimension] = axis[..., number]
        return xp.stack(values, -1)

    def _sums(self, values: Array) -> Array:
        """In each dimension of a quaternion, the sum over its four. Elsewhere 0."""
        together = np.zeros((values.shape[-1],) * 2)
        for own in self.quaternions:
            together[np.ix_(own, own)] = 1
        return values @ like(values, together)


def find_quaternions(values: np.ndarray, names: Sequence[str]) -> list[list[int]]:
    """In (T, D). Unless four are named so, no three may have length 1, as a matrix's row has."""
    found: list[list[int]] = []
    for first in range(values.shape[1] - 3):
        squares = values[:, first : first + 4] ** 2
        error = np.abs(squares.sum(axis=1) - 1).max()
        if error > 0.01 or (found and first <= found[-1][-1]):
            continue
        varies = all(len(np.unique(column)) > 2 for column in squares.T)
        is_plain = varies and error < 1e-3 and squares.max(axis=0).min() > 10 * error
        if is_plain or all(map(_QUATERNION.search, names[first : first + 4])):
            found.append(list(range(first, first + 4)))
    return found


def _main_axis(matrices: Array) -> Array:
    """The main eigenvector (..., 4) of (..., 4, 4), in operations that ONNX has."""
    xp = library(matrices)
    for _ in range(_SQUARINGS):
        matrices = matrices @ matrices
        matrices = matrices / xp.sqrt((matrices**2).sum(-1).sum(-1))[..., None, None]
    lengths = (matrices**2).sum(-1)
    longest = lengths.argmax(-1)[..., None] == xp.arange(4)
    axis = xp.where(longest[..., None], matrices, xp.zeros_like(matrices)).sum(-2)
    return axis / xp.sqrt((axis**2).sum(-1))[..., None]
