"""Short tracks of whatever moves in a camera while the hand does."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from trackpolicy.datasets.images import resize, resize_points, size_of
from trackpolicy.datasets.tracks import Tracks

_PIXELS = 256 * 256  # frames are brought to this area, since a hand may be a few pixels wide
_LEG_CM, _STEP_CM = 5.0, 0.7  # of the hand's path: for one track, and between two of its frames
_CORNERS = 60
_RETURNS_PX = 0.7  # tracked back, a corner lands this near to where it was
_FLOW: dict[str, Any] = {"winSize": (11, 11), "maxLevel": 2}


class Moves(NamedTuple):
    """M things in a picture, each of which moved while the hand did."""

    xy: np.ndarray  # (M, 2, 2): its pixel before and after
    hand: np.ndarray  # (M, 2, 3): the hand's position before and after, in centimetres
    leg: np.ndarray  # int (M,): the same for those of one stretch of a path

    @classmethod
    def joined(cls, some: Sequence["Moves"]) -> "Moves":
        firsts = np.cumsum([0, *(each.leg.max(initial=-1) + 1 for each in some)])
        rows = [(each.xy, each.hand, each.leg + n) for each, n in zip(some, firsts, strict=False)]
        empty = np.zeros((0, 2, 2)), np.zeros((0, 2, 3)), np.zeros(0, int)
        return cls(*map(np.concatenate, zip(empty, *rows, strict=True)))


def moving_steps(hand: np.ndarray) -> list[int]:
    """Those of a path (T, 3) whose frames `track_moves` needs."""
    steps = [0]
    for step, place in enumerate(hand):
        if math.dist(place, hand[steps[-1]]) >= _STEP_CM:
            steps.append(step)
    return steps


def track_moves(frames: Iterable[np.ndarray], hand: np.ndarray) -> Moves:
    """From the frames and the hand's positions (T, 3) at an episode's `moving_steps`."""
    legs, before, start = [], None, 0
    first: np.ndarray = np.zeros((0, 2), np.float32)
    now = first
    for step, frame in enumerate(frames):
        stored, zoom = size_of(frame), math.sqrt(_PIXELS / frame[..., 0].size)
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        grey = resize(grey, size := (round(stored[0] * zoom), round(stored[1] * zoom)))
        if before is not None and step == start + 1:
            moving = cv2.dilate((cv2.absdiff(grey, before) > 12).astype(np.uint8), np.ones((3, 3)))
            corners = cv2.goodFeaturesToTrack(before, _CORNERS, 0.02, 4, mask=moving)
            first = now = np.zeros((0, 2), np.float32) if corners is None else corners[:, 0]
        if before is not None and len(now):
            ahead, found, _ = cv2.calcOpticalFlowPyrLK(before, grey, now, now.copy(), **_FLOW)
            back, *_ = cv2.calcOpticalFlowPyrLK(grey, before, ahead, now.copy(), **_FLOW)
            kept = (found[:, 0] > 0) & (np.linalg.norm(back - now, axis=1) < _RETURNS_PX)
            first, now = first[kept], ahead[kept]
        if math.dist(hand[step], hand[start]) >= _LEG_CM:
            xy = np.stack([first, now], 1)[np.linalg.norm(now - first, axis=1) > 1.5]
            hands = np.tile(hand[[start, step]], (len(xy), 1, 1))
            legs.append(Moves(resize_points(xy, size, stored), hands, np.zeros(len(xy), int)))
            start = step
        before = grey
    return Moves.joined(legs)


def known_moves(tracks: Tracks, hand: np.ndarray) -> Moves:
    """The same from `tracks` of the gripper, which a source's own calibration has projected."""
    legs, start = [], 0
    for step in range(len(hand)):
        if math.dist(hand[step], hand[start]) >= _LEG_CM:
            ends = [start, step]
            xy = tracks.xy[ends].swapaxes(0, 1)[tracks.visible[ends].all(axis=0)]
            legs.append(Moves(xy, np.tile(hand[ends], (len(xy), 1, 1)), np.zeros(len(xy), int)))
            start = step
    return Moves.joined(legs)
