"""What warped replay carries from one plan to the next. Lengths are in centimetres."""

from typing import NamedTuple

import torch
from torch import Tensor

GLIMPSE = 0.01  # the weight of a look that the demonstration does not vouch for

_NUMBERS, _VECTORS = 9, 3  # the first fields of a memory, and the next
_OF_EPISODE, _OF_POINT = _NUMBERS + 3 * _VECTORS, 8


class Sight(NamedTuple):
    """One step of B episodes."""

    hand: Tensor  # (B, 3)
    grip: Tensor  # (B, G): the gripper's state, in units of its range
    xy: Tensor  # (B, N, 2), in the pixels of each camera's usual viewpoint
    depth: Tensor  # (B, N): readings of a depth map, or 0
    visible: Tensor  # bool (B, N)
    allowed: Tensor  # bool (B, K): the demonstrations that have the episode's instruction
    heading: Tensor | None = None  # (B,) radians: the hand's, if deltas turn it


class Memory(NamedTuple):
    """Of B episodes. Zeros begin one, and a progress of -1 says that it may be anywhere."""

    progress: Tensor  # (B,), from 0 to 1
    number: Tensor  # (B,): of the demonstration that it follows, from 1
    step: Tensor  # (B,): this, `turned`, `error` and `momentum` are those of a `Course`
    patience: Tensor  # (B,): steps for which it may still wait for the gripper to open
    retries: Tensor  # (B,): how often it has dropped the object
    stage: Tensor  # (B,), from 0
    relapses: Tensor  # (B,): plans in a row at which an earlier stage was seen to be undone
    shortfall: Tensor  # (B,): by how much the arm cannot reach the object or the goal
    turned: Tensor  # (B,)
    error: Tensor  # (B, 3)
    momentum: Tensor  # (B, 3)
    start: Tensor  # (B, 3): how far the demonstration's first place is moved
    xy: Tensor  # (B, N, 2): each point's mean pixel at rest
    left: Tensor  # (B, N, 3): where the stage that moved it has left it
    depth: Tensor  # (B, N): its mean reading in a depth map, or 0
    looks: Tensor  # (B, N): the weight of those means
    doubts: Tensor  # (B, N): plans in a row at which the point was out of place

    @staticmethod
    def size(points: int) -> int:
        return _OF_EPISODE + _OF_POINT * points

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Memory":
        vectors = packed[:, _NUMBERS:_OF_EPISODE].unflatten(1, (-1, 3)).unbind(1)
        points = packed[:, _OF_EPISODE:].unflatten(1, (-1, _OF_POINT))
        own = points[..., :2], points[..., 2:5], *points[..., 5:].unbind(2)
        return cls._make([*packed[:, :_NUMBERS].unbind(1), *vectors, *own])

    def packed(self) -> Tensor:
        """(B, size)"""
        numbers = torch.stack([self.depth, self.looks, self.doubts], 2)
        points = torch.cat([self.xy, self.left, numbers], 2)
        vectors = self[_NUMBERS : _NUMBERS + _VECTORS]
        return torch.cat([torch.stack(self[:_NUMBERS], 1), *vectors, points.flatten(1)], 1)

    @property
    def has_begun(self) -> Tensor:
        return self.number > 0

    @property
    def demo(self) -> Tensor:
        return (self.number.long() - 1).clamp(min=0)

    def seen_anew(self, sight: Sight, which: Tensor) -> "Memory":
        """It forgets where the points `which` (B, N) were before."""
        xy = torch.where(which[..., None], sight.xy, self.xy)
        depth = torch.where(which, sight.depth, self.depth)
        return self._replace(xy=xy, depth=depth, looks=torch.where(which, GLIMPSE, self.looks))

    def where(self, rows: Tensor, other: "Memory") -> "Memory":
        return Memory._make(choose(rows, *pair) for pair in zip(self, other, strict=True))


def choose(rows: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """For each of the `rows` (B,), one or the other of (B, ...)."""
    return torch.where(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)
