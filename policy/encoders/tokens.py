"""Reads a set of points, some of them hidden."""

import torch
from torch import Tensor, nn

from trackpolicy.common.errors import InputError
from trackpolicy.policy.layers import ResidualMlp


class PointTokens(nn.Module):
    """Each point becomes a token, and each of `heads` takes a weighted mean of the visible ones."""

    def __init__(
        self, features: int, identities: int, width: int = 32, depth: int = 1, heads: int = 4
    ) -> None:
        """`identities` is the number of points if each has a meaning of its own, and else 1."""
        super().__init__()
        if heads < 1 or width < 1:
            raise InputError("policy.point_encoder needs a width and heads of 1 or more.")
        self.width = heads * width
        self.embed = nn.Linear(features, width)
        self.identities = nn.Parameter(0.2 * torch.randn(identities, width))
        self.body = ResidualMlp(width, depth)
        self.attention = nn.Linear(width, heads, bias=False)

    def forward(self, points: Tensor, visible: Tensor | None = None) -> Tensor:
        """`points` (..., N, features) to (..., width). It gives zeros if none is `visible`."""
        with torch.autocast(points.device.type, enabled=False):  # bfloat16 would round positions
            tokens = self.body(self.embed(points.float()) + self.identities)
            scores = self.attention(tokens).mT
            if visible is None:
                return (scores.softmax(dim=-1) @ tokens).flatten(-2)
            visible = visible[..., None, :]
            weights = scores.masked_fill(~visible, -1e9).softmax(dim=-1) * visible
            return (weights @ tokens).flatten(-2)
