"""What warped replay carries from one plan to the next. Lengths are in centimetres."""

from typing import NamedTuple

import torch
from torch import Tensor

_NUMBERS, _VECTORS = 5, 3  # the first fields of a memory, and the next
_OF_EPISODE, _OF_POINT = _NUMBERS + 3 * _VECTORS, 5


class Memory(NamedTuple):
    """Of B episodes. Zeros begin one, and a progress of -1 says that it may be anywhere."""

    progress: Tensor  # (B,), from 0 to 1
    number: Tensor  # (B,): of the demonstration that it follows, from 1
    step: Tensor  # (B,): this and `error` and `momentum` are those of a `Course`
    patience: Tensor  # (B,): steps for which it may still wait for the gripper to open
    retries: Tensor  # (B,): how often it has dropped the object
    error: Tensor  # (B, 3)
    momentum: Tensor  # (B, 3)
    start: Tensor  # (B, 3): how far the demonstration's first place is moved
    xy: Tensor  # (B, N, 2): each point's mean pixel at rest
    depth: Tensor  # (B, N): likewise its reading in a depth map, or 0
    looks: Tensor  # (B, N): the weight of those means
    doubts: Tensor  # (B, N): plans in a row at which the point was out of place

    @staticmethod
    def size(points: int) -> int:
        return _OF_EPISODE + _OF_POINT * points

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Memory":
        vectors = packed[:, _NUMBERS:_OF_EPISODE].unflatten(1, (-1, 3)).unbind(1)
        points = packed[:, _OF_EPISODE:].unflatten(1, (-1, _OF_POINT))
        own = points[..., :2], *points[..., 2:].unbind(2)
        return cls._make([*packed[:, :_NUMBERS].unbind(1), *vectors, *own])

    def packed(self) -> Tensor:
        """(B, size)"""
        points = torch.cat([self.xy, torch.stack([self.depth, self.looks, self.doubts], 2)], 2)
        vectors = self[_NUMBERS : _NUMBERS + _VECTORS]
        return torch.cat([torch.stack(self[:_NUMBERS], 1), *vectors, points.flatten(1)], 1)

    @property
    def has_begun(self) -> Tensor:
        return self.number > 0

    @property
    def demo(self) -> Tensor:
        return (self.number.long() - 1).clamp(min=0)

    def where(self, rows: Tensor, other: "Memory") -> "Memory":
        return Memory._make(choose(rows, *pair) for pair in zip(self, other, strict=True))


def choose(rows: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """For each of the `rows` (B,), one or the other of (B, ...)."""
    return torch.where(rows.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)
