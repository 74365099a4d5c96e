"""Where a camera sees the robot's own hand, which tells how far that camera has been bumped."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from trackpolicy.common.files import atomic_file
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.pinhole import Pinhole

_PIXEL_CM = 0.65  # of a patch, whatever the camera's resolution
_RADIUS, _SEARCHED = 9, 11  # in such pixels
_NEAR_CM = 2.5  # a hand looks as it did at a place that is so near
_ALIKE = 0.75  # correlation
_BETTER = 0.05  # by which a shift must raise it
_PLAIN = 10.0  # levels of deviation. A patch with fewer shows no hand, and would fit anywhere
_NOTICED = 1.0  # such pixels. A smaller shift is within the error of the search
_FINER = 8


class HandViews(NamedTuple):
    """What one camera showed of the hand at M places, from its usual viewpoint."""

    control: Control
    camera: Pinhole
    hands: np.ndarray  # (M, 3) centimetres
    patches: np.ndarray  # uint8 RGB (M, S, S, 3)

    def corrected(self, frame: np.ndarray, state: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """The homography `motion`, shifted so that it puts the hand where the `state` says."""
        hand = self.control.in_centimetres(state[None])[0]
        away = np.linalg.norm(self.hands - hand, axis=1)
        around = _patch(frame, motion, self.camera, hand, _RADIUS + _SEARCHED)
        near = [n for n in away.argsort()[:5] if away[n] < _NEAR_CM]
        near = [n for n in near if self.patches[n].std(axis=(0, 1)).max() > _PLAIN]
        scores = [cv2.matchTemplate(around, self.patches[n], cv2.TM_CCOEFF_NORMED) for n in near]
        if not scores or (best := max(scores, key=np.max)).max() < _ALIKE:
            return motion
        if best.max() < best[_SEARCHED, _SEARCHED] + _BETTER:
            return motion
        fine = cv2.resize(best, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_CUBIC)
        shift = (np.array(cv2.minMaxLoc(fine)[3]) + 0.5) / _FINER - 0.5 - _SEARCHED
        if np.linalg.norm(shift) < _NOTICED:
            return motion
        x, y = shift * _PIXEL_CM * self.camera.scale(hand)
        return np.array([[1, 0, -x], [0, 1, -y], [0, 0, 1]]) @ motion


def hand_patches(camera: Pinhole, hands: np.ndarray, frames: Iterable[np.ndarray]) -> np.ndarray:
    """Those of `HandViews`, from a frame for each of the `hands` (M, 3)."""
    pairs = zip(frames, hands, strict=True)
    return np.array([_patch(frame, np.eye(3), camera, hand, _RADIUS) for frame, hand in pairs])


def _patch(
    frame: np.ndarray, motion: np.ndarray, camera: Pinhole, hand: np.ndarray, radius: int
) -> np.ndarray:
    """Of the frame after its `motion`, about where the `hand` should show."""
    size, (x, y) = _PIXEL_CM * float(camera.scale(hand)), camera.project(hand)
    crop = np.array([[1, 0, radius * size - x], [0, 1, radius * size - y], [0, 0, size]])
    smooth = cv2.blur(frame, (2 * int(size / 2) + 1,) * 2)
    sides = (2 * radius + 1,) * 2
    return cv2.warpPerspective(smooth, crop @ motion, sides, borderMode=cv2.BORDER_REPLICATE)


def save_hand_views(path: Path, views: Mapping[str, HandViews]) -> None:
    """By camera."""
    rows = [
        (name, json.dumps(own.control.to_json()), *own.camera, *own[2:])
        for name, own in views.items()
    ]
    arrays: dict[str, Any] = {f"{n}.{k}": v for n, r in enumerate(rows) for k, v in enumerate(r)}
    with atomic_file(path) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, count=len(rows), **arrays)


def load_hand_views(path: Path) -> dict[str, HandViews]:
    with np.load(path) as saved:
        rows = [[saved[f"{row}.{k}"] for k in range(8)] for row in range(saved["count"])]
    return {
        str(name): HandViews(
            Control.from_json(json.loads(str(control))), Pinhole(*rest[:4]), *rest[4:]
        )
        for name, control, *rest in rows
    }
