"""Behaviour cloning: a transformer regresses a chunk of actions, as in ACT without its latent."""

import torch
from torch import Tensor, nn

from trackpolicy.common.errors import InputError
from trackpolicy.policy.layers import ExactLinear, masked_mean


class TransformerHead(nn.Module):
    """Each step of the chunk is a token that starts from the context. Nothing is random."""

    def __init__(
        self,
        context_width: int,
        horizon: int,
        action_size: int,
        width: int = 128,
        depth: int = 3,
        heads: int = 4,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"policy.head.heads={heads} must divide policy.head.width={width}.")
        self.embed_context = nn.Linear(context_width, width)
        self.steps = nn.Parameter(0.2 * torch.randn(horizon, width))
        self.body = nn.Sequential()
        for _ in range(depth):
            self.body.append(
                nn.TransformerEncoderLayer(
                    width, heads, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
                )
            )
        self.action = ExactLinear(width, action_size)

    def forward(self, context: Tensor) -> Tensor:
        """(B, C) to (B, horizon, A)."""
        return self.action(self.body(self.embed_context(context)[:, None] + self.steps))

    def loss(self, context: Tensor, actions: Tensor, mask: Tensor) -> Tensor:
        return masked_mean((self(context) - actions).abs(), mask)

    def sample(self, context: Tensor, generator: torch.Generator) -> Tensor:
        return self(context)
