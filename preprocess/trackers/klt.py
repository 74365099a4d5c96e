"""Pyramidal Lucas-Kanade with a forward-backward check."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.tracks import Tracks, inside
from trackpolicy.preprocess.trackers.base import Frames, Tracker

_CHUNK = 16  # frames decoded at a time


@dataclass(frozen=True)
class KltTracker(Tracker):
    """Follows points forward from their query frames, on the CPU and without weights."""

    window: int = 11
    max_error: float = 1.0

    def settings(self) -> dict[str, Any]:
        return {"name": "klt", **asdict(self)}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        queries = _checked(frames, queries)
        size = frames.shape[1], frames.shape[2]
        starts = np.where(inside(queries[:, 1:], size), queries[:, 0], np.inf)
        xy = np.tile(queries[:, 1:], (len(frames), 1, 1))
        visible = starts == np.arange(len(frames))[:, None]
        stream = _stream(frames)
        previous = next(stream)
        for step, frame in enumerate(stream, 1):
            if (active := starts < step).any():
                xy[step, active], found = self._flow(previous, frame, xy[step - 1, active])
                visible[step, active] = found & inside(xy[step, active], size)
            previous = frame
        return Tracks(xy, visible)

    def _flow(
        self, before: np.ndarray, after: np.ndarray, xy: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        options: dict[str, Any] = {"winSize": (self.window, self.window), "maxLevel": 3}
        there, _, _ = cv2.calcOpticalFlowPyrLK(before, after, xy, xy.copy(), **options)
        back, _, _ = cv2.calcOpticalFlowPyrLK(after, before, there, xy.copy(), **options)
        return there, np.linalg.norm(back - xy, axis=1) <= self.max_error


def _stream(frames: Frames) -> Iterator[np.ndarray]:
    for start in range(0, len(frames), _CHUNK):
        for frame in frames[start : start + _CHUNK]:
            yield cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def _checked(frames: Frames, queries: np.ndarray) -> np.ndarray:
    if len(frames.shape) != 4 or frames.shape[3] != 3 or 0 in frames.shape:
        raise InputError(f"Frames have shape {frames.shape}. Give uint8 RGB (T, H, W, 3).")
    queries = np.asarray(queries, np.float32)
    if queries.ndim != 2 or queries.shape[1] != 3:
        raise InputError(f"Queries have shape {queries.shape}. Give (N, 3): frame, x and y.")
    if not np.isfinite(queries).all():
        raise InputError("Queries hold NaN or infinity. Leave those points out.")
    starts = queries[:, 0]
    if (wrong := (starts < 0) | (starts >= len(frames)) | (starts % 1 != 0)).any():
        raise InputError(
            f"Query {wrong.argmax()} is at frame {starts[wrong][0]:g}, but the clip has frames "
            f"0 to {len(frames) - 1}. The columns are frame, x and y, in that order."
        )
    return queries
