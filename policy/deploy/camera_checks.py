"""Noticing a camera that no longer shows the scene as it did in the demonstrations."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import cv2
import numpy as np

from trackpolicy.datasets.images import resize
from trackpolicy.points.cameras import Changes, View, Viewpoint
from trackpolicy.policy.deploy.observation_checks import Fault
from trackpolicy.policy.deploy.usual import Palette

_TOO_FAR = 0.1  # of the picture's width, beyond where any demonstration had the camera
_STRANGE = 0.25  # of a frame's pixels, in colours that the demonstrations never had
_EXPLAINED = 0.2  # of those: the most that may stay strange, if a mistake is to explain them
_BGR = "has red and blue exchanged. Give its frames as RGB, not BGR."
_EXCHANGED = "shows what {!r} showed in training. Exchange the two."


class CameraChecks:
    """Landmarks decide, and colours where there are none. A scene that is merely new passes."""

    def __init__(
        self, viewpoints: Mapping[str, Viewpoint], palettes: Mapping[str, Palette]
    ) -> None:
        self._viewpoints, self._palettes = viewpoints, palettes
        # By camera and episode. It spares most searches for landmarks.
        self._passed = defaultdict[tuple[str, int], Changes](partial(Changes, 0.6))

    def __call__(self, frames: Mapping[str, Sequence[np.ndarray]]) -> dict[str, Fault]:
        """From B frames of each camera. Those of a fixed one must be as a store would have them."""
        faults = {}
        for camera, own in frames.items():
            found = [self._fault(camera, frames, row) for row in range(len(own))]
            if message := next(filter(None, found), None):
                episodes = np.array([*map(bool, found)])
                faults[camera] = Fault(f"Camera {camera!r} {message}", episodes)
        return faults

    def _fault(
        self, camera: str, frames: Mapping[str, Sequence[np.ndarray]], row: int
    ) -> str | None:
        """What is wrong, and what to do."""
        now = {name: own[row] for name, own in frames.items()}
        if camera not in self._viewpoints:
            return self._by_colours(camera, now)
        if not (passed := self._passed[camera, row]).has_changed(now[camera]):
            return None
        if not (fault := self._by_landmarks(camera, now)):
            passed.remember(now[camera])
        return fault

    def _by_landmarks(self, camera: str, now: Mapping[str, np.ndarray]) -> str | None:
        frame, (then, spread) = now[camera], self._viewpoints[camera]
        if (match := then.match(View.of(frame))) and match.distance <= spread + _TOO_FAR:
            return _BGR if match.has_swapped_colours else None
        for other in self._viewpoints.keys() - {camera}:
            theirs = self._viewpoints[other].view
            found = theirs.match(View.of(resize(frame, theirs.size)))
            if found and found.distance <= _TOO_FAR:
                return _EXCHANGED.format(other)
        for code, how in ((-1, "upside down"), (1, "mirrored"), (0, "flipped from top to bottom")):
            found = then.match(View.of(cv2.flip(frame, code)))
            if found and found.distance <= spread + _TOO_FAR:
                return f"is {how}. Give its frames as the demonstrations had them."
        if not match:
            return self._by_colours(camera, now)
        return (
            f"has moved: its picture is {match.distance:.0%} of its width from where it was in "
            "training. Put it back, or record new demonstrations."
        )

    def _by_colours(self, camera: str, now: Mapping[str, np.ndarray]) -> str | None:
        frame, palettes = now[camera], self._palettes
        if camera not in palettes or (strange := palettes[camera].strangeness(frame)) < _STRANGE:
            return None
        if palettes[camera].strangeness(frame[..., ::-1]) < _EXPLAINED * strange:
            return _BGR
        for other in sorted(palettes.keys() & now.keys() - {camera}):
            exchanged = palettes[other].strangeness(frame), palettes[camera].strangeness(now[other])
            if max(exchanged) < _EXPLAINED * strange:
                return _EXCHANGED.format(other)
        return None
