"""Learning a rigid object's look: align frames by the model, and fit the model to them again."""

from collections.abc import Sequence

import cv2
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.points.matching import Picture
from trackpolicy.datasets.points.rigid import Pose, RigidModel
from trackpolicy.preprocess.points.learning import Clicked

_MARGIN_PX = 5  # around the clicks, so that the object's outline is inside
_FRAMES = 150
_FLOORS = (25.0, 12.0, 6.0, 4.0)  # levels of noise assumed in every pixel, round by round
_KEPT = (0.3, 0.6, 0.8)  # the share of frames that is trusted after each round


def learn_rigid(clicks: Sequence[Clicked], pictures: Sequence[Picture]) -> RigidModel:
    names = list(clicks[0][1])
    if len(names) < 2 or any(points.keys() != {*names} for _, points in clicks):
        raise InputError(
            "rigid_points=true needs two or more points on the object, and the same ones in every "
            "clicked frame of a camera."
        )
    places = np.array([[complex(*points[name]) for name in names] for _, points in clicks])
    centres = places.mean(axis=1)
    spokes = places - centres[:, None]
    angles = np.angle(spokes @ spokes[0].conj())
    offsets = (spokes * np.exp(-1j * angles)[:, None]).mean(axis=0)
    region = _region(offsets)

    def fitted(views: np.ndarray, floor: float) -> RigidModel:
        """From float32 (K, S, S, 3)."""
        spread = views - views.mean(axis=0)
        covariance = np.einsum("kyxi,kyxj->yxij", spread, spread) / len(views)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance + floor**2 * np.eye(3)))
        whitening = (whitening * region[..., None, None]).astype(np.float32)
        return RigidModel(names, offsets, views.mean(axis=0), whitening, places[0])

    side, poses = len(region), [*map(Pose, centres, angles)]
    clicked = [pose.view(picture, side) for pose, (picture, _) in zip(poses, clicks, strict=True)]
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
