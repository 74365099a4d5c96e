"""What each part of a demonstration is tied to: the object until it is met, and then the goal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trackpolicy.points.geometry.contacts import Contact, Demonstration
from trackpolicy.points.geometry.pinhole import Pinhole

_FEWEST = 3  # demonstrations that can show what the end depends on
_SAME_CM = 3.0  # ends that differ by less are in one place
_NEAR_CM = 15.0  # in the picture, from the hand's last place to a goal
_SHORT_CM = 12.0  # an object that goes less far is taken to be part of a fixture


class Goal(NamedTuple):
    points: list[int]  # that mark it
    # Without any, the end's displacement is the object's, times this: 1 along the axes where the
    # end goes with the object, and 0 where it is fixed in the world.
    follows: np.ndarray  # (3,)


def find_goal(
    demos: Sequence[Demonstration], contacts: Sequence[Contact], cameras: Sequence[Pinhole]
) -> Goal:
    """For demonstrations of one task. There is a camera for each point."""
    pairs = list(zip(demos, contacts, strict=True))
    meets = np.array([demo.hand[contact.step] for demo, contact in pairs])
    releases = np.array([demo.hand[contact.release] for demo, contact in pairs])
    lasts, points = np.array([demo.hand[-1] for demo in demos]), []
    for point in sorted({*range(len(cameras))} - {*contacts[0].object, *contacts[0].robot}):
        rests = np.array([demo.rest[point] for demo in demos])
        if (shows := np.isfinite(rests[:, 0])).any():
            ends = releases[shows], lasts[shows]
            points += [point] * any(_marks(rests[shows], each, cameras[point]) for each in ends)
    follows = np.full(3, float(np.linalg.norm(releases - meets, axis=1).mean() < _SHORT_CM))
    if len(demos) >= _FEWEST:
        tied, fixed = (releases - meets).std(axis=0), releases.std(axis=0)
        follows = np.where(meets.std(axis=0) > 1, tied < fixed, follows)
    return Goal(points, follows)


def _marks(rests: np.ndarray, ends: np.ndarray, camera: Pinhole) -> bool:
    """Whether a point at `rests` (K, 2) lies where the hand goes, at `ends` (K, 3)."""
    scale = camera.scale(ends)[:, None]
    gaps = (rests - camera.project(ends)) / scale
    is_near = bool(np.linalg.norm(np.median(gaps, axis=0)) < _NEAR_CM)
    if len(ends) < _FEWEST:
        return is_near
    left, own, varied = (
        _spread(each) for each in (gaps, rests / scale.mean(), gaps - rests / scale.mean())
    )
    if max(own, varied) < _SAME_CM:
        return is_near
    return left < 0.7 * max(own, varied) and own > 1


def _spread(values: np.ndarray) -> float:
    """Of (K, 2), by which a few strays count little."""
    return float(np.quantile(np.linalg.norm(values - np.median(values, axis=0), axis=1), 0.7))
