"""Which of a point's peaks is the point, given where it has been."""

from typing import NamedTuple

import torch
from torch import Tensor

from trackpolicy.points.finders.detector.network import Peaks, distances

_NEAR_PX = 24.0  # how far a point may move from one frame to the next without a jump
_NEAR, _FAR = 0.5, 0.9  # the probabilities from which a peak counts there, and elsewhere
_SAME_PX = 6.0
_DISTANCE_COST = 0.3  # probability, for `_NEAR_PX`
_NOWHERE = -1e4


class Memory(NamedTuple):
    """Of N points in one episode."""

    xy: Tensor  # (N, 2): where each was last seen, or else where it usually starts
    has_seen: Tensor  # bool (N,)
    has_looked: Tensor  # bool (N,)
    twins: Tensor  # (N, K, 2): the other peaks of the frame in which each was last seen

    @classmethod
    def fresh(cls, usual: Tensor, peaks: int) -> "Memory":
        twins = torch.full((len(usual), peaks, 2), _NOWHERE)
        never = torch.zeros(len(usual), dtype=torch.bool)
        return cls(usual, never, never, twins)

    def packed(self) -> Tensor:
        """float32 (N, D)"""
        flags = torch.stack([self.has_seen, self.has_looked], 1).float()
        return torch.cat([self.xy, flags, self.twins.flatten(1)], 1)

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Memory":
        return cls(
            packed[:, :2], packed[:, 2] > 0, packed[:, 3] > 0, packed[:, 4:].unflatten(1, (-1, 2))
        )


def follow_peaks(peaks: Peaks, memory: Memory) -> tuple[Tensor, Tensor, Memory]:
    """The confidence (N,), whether each point is seen (N,), and the memory with its place.

    A point never jumps to what was seen beside it. Of two alike at the start, it takes the one that
    is nearer to its usual place.
    """
    away, has_seen = distances(peaks.xy, memory.xy[:, None])[..., 0], memory.has_seen[:, None]
    from_twins = distances(peaks.xy, memory.twins).amin(2)
    is_expected = ((away < _NEAR_PX) & has_seen) | ~memory.has_looked[:, None]
    allowed = peaks.probability >= torch.where(is_expected, _NEAR, _FAR)
    allowed = allowed & ((from_twins > _SAME_PX) | (away < from_twins))
    costs = torch.where(has_seen, (away / _NEAR_PX).clamp(max=1), away / (20 * _NEAR_PX))
    best = torch.where(allowed, peaks.probability - _DISTANCE_COST * costs, -9.0).argmax(1)
    chosen, seen = torch.arange(away.shape[1]) == best[:, None], allowed.sum(1) > 0
    faint = peaks.probability.amax(1).clamp(max=_NEAR)
    confidence = torch.where(seen, (peaks.probability * chosen).sum(1), faint)
    # Beside a doubtful peak, a clear one may be the point itself.
    is_twin = (peaks.probability >= _NEAR) & ~chosen & (confidence[:, None] >= _FAR)
    twins = torch.where(is_twin[..., None], peaks.xy, _NOWHERE)
    return (
        confidence,
        seen,
        Memory(
            torch.where(seen[:, None], (peaks.xy * chosen[..., None]).sum(1), memory.xy),
            memory.has_seen | seen,
            torch.ones_like(seen),
            torch.where(seen[:, None, None], twins, memory.twins),
        ),
    )
