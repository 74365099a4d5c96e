"""Finds named points, such as a data set's keypoints, in a camera's frames."""

import torch
from torch import Tensor, nn

from trackpolicy.datasets.images import Size
from trackpolicy.policy.encoders.cnn import SmallCnn
from trackpolicy.policy.layers import masked_mean


class PointDetector(nn.Module):
    """In training the rest of the policy reads the labels, and in use it reads the detections.

    So only `frames_per_step` frames of a batch pass through the convolutions, and the action head
    can learn from a large batch at little cost. Points are in pixels.
    """

    def __init__(
        self,
        size: Size,
        points: int,
        channels: int = 32,
        depth: int = 5,
        frames_per_step: int = 16,
        label_noise_px: float = 0.2,
    ) -> None:
        super().__init__()
        self.cnn = SmallCnn(points, channels, depth)
        self.frames_per_step = frames_per_step
        self.label_noise_px = label_noise_px
        self.half_sides: Tensor
        self.register_buffer("half_sides", torch.tensor(size[::-1]) / 2, persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """(N, 3, H, W) to (N, points, 2)."""
        return (self.cnn(frames).unflatten(1, (-1, 2)) + 1) * self.half_sides - 0.5

    def error_px(self, frames: Tensor, labels: Tensor, visible: Tensor) -> Tensor:
        """Mean distance from `labels` (N, points, 2), where they are `visible` (N, points)."""
        squared = (self(frames) - labels).square().sum(dim=-1)
        return masked_mean((squared + 1e-4).sqrt(), visible)

    def add_noise(self, labels: Tensor) -> Tensor:
        """`labels` with errors like the detector's own."""
        return labels + self.label_noise_px * torch.randn_like(labels)
