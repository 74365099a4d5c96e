"""Telling the points that lie on a still background, which passing things would carry off."""

import numpy as np

from trackpolicy.datasets.tracks import Tracks
from trackpolicy.preprocess.trackers.base import Frames

_NEAR = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), -1).reshape(-1, 2)  # pixels around a point
_NOISE = 1.0, 4.0  # the least and the most mean levels by which an unchanged patch may differ
_AWAY_PX = 2.0
_SHARE = 0.1  # of the frames in which a point is said to be away
_PASSING = 8  # frames for which a blank object may slide over a place without changing it


def with_still_background(moved: Tracks, frames: Frames, queries: np.ndarray) -> Tracks:
    """A point is background if its place still looks the same while `moved` has it elsewhere.

    It then stays in that place, and is hidden whenever the place looks different. The decision
    uses the whole clip.
    """
    starts, home = queries[:, 0].astype(int), queries[:, 1:]
    begun = np.arange(len(frames))[:, None] >= starts
    if not len(queries):
        return moved
    changes = _changes(frames, starts, home)
    unchanged = begun & (changes < np.clip(2 * np.median(changes[begun]), *_NOISE))
    has_changed = np.maximum.accumulate(begun & ~unchanged)
    away = np.abs(moved.xy - home).max(axis=2) > _AWAY_PX
    contradicted = away & unchanged
    contradicted &= has_changed | ~has_changed[-1] | (contradicted.cumsum(axis=0) > _PASSING)
    is_background = contradicted.sum(axis=0) >= np.maximum(1, _SHARE * away.sum(axis=0))
    is_background |= ~away.any(axis=0) & unchanged[-1]
    is_background &= moved.visible.any(axis=0)  # or it began off the frame
    xy = np.where(is_background[:, None], home, moved.xy)
    return Tracks(xy, np.where(is_background, unchanged, moved.visible))


def _changes(frames: Frames, starts: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(T, N): mean levels by which each place differs from its look in its query's frame."""
    places = np.rint(xy).astype(int)[:, None] + _NEAR
    x, y = np.moveaxis(places.clip(0, np.subtract(frames.shape[2:0:-1], 1)), -1, 0)
    looks, changes = np.zeros((*x.shape, 3), np.int16), np.zeros((len(frames), len(xy)), "f4")
    for step in range(starts.min(), len(frames)):
        seen = frames[step][y, x]
        looks[starts == step] = seen[starts == step]
        changes[step] = np.abs(seen - looks).mean(axis=(1, 2))
    return changes
