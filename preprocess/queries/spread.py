"""Strategies that spread points over the first frame, or over a region of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size
from trackpolicy.preprocess.queries.base import Queries, Strategy, View

_BLACK = 24  # limited-range black is 16, and codecs add a little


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

    def _box(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """The region's top left and bottom right corners in pixels, less any letterbox bars."""
        low, high = np.reshape(self.region, (2, 2)) * view.size[::-1] - 0.5
        bars = _bars(view)
        inner = np.maximum(low, bars - 0.5), np.minimum(high, view.size[::-1] - bars - 0.5)
        return inner if (inner[0] < inner[1]).all() else (low, high)

    def _uniform(self, view: View, count: int) -> np.ndarray:
        xy = view.rng.uniform(*self._box(view), (count, 2))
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
        low, high = self._box(view)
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
        low, high = self._box(view)
        (left, top), (right, bottom) = np.ceil([low, high]).astype(int)
        mask = np.zeros(view.size, np.uint8)
        mask[top:bottom, left:right] = 1
        spacing = max(1.0, 0.4 * math.sqrt(np.prod(high - low) / self.count))
        gray = cv2.cvtColor(view.frames[0], cv2.COLOR_RGB2GRAY)
        found = cv2.goodFeaturesToTrack(gray, self.count, 0.01, spacing, mask=mask)
        corners = np.empty((0, 2)) if found is None else found.reshape(-1, 2)
        rest = self._uniform(view, self.count - len(corners))
        return Queries.join([Queries.at(corners, self.group), Queries.at(rest, "uniform")])


def _bars(view: View) -> np.ndarray:
    """The width and height of black bars that lie on both sides of the first and the last frame."""
    frames, bars = view.frames, np.zeros(2, int)
    first = frames[0]
    if min(first[[0, -1]].max(), first[:, [0, -1]].max()) > _BLACK:
        return bars
    lit = np.maximum(first, frames[len(frames) - 1]).max(axis=2) > _BLACK
    for axis in (0, 1):
        before, after = (int(each.argmax()) for each in (lit.any(axis), lit.any(axis)[::-1]))
        bars[axis] = min(before, after) if abs(before - after) <= 2 else 0
    return bars


def on_frame(xy: np.ndarray, size: Size) -> np.ndarray:
    """`xy` (N, 2) clipped to the pixel centres of a frame."""
    return np.clip(xy, 0, (size[1] - 1, size[0] - 1))
