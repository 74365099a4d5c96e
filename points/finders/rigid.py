"""Points on one rigid object that turns in the picture's plane, found by the object's whole look.

A corner of a turning object looks like any other of its corners, so patches cannot tell them apart.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import cv2
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.points.finder import Clicked, Finder, Follow, Learned
from trackpolicy.points.finders.matching import WorkingFrame
from trackpolicy.points.finders.rigid_template import PlanarPose, RigidTemplate
from trackpolicy.points.points import Points

_SEEN = 0.7  # the confidence from which the object counts as seen
_SURE = 0.85  # from this confidence on, the rest of the picture is not searched
_MARGIN_PX = 5  # around the clicks, so that the object's outline is inside
_FRAMES = 150
_FLOORS = (25.0, 12.0, 6.0, 4.0)  # levels of noise assumed in every pixel, round by round
_KEPT = (0.3, 0.6, 0.8)  # the share of frames that is trusted after each round


class RigidFinder(Finder):
    """All points are seen, or lost, together."""

    def settings(self) -> dict[str, Any]:
        return {}

    def learn(
        self, names: list[str], clicks: Sequence[Clicked], episodes: Sequence[Iterable[np.ndarray]]
    ) -> Learned:
        if len(names) < 2 or any(len(points) < len(names) for _, points in clicks):
            raise InputError(
                "rigid_points=true needs two or more points on the object, and the same ones in "
                "every clicked frame of a camera."
            )
        clicked = [(WorkingFrame(frame), points) for frame, points in clicks]
        places = [[complex(*f.from_stored(points[n].xy)) for n in names] for f, points in clicked]
        others = [WorkingFrame(frame) for frames in episodes for frame in frames]
        return asdict(_learn([frame for frame, _ in clicked], np.array(places), others))

    @staticmethod
    def follow(names: list[str], learned: Learned, device: str | None) -> Follow:
        template, seen = RigidTemplate(**learned), None

        def find(frame: np.ndarray) -> Points:
            nonlocal seen
            picture = WorkingFrame(frame)
            pose = template.refine(picture, seen) if seen else PlanarPose(0, 0)
            if pose.confidence < _SURE:
                pose = max(pose, template.search(picture), key=lambda each: each.confidence)
            seen = pose if pose.confidence >= _SEEN else seen
            places = seen.place(template.offsets) if seen else template.usual
            xy = picture.to_stored(np.column_stack([places.real, places.imag]))
            confidence = np.full(len(xy), pose.confidence, np.float32)
            return Points(names, xy, confidence, confidence >= _SEEN)

        return find


def _learn(
    clicks: list[WorkingFrame], places: np.ndarray, pictures: list[WorkingFrame]
) -> RigidTemplate:
    """From complex `places` (K, N): align frames by the template, and fit it to them again."""
    centres = places.mean(axis=1)
    spokes = places - centres[:, None]
    angles = np.angle(spokes @ spokes[0].conj())
    offsets = (spokes * np.exp(-1j * angles)[:, None]).mean(axis=0)
    region = _region(offsets)

    def fitted(views: np.ndarray, floor: float) -> RigidTemplate:
        """From float32 (K, S, S, 3)."""
        spread = views - views.mean(axis=0)
        covariance = np.einsum("kyxi,kyxj->yxij", spread, spread) / len(views)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance + floor**2 * np.eye(3)))
        whitening = (whitening * region[..., None, None]).astype(np.float32)
        return RigidTemplate(offsets, views.mean(axis=0), whitening, places[0])

    side, poses = len(region), [*map(PlanarPose, centres, angles)]
    clicked = [pose.view(picture, side) for pose, picture in zip(poses, clicks, strict=True)]
    model = fitted(np.array(clicked), _FLOORS[0])
    chosen = [pictures[n] for n in np.random.default_rng(0).permutation(len(pictures))[:_FRAMES]]
    poses = [model.search(picture) for picture in chosen]
    for floor, kept in zip(_FLOORS[1:], _KEPT, strict=True):
        best = np.argsort([-pose.confidence for pose in poses])[: round(kept * len(poses))]
        model = fitted(np.array([*clicked, *(poses[n].view(chosen[n], side) for n in best)]), floor)
        poses = [
            model.refine(picture, poses[n]) if n in best else model.search(picture)
            for n, picture in enumerate(chosen)
        ]
    return model


def _region(offsets: np.ndarray) -> np.ndarray:
    """bool (S, S): the clicks' hull and its margin. Halving S leaves the centre on a pixel."""
    radius = 2 * int(np.ceil((np.abs(offsets).max() + _MARGIN_PX) / 2))
    corners = np.rint(np.column_stack([offsets.real, offsets.imag]) + radius).astype(np.int32)
    outside = np.ones((2 * radius + 1,) * 2, np.uint8)
    cv2.fillConvexPoly(outside, cv2.convexHull(corners), (0,))
    return cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= _MARGIN_PX
