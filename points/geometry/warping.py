"""Demonstrations moved to wherever the object and the goal may lie. Lengths are in centimetres.

This is the idea of MimicGen (Mandlekar et al. 2023) and DemoGen (Xue et al. 2025), done on points.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trackpolicy.points.geometry.anchors import find_goal
from trackpolicy.points.geometry.contacts import Contact, Demonstration
from trackpolicy.points.geometry.pinhole import Pinhole

_APPROACH = 0.5  # of the way to the object, over which the hand takes on its displacement
_CARRY = (0.15, 0.75)  # likewise, of the way from there to the goal
_FREE_CM = 15.0  # an object that goes so far has a goal that may lie anywhere
_IN_THE_AIR_CM = 2.0  # heights that differ by less are one height
_ANYWHERE_CM = 5.0  # the deviation of the hand's first place, beyond which it has no home
_CANDIDATES = 6
_OTHER, _OBJECT, _GOAL, _ROBOT = range(4)


class Warps(NamedTuple):
    """For B warped demonstrations: which ones, and how far things are moved."""

    demo: np.ndarray  # int (B,)
    start: np.ndarray  # (B, 3): the hand's first place
    object: np.ndarray  # (B, 3)
    goal: np.ndarray  # (B, 3)
    others: np.ndarray  # (B, N, 3): for the points that the task does not concern


class Paths:
    """K demonstrations, padded to T steps. A step between two whole ones is interpolated."""

    def __init__(
        self,
        demos: Sequence[Demonstration],
        contacts: Sequence[Contact],
        cameras: Sequence[Pinhole],
        workspace: np.ndarray,
    ) -> None:
        """Each point has a camera. `workspace` (2, 3) is the hand's lowest and highest place."""
        self.cameras, self.workspace, own = cameras, workspace, np.arange(len(demos))
        self.last = np.array([len(demo.hand) - 1 for demo in demos])
        self.contact, self.release = np.array([(each.step, each.release) for each in contacts]).T
        self.hand, self.travel, self._xy, self.visible = (
            padded([getattr(demo, name) for demo in demos])
            for name in ("hand", "travel", "xy", "visible")
        )
        self.rest = np.nan_to_num(np.array([demo.rest for demo in demos]))
        steps = np.arange(self.hand.shape[1])[:, None]
        self._last_seen = np.maximum.accumulate(np.where(self.visible, steps, -1), axis=1)
        self.keys = np.stack([self.hand[own, self.contact], self.hand[own, self.release]], 1)
        self._tasks = np.unique([demo.instruction for demo in demos], return_inverse=True)[1]
        self._kinds, self.follows = np.zeros(self.rest.shape[:2], int), np.zeros((len(demos), 3))
        for task in np.unique(self._tasks):
            numbers = np.flatnonzero(self._tasks == task).tolist()
            alike = [contacts[number] for number in numbers]
            goal = find_goal([demos[number] for number in numbers], alike, cameras)
            self.follows[numbers] = goal.follows
            for kind, points in (
                (_OBJECT, alike[0].object),
                (_GOAL, goal.points),
                (_ROBOT, alike[0].robot),
            ):
                self._kinds[np.array(numbers)[:, None], points] = kind
        self.has_object, self._has_goal = ((self._kinds == k).any(axis=1) for k in (_OBJECT, _GOAL))
        met, released = (self.travel[own, step][:, None] for step in (self.contact, self.release))
        self._starts = self.hand[:, 0].std(axis=0)
        self.starts_anywhere = bool(np.linalg.norm(self._starts) > _ANYWHERE_CM)
        approach = np.where(self.has_object, _APPROACH, 0.7 * _APPROACH)[:, None]
        approach = met if self.starts_anywhere else approach * met  # no side of it is the right one
        carry = (self.travel - met) / (released - met + 1e-6)
        ramps = np.stack(
            [self.travel / (approach + 1e-6), (carry - _CARRY[0]) / np.ptp(_CARRY)], -1
        ).clip(0, 1)
        self._table = np.concatenate([self.hand, ramps], axis=2)
        self._freedom = ((released - met) / _FREE_CM).clip(0, 1)
        heights = self.keys[..., 2].std(axis=0)
        self._spreads = np.full((2, 3), 3 + 6 / np.bincount(self._tasks).mean() ** 0.7)
        self._spreads[:, 2] = np.where(heights > _IN_THE_AIR_CM, 0.4 * heights, 0)
        self._spreads[heights > _IN_THE_AIR_CM, :2] *= 0.5
        self.goal_is_in_the_air = bool(heights[1] > _IN_THE_AIR_CM)  # at heights that vary

    def points_of(self, demo: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the object's points, and of the goal's."""
        kinds = self._kinds[demo]
        return np.flatnonzero(kinds == _OBJECT), np.flatnonzero(kinds == _GOAL)

    def draw(self, demos: np.ndarray, rng: np.random.Generator) -> Warps:
        """Each stays nearer to its own scene than to any other, so no two routes are averaged."""
        size, keys = len(demos), self.keys[demos, None]
        moves = rng.normal(size=(size, _CANDIDATES, 2, 3)) * self._spreads
        moves[:, -1] *= 0.2  # for when no other candidate will do
        marks_goal = (self._has_goal & self.has_object)[demos, None, None]
        freedom = self._freedom[demos, None]
        follows = np.where(self.has_object[demos, None], self.follows[demos], 1)
        tied = follows[:, None] * moves[:, :, 0]
        free = freedom * moves[:, :, 1] + (1 - freedom) * moves[:, :, 0]
        moves[:, :, 1] = np.where(marks_goal, free, tied)
        moves = (keys + moves).clip(*self.workspace) - keys
        weights = (self._spreads > 0) * np.stack([1 | marks_goal, marks_goal], 2)
        places, known = ((keys + moves) * weights).reshape(size, -1, 6), self.keys.reshape(-1, 6)
        gaps = weights.reshape(size, 1, 6) @ np.square(known).T - 2 * places @ known.T
        gaps += np.where(self._tasks[demos, None, None] == self._tasks, 0, np.inf)
        is_nearest = gaps.argmin(axis=2) == demos[:, None]
        is_nearest[:, -1] = True
        chosen = moves[np.arange(size), is_nearest.argmax(axis=1)]
        others = rng.normal(size=(size, self._kinds.shape[1], 3)) * self._spreads[0] * (2, 2, 0)
        return Warps(
            demos, rng.normal(size=(size, 3)) * self._starts, chosen[:, 0], chosen[:, 1], others
        )

    def offsets(self, warps: Warps, steps: np.ndarray) -> np.ndarray:
        """(B, S, 3): from the recorded hand to the warped one, at `steps` (B, S)."""
        return np.subtract(*self.both_hands(warps, steps)[::-1])

    def hands(self, warps: Warps, steps: np.ndarray) -> np.ndarray:
        """(B, S, 3)"""
        return self.both_hands(warps, steps)[1]

    def both_hands(self, warps: Warps, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The recorded one and the warped one."""
        whole, table = steps.astype(int), self._table.reshape(-1, 5)
        rows = warps.demo[:, None] * self._table.shape[1] + whole
        values = table.take(rows, axis=0)
        values += (table.take(rows + 1, axis=0) - values) * (steps - whole)[..., None]
        moves = np.stack([warps.object - warps.start, warps.goal - warps.object], axis=1)
        recorded, (low, high) = values[..., :3], self.workspace
        warped = recorded + warps.start[:, None] + values[..., 3:] @ moves
        return recorded, np.minimum(np.maximum(warped, low), high)

    def has_moved(self, demos: np.ndarray, steps: np.ndarray, centimetres: float) -> np.ndarray:
        """bool (B,): whether the object is seen that far from its place, at `steps` (B,)."""
        scales = [camera.scale(self.keys[demos, 0]) for camera in self.cameras]
        away = np.linalg.norm(self._xy[demos, steps] - self.rest[demos], axis=2) / np.transpose(
            scales
        )
        return (
            (away > centimetres) & self.visible[demos, steps] & (self._kinds[demos] == _OBJECT)
        ).any(axis=1)

    def points(
        self, warps: Warps, steps: np.ndarray, hand_errors: np.ndarray, object_errors: np.ndarray
    ) -> np.ndarray:
        """Pixels (B, S, N, 2) at the whole `steps` (B, S). The errors (B, 3) are added."""
        demos, xy = warps.demo[:, None], self._xy[warps.demo[:, None], steps]
        contact, release = self.contact[demos], self.release[demos]
        for point, camera in enumerate(self.cameras):
            kind, seen = self._kinds[demos, point], self._last_seen[demos, steps, point]
            since = np.where(kind == _OBJECT, seen.clip(contact, release), seen.clip(0))
            since = np.where(kind == _GOAL, release, since)
            errors = np.where(kind == _ROBOT, hand_errors, (kind == _OBJECT) * object_errors)
            moves = self.offsets(warps, since) + errors[:, None]
            moves = np.where(kind[..., None] == _OTHER, warps.others[:, None, point], moves)
            places = camera.lift(
                xy[:, :, point], self.hand[demos, np.where(kind == _OTHER, contact, since)]
            )
            is_known = (seen >= 0)[..., None]  # a point that was never seen has no place to move
            xy[:, :, point] = np.where(is_known, camera.project(places + moves), xy[:, :, point])
        return xy


def padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """(K, T, ...), in which each repeats its last step, at least once."""
    steps = np.arange(max(map(len, arrays)) + 1)
    return np.stack([each[steps.clip(max=len(each) - 1)] for each in arrays])
