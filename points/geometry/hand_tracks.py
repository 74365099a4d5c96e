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
    turn: np.ndarray  # (M, 3, 3): the hand's rotation in between, as far as it is known

    @classmethod
    def of(cls, xy: np.ndarray, hand: np.ndarray, turn: np.ndarray | None = None) -> "Moves":
        """One leg, for which one `hand` (2, 3) and one `turn` (3, 3) may serve all."""
        turns = np.broadcast_to(np.eye(3) if turn is None else turn, (len(xy), 3, 3))
        return cls(xy, np.broadcast_to(hand, (len(xy), 2, 3)), np.zeros(len(xy), int), turns)

    @classmethod
    def joined(cls, some: Sequence["Moves"]) -> "Moves":
        firsts = np.cumsum([0, *(each.leg.max(initial=-1) + 1 for each in some)])
        rows = [each._replace(leg=each.leg + n) for each, n in zip(some, firsts, strict=False)]
        empty = cls.of(np.zeros((0, 2, 2)), np.zeros((2, 3)))
        return cls(*map(np.concatenate, zip(empty, *rows, strict=True)))


def moving_steps(hand: np.ndarray) -> list[int]:
    """Those of a path (T, 3) whose frames `track_moves` needs."""
    steps = [0]
    for step, place in enumerate(hand):
        if math.dist(place, hand[steps[-1]]) >= _STEP_CM:
            steps.append(step)
    return steps


def track_moves(
    frames: Iterable[np.ndarray], hand: np.ndarray, axes: np.ndarray | None = None
) -> Moves:
    """From the frames, the hand's positions (T, 3) and its `axes` (T, 3, 3) at `moving_steps`."""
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
            turn = None if axes is None else axes[step].T @ axes[start]
            legs.append(Moves.of(resize_points(xy, size, stored), hand[[start, step]], turn))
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
            legs.append(Moves.of(xy, hand[ends]))
            start = step
    return Moves.joined(legs)
