"""What happens to each spot of an episode's first frame: whether it is taken, or gone to."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from trackpolicy.points.blobs import find_blobs

CHANGED = 22  # levels by which a pixel differs when it shows something else

_LARGEST, _MARGIN, _NEAR = 0.09, 0.03, 0.035  # shares of the frame's width
_BLOBS, _CARRIED = 300, 4  # the most striking ones, of all and of those that are gone
_UNDER_WAY = 0.35  # of the largest area that changes: by then all of the robot has moved
_ALIKE = 0.35  # the share of a robot's spots that may vary, if it always starts alike
_RING = np.exp(2j * np.pi * np.arange(16) / 16)


class Role(IntEnum):
    """In rising order of how sure it is that the spot matters."""

    NONE = 0
    REACHED = 1  # it lies elsewhere in other episodes, and something ends up beside it
    GONE = 2  # it leaves its place, after the robot has
    RECEIVES = 3  # a carried thing ends up on it
    CARRIED = 4  # it is gone, and turns up elsewhere


class Spot(NamedTuple):
    xy: np.ndarray  # (2,)
    radius: float
    contrast: float  # levels
    colour: np.ndarray  # (3,)
    role: Role = Role.NONE

    def unlike(self, other: "Spot") -> float:
        """Under 1 if they may be one thing, in another light or at another distance."""
        gain = np.clip((other.colour.sum() + 1) / (self.colour.sum() + 1), 0.8, 1.25)
        colour = np.abs(self.colour * gain - other.colour).max() / 24
        return float(max(colour, abs(np.log2(self.radius / other.radius)) / 1.1))


def spots_of(frame: np.ndarray) -> list[Spot]:
    blobs = find_blobs(frame, _LARGEST * frame.shape[1])
    margin, corner = _MARGIN * frame.shape[1], np.array(frame.shape[1::-1]) - 1
    return [
        Spot(xy, radius, contrast, _core(frame, xy, radius))
        for xy, radius, contrast in zip(*(each[:_BLOBS] for each in blobs), strict=True)
        if (xy >= margin).all() and (xy <= corner - margin).all()
    ]


def with_roles(frames: Sequence[np.ndarray], varies: np.ndarray) -> list[Spot]:
    """The spots of the first of an episode's `frames`. A robot's own have no role.

    `varies` is bool (H, W): where that frame shows something that other episodes lack.
    """
    first, last = frames[0], frames[-1]
    changes = np.array([cv2.absdiff(frame, first).max(axis=2) for frame in frames])
    areas = (changes > CHANGED).mean(axis=(1, 2))
    under_way = int(np.argmax(areas >= _UNDER_WAY * areas.max()))
    early = changes[: under_way + 1].max(axis=0)
    spots = spots_of(first)
    is_placed = np.array([_disc(varies, s.xy, s.radius).mean() > 0.4 for s in spots], bool)
    is_early = [_disc(early, s.xy, 1.3 * s.radius).mean() > 4 + 0.1 * s.contrast for s in spots]
    is_robot = np.array(is_early, bool)
    if (is_placed & is_robot).sum() < _ALIKE * is_robot.sum():  # it always starts in one pose
        is_robot &= ~is_placed
    gone = [spot for spot in compress(spots, ~is_robot) if _is_gone(spot, first, last)]
    new = [s for s in spots_of(last) if _disc(changes[-1], s.xy, s.radius / 2).mean() > CHANGED]
    new = [spot for spot in new if _is_gone(spot, last, first)]
    covered, ends = (changes[-1] > CHANGED) & ~_is_shadow(first, last), {}
    # An arm reaches in from the picture's edge, and so does the change where it was.
    _, regions = cv2.connectedComponents(np.pad(covered, 1, constant_values=True).view(np.uint8))
    is_arm = (regions == regions[0, 0])[1:-1, 1:-1]
    for spot in gone[:_CARRIED] if new else ():
        end = min(new, key=spot.unlike)
        if spot.unlike(end) < 1.5 and not is_arm[*spot.xy.astype(int)[::-1]]:
            ends[id(spot)] = end
    beneath = [
        next((s for s in compress(spots, ~is_robot) if _holds(s, end)), None)
        for end in ends.values()
    ]
    for spot in gone:  # a place that something has left is not one that it has come to
        x, y = map(int, spot.xy)
        cv2.circle(covered.view(np.uint8), (x, y), round(2 * spot.radius), 0, -1)

    def role(spot: Spot, is_placed: bool) -> Role:
        if id(spot) in ends and (
            is_placed or spot.contrast > (2.5 if varies.any() else 1.5) * CHANGED
        ):
            return Role.CARRIED
        if any(spot is each for each in beneath):
            return Role.RECEIVES
        if any(spot is each for each in gone) and (is_placed or not varies.any()):
            return Role.GONE
        is_reached = _disc(covered, spot.xy, spot.radius + _NEAR * first.shape[1]).mean() > 0.02
        return Role.REACHED if is_reached and is_placed else Role.NONE

    kinds = zip(spots, is_robot, is_placed, strict=True)
    return [s if robot else s._replace(role=role(s, placed)) for s, robot, placed in kinds]


def _holds(spot: Spot, thing: Spot) -> bool:
    return bool(
        spot.radius > max(np.hypot(*(thing.xy - spot.xy)), thing.radius)
        and thing.contrast > 1.5 * CHANGED
    )


def _is_gone(spot: Spot, first: np.ndarray, last: np.ndarray) -> bool:
    """What surrounded it has taken its place. Something that merely covers it is no such thing."""
    ring = complex(*spot.xy) + (1.7 * spot.radius + 1) * _RING
    x = ring.real.round().astype(int).clip(0, first.shape[1] - 1)
    y = ring.imag.round().astype(int).clip(0, first.shape[0] - 1)
    now, before, after = _core(last, spot.xy, spot.radius), first[y, x] * 1.0, last[y, x] * 1.0
    stood_out = np.abs(spot.colour - now).max()
    is_same = np.abs(before - after).max(axis=1) < 0.4 * stood_out
    is_like_it = np.abs(after - now).max(axis=1) < 0.4 * stood_out
    return stood_out > max(CHANGED, 0.7 * spot.contrast) and (is_same & is_like_it).mean() >= 0.3


def _is_shadow(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    gains = (after.sum(axis=2) / (before.sum(axis=2) + 1)).clip(0.55, 1.2)
    return np.abs(before * gains[..., None] - after).max(axis=2) < CHANGED


def _core(frame: np.ndarray, xy: np.ndarray, radius: float) -> np.ndarray:
    return _disc(frame, xy, radius / 2).mean(axis=0)


def _disc(image: np.ndarray, xy: np.ndarray, radius: float) -> np.ndarray:
    """The pixels within `radius` of the pixel `xy`."""
    (x, y), reach = xy.astype(int), int(radius)
    left, top = max(x - reach, 0), max(y - reach, 0)
    window = image[top : y + reach + 1, left : x + reach + 1]
    rows, columns = np.indices(window.shape[:2])
    return window[np.hypot(columns + left - x, rows + top - y) <= radius]
