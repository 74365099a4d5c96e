"""Dimensions in which different numbers mean the same rotation.

They are angles that wrap, quaternions of either sign, and rotation vectors near a half turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.datasets.spec.arrays import Array, library, like, where

_PAIRS = [(n, n) for n in range(4)] + [(r, c) for r in range(4) for c in range(r + 1, 4)]
_SQUARINGS = 5  # of q qᵀ, after which only its main direction is left


class Angle(NamedTuple):
    """It runs from `low` to `low + turn`, where a `turn` is 2π or 360."""

    dimension: int
    low: float = -np.pi
    turn: float = 2 * np.pi


@dataclass(frozen=True)
class Rotations:
    """Of vectors (..., D)."""

    angles: list[Angle] = field(default_factory=list)
    quaternions: list[list[int]] = field(default_factory=list)  # four dimensions each
    vectors: list[list[int]] = field(default_factory=list)  # three each: axis times radians

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Rotations":
        return replace(cls(**values), angles=[Angle(*angle) for angle in values["angles"]])

    @property
    def wrapping(self) -> list[int]:
        """The dimensions of the angles."""
        return [angle.dimension for angle in self.angles]

    @property
    def joint(self) -> list[int]:
        """The dimensions that mean something only together."""
        return [number for own in (*self.quaternions, *self.vectors) for number in own]

    def within(self, size: int) -> "Rotations":
        """Those of a robot of a mix that has only the first `size` dimensions."""
        groups = (
            [own for own in each if own[-1] < size] for each in (self.quaternions, self.vectors)
        )
        return Rotations([angle for angle in self.angles if angle.dimension < size], *groups)

    def nearest(self, values: Array, reference: Array) -> Array:
        """The same rotations, in the numbers that are closest to `reference`."""
        xp = library(values)
        if self.angles:
            _, turn = self._ranges(values)
            turned = values - turn * xp.round((values - reference) / turn)
            values = where(self.wrapping, turned, values)
        if self.quaternions:
            values = xp.where(_sums(values * reference, self.quaternions) < 0, -values, values)
        return self._nearest_vectors(values, reference)

    def canonical(self, values: Array) -> Array:
        """With angles in their ranges, quaternions of length 1, and vectors of at most π."""
        if self.angles:
            low, turn = self._ranges(values)
            values = where(self.wrapping, (values - low) % turn + low, values)
        if self.quaternions:
            units = values / _lengths(values, self.quaternions)
            values = where(np.ravel(self.quaternions), units, values)
        return self._nearest_vectors(values, 0)

    def steps(self, values: np.ndarray) -> np.ndarray:
        """(T - 1, D): the changes along (T, D), each the short way round."""
        return self.nearest(values[1:], values[:-1]) - values[:-1]

    def centre(self, values: np.ndarray) -> np.ndarray:
        """The mean (D,) of (T, D)."""
        centre = values.mean(axis=0)
        for number, low, turn in self.angles:
            mean = np.angle(np.exp(2j * np.pi / turn * values[:, number]).mean())
            centre[number] = (mean * turn / (2 * np.pi) - low) % turn + low
        for own in self.quaternions:
            axis = np.linalg.eigh(values[:, own].T @ values[:, own])[1][:, -1]
            centre[own] = -axis if axis @ centre[own] < 0 else axis
        for own in self.vectors:
            turns = as_quaternions(values[:, own])
            centre[own] = _as_vectors(np.linalg.eigh(turns.T @ turns)[1][None, :, -1])[0]
        return centre

    @property
    def sources(self) -> list[int]:
        """For each number that `embed` appends, a dimension that it comes from."""
        groups = (*self.quaternions, *self.vectors)
        return [*self.wrapping, *(own[0] for own in groups for _ in _PAIRS[len(own) :])]

    def embed(self, values: np.ndarray) -> np.ndarray:
        """A form without jumps: an angle's sine and cosine, and else the quaternion's q qᵀ."""
        embedded, appended = values.copy(), []
        for number, _, turn in self.angles:
            radians = values[..., number] * (2 * np.pi / turn)
            embedded[..., number] = np.sin(radians)
            appended.append(np.cos(radians)[..., None])
        for own in (*self.quaternions, *self.vectors):
            parts = values[..., own] if len(own) == 4 else as_quaternions(values[..., own])
            products = np.stack([parts[..., r] * parts[..., c] for r, c in _PAIRS], axis=-1)
            embedded[..., own] = products[..., : len(own)]
            appended.append(products[..., len(own) :])
        return np.concatenate([embedded, *appended], axis=-1)

    def recover(self, embedded: Array) -> Array:
        """The inverse of `embed`, in some numbers for the same rotations."""
        xp, size = library(embedded), embedded.shape[-1] - len(self.sources)
        columns = [embedded[..., number] for number in range(embedded.shape[-1])]
        values, appended = columns[:size], iter(columns[size:])
        for number, _, turn in self.angles:
            values[number] = xp.arctan2(values[number], next(appended)) * (turn / (2 * np.pi))
        for own in (*self.quaternions, *self.vectors):
            products = [*(values[n] for n in own), *(next(appended) for _ in _PAIRS[len(own) :])]
            entries = dict(zip(_PAIRS, products, strict=True))
            rows = [[entries[min(r, c), max(r, c)] for c in range(4)] for r in range(4)]
            axis = _main_axis(xp.stack([xp.stack(row, -1) for row in rows], -2))
            axis = axis if len(own) == 4 else _as_vectors(axis)
            for number, dimension in enumerate(own):
                values[dimension] = axis[..., number]
        return xp.stack(values, -1)

    def _ranges(self, values: Array) -> tuple[Array, Array]:
        """Each dimension's `low` and `turn`."""
        ranges = np.ones((2, values.shape[-1]))
        ranges[:, self.wrapping] = np.transpose(self.angles)[1:]
        return like(values, ranges[0]), like(values, ranges[1])

    def _nearest_vectors(self, values: Array, reference: Array) -> Array:
        """A vector may grow or shrink by whole turns along its axis."""
        if not self.vectors:
            return values
        lengths = _lengths(values, self.vectors)
        along = _sums(values * reference, self.vectors) / lengths
        turns = library(values).round((along - lengths) / (2 * np.pi))
        return values * (1 + 2 * np.pi * turns / lengths)


def as_quaternions(vectors: np.ndarray) -> np.ndarray:
    """From (..., 3) to (..., 4), with the scalar last."""
    angles = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.concatenate([vectors * np.sinc(angles / (2 * np.pi)) / 2, np.cos(angles / 2)], -1)


def _as_vectors(quaternions: Array) -> Array:
    xp = library(quaternions)
    quaternions = xp.where(quaternions[..., 3:] < 0, -quaternions, quaternions)
    sines = xp.sqrt((quaternions[..., :3] ** 2).sum(-1) + 1e-12)[..., None]
    return quaternions[..., :3] * (2 * xp.arctan2(sines, quaternions[..., 3:]) / sines)


def _sums(values: Array, groups: Sequence[Sequence[int]]) -> Array:
    """In each dimension of a group, the sum over that group. Elsewhere 0."""
    together = np.zeros((values.shape[-1],) * 2)
    for own in groups:
        together[np.ix_(own, own)] = 1
    return values @ like(values, together)


def _lengths(values: Array, groups: Sequence[Sequence[int]]) -> Array:
    return library(values).sqrt(_sums(values * values, groups) + 1e-12)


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
