"""A policy's points, found in the frames that it is given."""

from collections.abc import Mapping

import numpy as np

from trackpolicy.points.cameras import STILL, Changes, View, Viewpoint, moved, typical
from trackpolicy.points.finder import Follow
from trackpolicy.points.geometry.hand_views import HandViews
from trackpolicy.points.model import PointModel
from trackpolicy.points.pictures import draw_points
from trackpolicy.points.points import Points


class Registration:
    """Takes points to the usual viewpoint through one episode, even if the camera is bumped.

    The background tells how it has moved, if it has landmarks. Unless it shows that the camera
    has stayed, the robot's own hand then checks that, at the distance that matters.
    """

    def __init__(self, viewpoint: Viewpoint | None, hand: HandViews) -> None:
        self._viewpoint, self._hand, self._changes = viewpoint, hand, Changes(0.45)
        self._motion: np.ndarray | None = None

    def __call__(self, frame: np.ndarray, state: np.ndarray, xy: np.ndarray) -> np.ndarray:
        known = np.eye(3) if self._motion is None else self._motion
        if self._changes.has_changed(frame):
            self._changes.remember(frame)
            match = self._viewpoint and self._viewpoint.view.match(View.of(frame))
            motion = np.linalg.inv(match.motion) if match else known
            if not match or match.distance:  # things beside the hand can mislead its search
                motion = self._hand.corrected(frame, state, motion)
            change = typical(moved(xy, motion) - moved(xy, known))
            # A frame with the robot elsewhere gives a slightly other fit, which is no better.
            if self._motion is None or change > STILL * frame.shape[1]:
                self._motion = known = motion
        return moved(xy, known)


class LivePoints:
    """Follows each camera's points through a batch of B episodes."""

    def __init__(
        self,
        models: Mapping[str, PointModel],
        device: str,
        viewpoints: Mapping[str, Viewpoint],
        hands: Mapping[str, HandViews],
    ) -> None:
        """The points of the cameras among `hands` are registered too."""
        self.found: dict[str, Points] = {}  # (B, N) by camera, in the last frames
        self.registered: dict[str, np.ndarray] = {}  # (B, N, 2), from the usual viewpoint
        self.ended = set[int]()  # episodes that are over, which keep their last points
        self._last: dict[str, list[Points]] = {}
        self._models, self._device = models, device
        self._viewpoints, self._hands = viewpoints, hands
        self._registrations: dict[str, list[Registration]] = {}
        self._follows: dict[str, list[Follow]] = {}
        self._frames: Mapping[str, list[np.ndarray]] = {}

    def update(
        self, frames: Mapping[str, list[np.ndarray]], arrays: Mapping[str, np.ndarray]
    ) -> None:
        """From each camera's next B frames, as a store would have them, and the other inputs."""
        self._frames = frames
        for camera, model in self._models.items():
            own, hand = frames[camera], self._hands.get(camera)
            if camera not in self._follows:
                self._follows[camera] = [model.follow(self._device) for _ in own]
                viewpoint = self._viewpoints.get(camera)
                self._registrations[camera] = [Registration(viewpoint, hand) for _ in own if hand]
            self._last[camera] = [
                self._last[camera][row] if row in self.ended else follow(own[row])
                for row, follow in enumerate(self._follows[camera])
            ]
            self.found[camera] = Points.stack(self._last[camera])
            self.registered[camera] = xy = self.found[camera].xy.copy()
            if hand:
                rows = self._registrations[camera], own, arrays[hand.control.key], xy
                xy[:] = [register(*row) for register, *row in zip(*rows, strict=True)]

    def picture(self, row: int, height: int = 384) -> np.ndarray:
        """One episode's cameras side by side."""
        found = self.found.items()
        return np.hstack([draw_points(self._frames[c][row], p, row, height) for c, p in found])
