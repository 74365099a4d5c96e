"""Whether the hand turns with its object, as the demonstrations show. Angles are in radians."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trackpolicy.points.geometry.contacts import Contact, Demonstration
from trackpolicy.points.geometry.pinhole import Pinhole

APART_CM = 1.0  # from their middle, where points begin to tell a heading

_SYMMETRIES = (1, 2, 4)  # the sides from which a thing may be gripped alike
_ALIKE = np.radians(15)
_SPARE = 3  # demonstrations beyond one for each side, so that chance does not pass for a rule


def object_headings(
    demos: Sequence[Demonstration], contacts: Sequence[Contact], cameras: Sequence[Pinhole]
) -> np.ndarray:
    """(K,) at rest, from that of one demonstration of the task. NaN where points do not tell."""
    points, nowhere = contacts[0].object, np.full(len(demos), np.nan)
    if len(points) < 2:
        return nowhere
    rows = zip(demos, contacts, strict=True)
    places = [[cameras[p].on_plane(d.rest[p], d.hand[c.step, 2]) for p in points] for d, c in rows]
    flat = np.array(places) @ [1, 1j, 0]
    flat -= flat.mean(axis=1, keepdims=True)
    if not (tells := np.abs(flat).mean(axis=1) > APART_CM).any():
        return nowhere
    return np.where(tells, np.angle(flat @ flat[tells][0].conj()), np.nan)


def varies(headings: np.ndarray) -> bool:
    known = headings[np.isfinite(headings)]
    return len(known) > 1 and _spread(known, 1) > _ALIKE


def symmetry(objects: np.ndarray, hands: np.ndarray) -> int:
    """From both headings (K,) at each contact: the object's sides, or 0 if the hand ignores it."""
    known = np.isfinite(objects)
    for sides in (each for each in _SYMMETRIES if known.sum() >= each + _SPARE):
        left = _spread((hands - objects)[known], sides)
        if left < min(_ALIKE, _spread(hands[known], sides) / 2):
            return sides
    return 0


def centred(demo: Demonstration, points: list[int], cameras: Sequence[Pinhole]) -> Demonstration:
    """With each of an object's `points` at their middle, which turning leaves alone."""
    xy, visible = demo.xy.copy(), demo.visible.copy()
    for point in points:
        own = [each for each in points if cameras[each] is cameras[point]]
        xy[:, point], visible[:, point] = demo.xy[:, own].mean(1), demo.visible[:, own].all(1)
    return replace(demo, xy=xy, visible=visible)


def _spread(angles: np.ndarray, sides: int) -> float:
    turns = np.exp(1j * sides * angles)
    return float(np.quantile(np.abs(np.angle(turns * turns.mean().conj())), 0.8)) / sides
