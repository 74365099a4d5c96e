"""A policy's points, found in the frames that it is given."""

from collections.abc import Mapping

import numpy as np

from trackpolicy.points.cameras import Registration, Viewpoint
from trackpolicy.points.finder import Follow
from trackpolicy.points.model import PointModel
from trackpolicy.points.pictures import draw_points
from trackpolicy.points.points import Points


class LivePoints:
    """Follows each camera's points through a batch of B episodes."""

    def __init__(
        self, models: Mapping[str, PointModel], device: str, viewpoints: Mapping[str, Viewpoint]
    ) -> None:
        """The points of the cameras among `viewpoints` are registered too."""
        self.found: dict[str, Points] = {}  # (B, N) by camera, in the last frames
        self.registered: dict[
            str, np.ndarray
        ] = {}  # their places (B, N, 2), from the usual viewpoint
        self._models, self._device, self._viewpoints = models, device, viewpoints
        self._registrations: dict[str, list[Registration]] = {}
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
            self.registered[camera] = xy = self.found[camera].xy.copy()
            if viewpoint := self._viewpoints.get(camera):
                own = self._registrations.setdefault(camera, [Registration(viewpoint) for _ in xy])
                xy[:] = [each(*rest) for each, *rest in zip(own, frames[camera], xy, strict=True)]

    def picture(self, row: int, height: int = 384) -> np.ndarray:
        """One episode's cameras side by side."""
        found = self.found.items()
        return np.hstack([draw_points(self._frames[c][row], p, row, height) for c, p in found])
