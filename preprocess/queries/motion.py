"""Strategies that look ahead to put points on the things that move."""

from dataclasses import dataclass

import cv2
import numpy as np

from trackpolicy.datasets.images import resize, resize_points
from trackpolicy.preprocess.queries.base import Queries, Strategy, View
from trackpolicy.preprocess.queries.spread import on_frame

_LATER_FRAMES = 8
_WORKING_SIDE = 128  # pixels; shrinking to it also averages sensor noise away
_NOISE = 20  # grey levels by which a pixel may differ without having changed


@dataclass(frozen=True)
class Changing(Strategy):
    """Points on what the first frame shows and later frames do not. It runs no tracker."""

    count: int
    group: str = "changing"

    def __post_init__(self) -> None:
        self._check(count=1)

    def choose(self, view: View) -> Queries:
        frames, (height, width) = view.frames, view.size
        scale = min(1.0, _WORKING_SIDE / min(height, width))
        size = round(height * scale), round(width * scale)
        steps = np.unique(np.linspace(0, len(frames) - 1, _LATER_FRAMES + 1).astype(int))
        first, *later = (resize(frames[int(step)], size) for step in steps)

        # A pixel also changes when something arrives on it. What leaves takes its edges along.
        edges, weight = _edge_strength(first), np.zeros(size)
        for frame in later:
            changed = cv2.absdiff(first, frame).max(axis=2) > _NOISE
            weight += changed * np.maximum(edges - _edge_strength(frame), 0)
        weight = weight.ravel() + 1e-6  # uniform where nothing moves
        again = self.count > len(weight)
        picks = view.rng.choice(len(weight), self.count, again, weight / weight.sum())
        xy = np.column_stack([picks % size[1], picks // size[1]])
        return Queries.at(resize_points(xy, size, view.size), self.group)


@dataclass(frozen=True)
class Moving(Strategy):
    """Tracks the points of `candidates`, and draws the static ones again beside those that moved.

    Each round costs one more pass of the tracker. Distances are shares of the frame's shorter side.
    """

    candidates: Strategy
    min_travel: float = 0.03
    sigma: float = 0.03
    rounds: int = 1
    group: str = "moving"

    def __post_init__(self) -> None:
        self._check("min_travel", "sigma", rounds=1)

    def spans(self, view: View) -> list[range]:
        return self.candidates.spans(view)

    def choose(self, view: View) -> Queries:
        candidates, side = self.candidates.choose(view), min(view.size)
        points, moved = candidates.points.copy(), np.zeros(len(candidates), bool)
        for _ in range(self.rounds):
            if moved.all():
                break
            moved[~moved] = _travel(view, points[~moved]) >= self.min_travel * side
            if not moved.any():
                return candidates  # nothing moves, and the group names say so
            drawn = view.rng.choice(points[moved], np.count_nonzero(~moved))
            drawn[:, 1:] = on_frame(view.rng.normal(drawn[:, 1:], self.sigma * side), view.size)
            points[~moved] = drawn
        return Queries(points, np.full(len(points), self.group))


def _travel(view: View, points: np.ndarray) -> np.ndarray:
    """The farthest, in pixels, that each of the queries `points` is seen from where it began."""
    tracks = view.tracker.track(view.frames, points)
    distance = np.linalg.norm(tracks.xy - points[:, 1:], axis=-1)
    return np.where(tracks.visible, distance, 0).max(axis=0)


def _edge_strength(frame: np.ndarray) -> np.ndarray:
    outline = cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return cv2.blur(outline.max(axis=2).astype(np.float32), (3, 3))
