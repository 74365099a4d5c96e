"""TAPNext++ as a tracker, and as the finder of clicked points."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import resize, resize_points
from trackpolicy.datasets.points import tapnext
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.preprocess.trackers.base import Frames, Tracker, checked_queries


@dataclass(eq=False)
class TapNext(Tracker):
    """Causal, and constant in memory. Points affect each other, and none is tracked backwards."""

    checkpoint: str | Path | None = None
    device: str | None = None
    options: dict[str, Any] | None = None  # for upstream's TAPNext, if the weights need others

    def settings(self) -> dict[str, Any]:
        tapnext.load_network(self.weights)  # so that a fault stops the run before any work
        options = dict(self.options or {})
        return {"name": "tapnext", "checkpoint_sha256": self.weights.sha256, "options": options}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        queries, size = checked_queries(frames, queries), (frames.shape[1], frames.shape[2])
        xy = np.tile(queries[:, 1:], (len(frames), 1, 1))
        visible = np.zeros(xy.shape[:2], bool)
        squashed = resize_points(queries[:, 1:], size, tapnext.SIZE)
        follow = tapnext.Pass(self.weights, np.column_stack([queries[:, 0], squashed]))
        for step in range(len(frames) if len(queries) else 0):
            found, begun = follow(frames[step]), queries[:, 0] <= step
            xy[step, begun], visible[step] = found.xy[begun], found.visible & begun
        return Tracks(xy, visible)

    def point_model(
        self, clicks: Sequence[tuple[np.ndarray, dict[str, list[float]]]]
    ) -> tapnext.TapNextModel:
        """From frames (H, W, 3), each with the x and y of the points that were clicked on it."""
        names = [name for _, points in clicks for name in points]
        if len({*names}) < len(names):
            raise InputError(
                f"The point {max(names, key=names.count)!r} has several clicks, and "
                "tracker=tapnext takes one. Keep the one where it is seen best."
            )
        queries = [
            [number, *resize_points(np.array(xy), (frame.shape[0], frame.shape[1]), tapnext.SIZE)]
            for number, (frame, points) in enumerate(clicks)
            for xy in points.values()
        ]
        frames = np.stack([resize(frame, tapnext.SIZE) for frame, _ in clicks])
        return tapnext.TapNextModel(names, frames, np.array(queries), self.weights)

    @cached_property
    def weights(self) -> tapnext.Weights:
        if not (self.checkpoint and (file := Path(self.checkpoint).expanduser()).is_file()):
            raise InputError(
                f"Download {tapnext.WEIGHTS_URL}, and give its path as tracker.checkpoint=FILE."
            )
        options = json.dumps(dict(self.options or {}), sort_keys=True)
        return tapnext.Weights(file, tapnext.digest(file), options, self.device)
