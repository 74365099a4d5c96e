"""TAPNext++ as a tracker."""

from typing import Any

import numpy as np

from trackpolicy.datasets.images import resize_points
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.points.finders import tapnext
from trackpolicy.preprocess.trackers.base import Frames, Tracker, checked_queries


class TapNext(tapnext.TapNextFinder, Tracker):
    """Causal, and constant in memory. Points affect each other, and none is tracked backwards."""

    def settings(self) -> dict[str, Any]:
        tapnext.load_network(self.weights)  # so that a fault stops the run before any work
        return {"name": "tapnext", **super().settings()}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        queries, size = checked_queries(frames, queries), (frames.shape[1], frames.shape[2])
        xy = np.tile(queries[:, 1:], (len(frames), 1, 1))
        visible = np.zeros(xy.shape[:2], bool)
        squashed = resize_points(queries[:, 1:], size, tapnext.SIZE)
        given = np.column_stack([queries[:, 0], squashed])
        follow = tapnext.OnlineTapNext(self.weights, given, self.resolution, self.precision)
        for step in range(len(frames) if len(queries) else 0):
            (found, _, is_seen), begun = follow(frames[step]), queries[:, 0] <= step
            xy[step, begun], visible[step] = found[begun], is_seen & begun
        return Tracks(xy, visible)
