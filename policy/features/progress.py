"""A policy's memory of how far its task has got, which it reads and then moves on.

Without one it would stall wherever two stages look alike, as just before and after a grasp.
"""

import torch
from torch import Tensor, nn

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.policy.features.base import Feature
from trackpolicy.policy.layers import ExactLinear

_KNOTS = 33
_UNIT = 0.04  # of the task, which the network calls 1


class Progress(Feature):
    key, width = "progress", _KNOTS + 2

    def __init__(self, context_width: int, horizon: int) -> None:
        super().__init__()
        self.head = ExactLinear(context_width, 2 * horizon)

    def forward(self, batch: Batch) -> Tensor:
        """Linear splines, which can tell a step from the next, and a ramp. Zeros if unknown."""
        now, is_known = self._now(batch)
        splines = 1 - (now * (_KNOTS - 1) - torch.arange(_KNOTS, device=now.device)).abs()
        return (
            torch.cat([2 * splines.clamp(min=0), 4 * now - 2, torch.ones_like(now)], 1) * is_known
        )

    def ahead(self, context: Tensor, batch: Batch) -> Tensor:
        """(B, horizon): the progress after each of the next steps."""
        (now, is_known), (change, guess) = self._now(batch), self.head(context).chunk(2, dim=1)
        return torch.where(is_known, now + _UNIT * change, 0.5 + 0.25 * guess)

    def loss(self, context: Tensor, batch: Batch) -> Tensor:
        if not batch.progress.shape[1]:  # recorded windows have no labels
            return context.new_zeros(())
        errors = (self.ahead(context, batch) - batch.progress) / _UNIT
        errors = errors * torch.where(self._now(batch)[1], 1, 0.2)
        return 0.25 * nn.functional.huber_loss(errors, torch.zeros_like(errors))

    def _now(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return batch.memory, batch.memory >= 0
