"""A policy's points, found in the frames that it is given."""

from collections.abc import Mapping

import numpy as np

from trackpolicy.datasets.drawing import PALETTE, Canvas, draw_text
from trackpolicy.datasets.images import resize_points
from trackpolicy.points.finder import Follow
from trackpolicy.points.model import PointModel
from trackpolicy.points.points import Points


class LivePoints:
    """Follows each camera's points through a batch of B episodes."""

    def __init__(self, models: Mapping[str, PointModel], device: str) -> None:
        self.found: dict[str, Points] = {}  # (B, N) by camera, in the last frames
        self._models, self._device = models, device
        self._follows: dict[str, list[Follow]] = {}
        self._frames: Mapping[str, list[np.ndarray]] = {}

    def update(self, frames: Mapping[str, list[np.ndarray]]) -> None:
        """From each camera's next B frames, as a store would have them."""
        self._frames = frames
        for camera, model in self._models.items():
            if camera not in self._follows:
                self._follows[camera] = [model.follow(self._device) for _ in frames[camera]]
            pairs = zip(self._follows[camera], frames[camera], strict=True)
            self.found[camera] = Points.stack(follow(frame) for follow, frame in pairs)

    def picture(self, row: int, height: int = 384) -> np.ndarray:
        """One episode's cameras side by side. A lost point is named as lost."""
        panels = []
        for camera, points in self.found.items():
            frame = self._frames[camera][row]
            canvas = Canvas(frame, height)
            for number, (name, (xy, _, visible)) in enumerate(points.items()):
                colour = PALETTE[number % len(PALETTE)]
                canvas.tracks(xy[row, None, None], visible[row, None, None], colour)
                x, y = resize_points(xy[row], frame.shape[:2], canvas.image.shape[:2]).astype(int)
                draw_text(
                    canvas.image, name + " (lost)" * (not visible[row]), (x + 6, y - 4), colour
                )
            panels.append(canvas.image)
        return np.hstack(panels)
