"""Noticing a fixed camera that no longer shows the scene as it did in the demonstrations."""

from collections.abc import Mapping

import cv2
import numpy as np

from trackpolicy.datasets.images import resize
from trackpolicy.points.cameras import Changes, View, Viewpoint

_TOO_FAR = 0.1  # of the picture's width, beyond where any demonstration had the camera


class CameraChecks:
    """Only what landmarks show is a fault. A background that is merely new is none."""

    def __init__(self, viewpoints: Mapping[str, Viewpoint]) -> None:
        self.viewpoints = viewpoints
        self._passed = {camera: Changes(0.6) for camera in viewpoints}  # which spares most searches

    def __call__(self, camera: str, frame: np.ndarray) -> str | None:
        """What is wrong with a `frame` as a store would have it, and what to do."""
        if not self._passed[camera].has_changed(frame):
            return None
        if not (fault := self._fault(camera, frame)):
            self._passed[camera].remember(frame)
        return fault

    def _fault(self, camera: str, frame: np.ndarray) -> str | None:
        view, (then, spread) = View.of(frame), self.viewpoints[camera]
        if (match := then.match(view)) and match.distance <= spread + _TOO_FAR:
            if match.has_swapped_colours:
                return "has red and blue exchanged. Give its frames as RGB, not BGR."
            return None
        for other in self.viewpoints.keys() - {camera}:
            theirs = self.viewpoints[other].view
            found = theirs.match(View.of(resize(frame, theirs.size)))
            if found and found.distance <= _TOO_FAR:
                return f"shows what {other!r} showed in training. Exchange the two."
        for code, how in ((-1, "upside down"), (1, "mirrored"), (0, "flipped from top to bottom")):
            found = then.match(View.of(cv2.flip(frame, code)))
            if found and found.distance <= spread + _TOO_FAR:
                return f"is {how}. Give its frames as the demonstrations had them."
        return match and (
            f"has moved: its picture is {match.distance:.0%} of its width from where it was in "
            "training. Put it back, or record new demonstrations."
        )
