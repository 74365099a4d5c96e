"""The peer of the klt tracker: OpenCV's Lucas-Kanade, chained from frame to frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from trackpolicy.datasets.tracks import Tracks, inside


@dataclass
class PlainLucasKanade:
    """A point is visible where tracking it back ends within a pixel of where it was."""

    window: int

    def track(self, frames, queries):
        grays = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames[:]]
        xy = np.tile(queries[:, 1:].astype(np.float32), (len(grays), 1, 1))
        visible = queries[:, 0] == np.arange(len(grays))[:, None]
        for step in range(1, len(grays)):
            if (active := queries[:, 0] < step).any():
                here = xy[step - 1, active]
                there = self._flow(grays[step - 1], grays[step], here)
                back = self._flow(grays[step], grays[step - 1], there)
                xy[step, active] = there
                visible[step, active] = np.linalg.norm(back - here, axis=1) <= 1
        return Tracks(xy, visible & inside(xy, grays[0].shape))

    def _flow(self, source, target, xy):
        return cv2.calcOpticalFlowPyrLK(source, target, xy, None, winSize=(self.window,) * 2)[0]
