"""Strategies that spread points over the first frame, or over a region of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size
from trackpolicy.preprocess.queries.base import Queries, Strategy, View


@dataclass(frozen=True)
class _Spread(Strategy):
    """`count` points in `region`: left, top, right and bottom as shares of the frame."""

    count: int
    region: Sequence[float] = (0.0, 0.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        self._check(count=1)
        try:
            left, top, right, bottom = self.region
            valid = 0 <= left < right <= 1 and 0 <= top < bottom <= 1
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise InputError(
                f"region={self.region!r} is not a part of a frame. Give [left, top, right, bottom] "
                "from 0 to 1, such as [0, 0.6, 1, 1] for the bottom 40%."
            )

    def _box(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """The region's top left and bottom right corners, in pixels."""
        low, high = np.reshape(self.region, (2, 2)) * size[::-1] - 0.5
        return low, high

    def _uniform(self, view: View, count: int) -> np.ndarray:
        xy = view.rng.uniform(*self._box(view.size), (count, 2))
        return on_frame(xy, view.size)


@dataclass(frozen=True)
class Uniform(_Spread):
    """Random points."""

    group: str = "uniform"

    def choose(self, view: View) -> Queries:
        return Queries.at(self._uniform(view, self.count), self.group)


@dataclass(frozen=True)
class Grid(_Spread):
    """The centres of near-square cells. Rows differ by a point where `count` does not divide."""

    group: str = "grid"

    def choose(self, view: View) -> Queries:
        low, high = self._box(view.size)
        width, height = high - low
        rows = min(self.count, max(1, round(math.sqrt(self.count * height / width))))
        lengths = np.diff(np.linspace(0, self.count, rows + 1).round().astype(int))
        shares = [
            ((column + 0.5) / length, (row + 0.5) / rows)
            for row, length in enumerate(lengths)
            for column in range(length)
        ]
        return Queries.at(low + np.array(shares) * (high - low), self.group)


@dataclass(frozen=True)
class Corners(_Spread):
    """The strongest Shi-Tomasi corners. Uniform points make up for any that are lacking."""

    group: str = "corners"

    def choose(self, view: View) -> Queries:
        low, high = self._box(view.size)
        (left, top), (right, bottom) = np.ceil([low, high]).astype(int)
        mask = np.zeros(view.size, np.uint8)
        mask[top:bottom, left:right] = 1
        spacing = max(1.0, 0.4 * math.sqrt(np.prod(high - low) / self.count))
        gray = cv2.cvtColor(view.frames[0], cv2.COLOR_RGB2GRAY)
        found = cv2.goodFeaturesToTrack(gray, self.count, 0.01, spacing, mask=mask)
        corners = np.empty((0, 2)) if found is None else found.reshape(-1, 2)
        rest = self._uniform(view, self.count - len(corners))
        return Queries.join([Queries.at(corners, self.group), Queries.at(rest, "uniform")])


def on_frame(xy: np.ndarray, size: Size) -> np.ndarray:
    """`xy` (N, 2) clipped to the pixel centres of a frame."""
    return np.clip(xy, 0, (size[1] - 1, size[0] - 1))
