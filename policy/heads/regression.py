"""Behaviour cloning with an MLP: the quickest head, for a few demonstrations of one way."""

import torch
from torch import Tensor, nn

from trackpolicy.policy.layers import ExactLinear, masked_mean


class RegressionHead(nn.Module):
    """Regresses the chunk with Huber's loss. Nothing is random.

    Where a demonstrator dithers, L1 would learn the median action, which may make no progress.
    """

    def __init__(
        self, context_width: int, horizon: int, action_size: int, width: int = 128, depth: int = 1
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for _ in range(depth):
            self.layers.extend([nn.Linear(context_width, width), nn.SiLU()])
            context_width = width
        self.layers.append(ExactLinear(context_width, horizon * action_size))
        self.layers.append(nn.Unflatten(1, (horizon, action_size)))

    def loss(self, context: Tensor, actions: Tensor, mask: Tensor) -> Tensor:
        errors = nn.functional.huber_loss(self.layers(context), actions, reduction="none")
        return masked_mean(errors, mask)

    def sample(self, context: Tensor, generator: torch.Generator) -> Tensor:
        return self.layers(context)
