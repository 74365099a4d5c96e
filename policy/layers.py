"""Pieces that several networks share."""

import math

import torch
from torch import Tensor, nn

MOTION_UNIT = 0.1  # share of a side of the frame that networks call 1


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean over `mask` alone, which broadcasts to `values`. Zero if the mask is empty."""
    mask = mask.expand_as(values)
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)


def fourier_features(values: Tensor, octaves: int) -> Tensor:
    """Sines and cosines of `values` (..., D), as (..., 2 * octaves * D)."""
    frequencies = math.pi * 2.0 ** torch.arange(octaves, device=values.device) / 2
    angles = (values[..., None] * frequencies).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class ExactLinear(nn.Linear):
    """Stays in float32 under autocast: bfloat16 would round a position to 1/256 of its range."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


class ResidualMlp(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
            )
            for _ in range(depth)
        )

    def forward(self, features: Tensor) -> Tensor:
        for block in self.blocks:
            features = features + block(features)
        return features


def mlp_trunk(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(ExactLinear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())


def frame_sides(frames: Tensor) -> Tensor:
    """Width and height of (..., H, W, 3)."""
    return torch.tensor([frames.shape[-2], frames.shape[-3]], device=frames.device)
