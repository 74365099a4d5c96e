"""What each part of a demonstration is tied to: the object until it is met, and then the goal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.contacts import Contact, Demonstration
from trackpolicy.points.geometry.pinhole import Pinhole

_FEWEST = 3  # demonstrations that can show what a place depends on
_SAME_CM = 3.0  # places that differ by less are one place
_NEAR_CM = 15.0  # in the picture, from the hand's last place to a goal
_BESIDE_CM = 5.0  # likewise, by which one of the goal's points may be further than another
_SHORT_CM = 12.0  # an object that goes less far is taken to be part of a fixture
_LATE, _AGREEING = 0.7, 0.5  # a quantile of the demonstrations, and a share of them
_IN_THE_AIR_CM = 2.0  # heights that differ by less are one height


class Anchors(NamedTuple):
    """The object and the goal of K demonstrations of one task."""

    keys: np.ndarray  # (K, 2, 3): where the hand is at the contact, and at the release
    marks: np.ndarray  # bool (2, N): the points that show where each lies
    follows: np.ndarray  # (3,): 1 along the axes where the goal goes with the object, or else 0
    in_the_air: np.ndarray  # bool (2,): whether each lies at heights that vary
    misfit: np.ndarray  # (K,) square centimetres, by which its points disagree with its hand


def agreed_contacts(
    demos: Sequence[Demonstration], contacts: Sequence[Contact], cameras: Sequence[Pinhole]
) -> list[Contact]:
    """With the steps at which the hand really is at the object, since a finder can go astray."""
    if not (points := contacts[0].object):
        return list(contacts)

    def gaps(demo: Demonstration, xy: np.ndarray) -> np.ndarray:
        """(T, D): from the hand to the object's pixels `xy` (N, 2), and the hand's height."""
        own = [_gaps(xy[point], demo.hand, cameras[point]) for point in points]
        return np.hstack([*own, demo.hand[:, 2:]])

    paths = [gaps(demo, demo.rest) for demo in demos]
    steps, agreed = _agreed_steps(demos, [each.step for each in contacts], paths), []
    for demo, contact, path, step in zip(demos, contacts, paths, steps, strict=True):
        left = np.abs(gaps(demo, demo.xy[-1]) - path[step])[step:, :-1]
        left = np.nan_to_num(left, nan=0).max(axis=1)
        is_put_down = demo.visible[-1, points].any() and left.min() < _SAME_CM < left[-1]
        release = step + left.argmin() if is_put_down else len(demo.hand) - 1
        agreed.append(replace(contact, step=step, release=int(release)))
    return agreed


def _agreed_steps(
    demos: Sequence[Demonstration], steps: list[int], paths: list[np.ndarray]
) -> list[int]:
    """Where each of the `paths` (T, D) is as one of them is at its step, if most ever are.

    That one is among the later, since a point that the hand begins to cover seems to move early.
    """
    shares = [d.travel[step] / (d.travel[-1] + 1e-9) for d, step in zip(demos, steps, strict=True)]
    usual = np.argsort(shares)[int(_LATE * (len(demos) - 1))]
    aways = [np.ma.masked_invalid(abs(path - paths[usual][steps[usual]])).max(1) for path in paths]
    can_agree = [away.filled(np.inf).min() < _SAME_CM for away in aways]
    if len(demos) < _FEWEST or np.mean(can_agree) < _AGREEING:
        return steps
    return [
        max(int(away.argmin()), demo.grasp)
        if away.filled(0)[step] > _SAME_CM and step != demo.grasp
        else step
        for demo, away, step in zip(demos, aways, steps, strict=True)
    ]


def find_anchors(
    demos: Sequence[Demonstration], contacts: Sequence[Contact], cameras: Sequence[Pinhole]
) -> Anchors:
    """There is a camera for each point. Raises CannotWarp if the points mislead."""
    keys = np.array([d.hand[[c.step, c.release]] for d, c in zip(demos, contacts, strict=True)])
    rests, lasts = np.array([d.rest for d in demos]), np.array([d.hand[-1] for d in demos])
    marks, misfits = np.zeros((2, len(cameras)), bool), np.zeros((len(demos), 2, len(cameras)))
    marks[0, contacts[0].object] = True
    aways = np.zeros((2, len(cameras)))  # from the contact, and from the release
    for point, camera in enumerate(cameras):
        shows, own = np.isfinite(rests[:, point, 0]), rests[:, point]
        if point in contacts[0].idle or not shows.any():
            continue
        ends = keys[shows, 1], lasts[shows]
        marks[1, point] = not marks[0, point] and any(_marks(own[shows], e, camera) for e in ends)
        gaps = _gaps(own[:, None], keys, camera)
        misfits[..., point] = np.square(gaps - np.nanmedian(gaps, axis=0)).sum(axis=2)
        aways[:, point] = np.linalg.norm(np.nanmedian(gaps, axis=0), axis=1)
    if len(demos) < _FEWEST:  # only its nearness tells the goal from what lies beside it
        marks[1] &= aways[1] <= aways[0]
        marks[1] &= aways[1] < aways[1, marks[1]].min(initial=np.inf) + _BESIDE_CM
    misfits = np.nan_to_num(misfits, nan=_NEAR_CM**2)
    # A point that fits far worse than another of its anchor is often mistaken, or is no part of it.
    typical = np.where(marks, np.quantile(misfits, 0.7, axis=0), np.inf)
    marks &= typical <= 3 * typical.min(axis=1, keepdims=True) + 1
    meets, releases = keys.swapaxes(0, 1)
    if np.inf > typical[0].min() > max(_spread(meets), 2 * _SAME_CM) ** 2:
        raise CannotWarp("the object's points do not show where the hand meets it")
    follows = np.full(3, float(np.linalg.norm(releases - meets, axis=1).mean() < _SHORT_CM))
    if len(demos) >= _FEWEST:
        tied, fixed = (releases - meets).std(axis=0), releases.std(axis=0)
        follows = np.where(meets.std(axis=0) > 1, tied < fixed, follows)
    # A contact that is timed wrongly has a wrong height, but the hand goes as low all the same.
    lowest = [
        demo.hand[demo.travel < demo.travel[contact.step] + _NEAR_CM, 2:].min(axis=0)
        for demo, contact in zip(demos, contacts, strict=True)
    ]
    heights = np.array(
        [min(_spread(meets[:, 2:]), _spread(np.array(lowest))), _spread(releases[:, 2:])]
    )
    in_the_air = (heights > _IN_THE_AIR_CM) & (typical.min(axis=1) < np.square(heights))
    misfit = ((misfits * marks).sum(axis=2) / marks.sum(axis=1).clip(1)).sum(axis=1)
    return Anchors(keys, marks, follows * marks[0].any(), in_the_air, misfit)


def _gaps(xy: np.ndarray, places: np.ndarray, camera: Pinhole) -> np.ndarray:
    """(..., 2) centimetres in the picture, from `places` (..., 3) to the pixels `xy`."""
    return (xy - camera.project(places)) / camera.scale(places)[..., None]


def _marks(rests: np.ndarray, ends: np.ndarray, camera: Pinhole) -> bool:
    """Whether a point at `rests` (K, 2) lies where the hand goes, at `ends` (K, 3)."""
    gaps, scale = _gaps(rests, ends, camera), camera.scale(ends).mean()
    is_near = bool(np.linalg.norm(np.median(gaps, axis=0)) < _NEAR_CM)
    if len(ends) < _FEWEST:
        return is_near
    left, own, varied = map(_spread, (gaps, rests / scale, camera.project(ends) / scale))
    if max(own, varied) < _SAME_CM:
        return is_near
    return left < 0.7 * max(own, varied) and own > 1


def _spread(values: np.ndarray) -> float:
    """Of (K, D), by which a few strays count little."""
    return float(np.quantile(np.linalg.norm(values - np.median(values, axis=0), axis=1), 0.7))
