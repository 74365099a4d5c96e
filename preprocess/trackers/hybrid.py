"""`klt` for what moves, and a test that keeps the background where it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trackpolicy.datasets.tracks import Tracks
from trackpolicy.preprocess.trackers.base import Frames, checked_queries
from trackpolicy.preprocess.trackers.klt import KltTracker

_VERSION = 1  # raise it when results change, so that old and new tracks never share a set
_NEAR = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), -1).reshape(-1, 2)  # pixels around a point
_WIDE = 2 * _NEAR
_NOISE = 1.0, 4.0  # the least and the most mean levels by which an unchanged patch may differ
_AWAY_PX = 3.0
_SHARE = 0.05  # of the frames in which a point is said to be away


@dataclass(frozen=True)
class HybridTracker(KltTracker):
    """A point is background if its place still looks the same while the flow has it elsewhere.

    It then stays in that place, and is hidden whenever the place looks different. The decision
    uses the whole clip.
    """

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"name": "hybrid", "background_version": _VERSION}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        flow, queries = super().track(frames, queries), checked_queries(frames, queries)
        starts, home = queries[:, 0].astype(int), queries[:, 1:]
        begun = np.arange(len(frames))[:, None] >= starts
        if not len(queries):
            return flow
        near, wide = _changes(frames, starts, home)
        noise = np.clip(2 * np.median(near[begun]), *_NOISE)
        unchanged = begun & (near < noise)
        away = np.abs(flow.xy - home).max(axis=2) > _AWAY_PX
        contradicted = (away & unchanged & (wide < noise)).sum(axis=0)
        is_background = contradicted >= np.maximum(1, _SHARE * away.sum(axis=0))
        is_background |= ~away.any(axis=0) & (unchanged & (wide < noise))[-1]
        is_background &= flow.visible.any(axis=0)  # or it began off the frame
        xy = np.where(is_background[:, None], home, flow.xy)
        return Tracks(xy, np.where(is_background, unchanged, flow.visible))


def _changes(frames: Frames, starts: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(2, T, N): mean levels by which each place differs from its query's, close by and around."""
    places = np.rint(xy).astype(int)[:, None] + np.stack([_NEAR, _WIDE])[:, None]
    x, y = np.moveaxis(places.clip(0, np.subtract(frames.shape[2:0:-1], 1)), -1, 0)
    looks, changes = np.zeros((*x.shape, 3), np.int16), np.zeros((2, len(frames), len(xy)), "f4")
    for step in range(starts.min(), len(frames)):
        seen = frames[step][y, x]
        looks[:, starts == step] = seen[:, starts == step]
        changes[:, step] = np.abs(seen - looks).mean(axis=(2, 3))
    return changes
