"""The detector's network, its loss, and the peaks of its heatmaps."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 4  # pixels to a cell, whose centre is the pixel at STRIDE times its index

_LAYERS = ((16, 2, 1), (32, 2, 1), (32, 1, 1), (32, 1, 2), (32, 1, 1))  # width, stride, dilation
_POSITIVE_PX, _NEGATIVE_PX = 3.2, 6.0  # a cell between these distances from a point is neither
_EASY_WEIGHT = 0.05  # of a negative cell, beside its probability
_FAINT = 0.2  # a lower peak is not reported
_PEAKS = 6  # of one point in one frame


class Peaks(NamedTuple):
    """K places that may be one point, the likeliest first."""

    xy: np.ndarray  # (K, 2)
    probability: np.ndarray  # (K,)


class HeatmapNetwork(nn.Module):
    """For each point and cell: a logit, and the offset from the cell to the point."""

    def __init__(self, points: int, batch_norm: bool = True) -> None:
        super().__init__()
        self.layers, inputs = nn.Sequential(), 3
        for width, stride, dilation in _LAYERS:
            self.layers.append(nn.Conv2d(inputs, width, 3, stride, dilation, dilation))
            self.layers.extend([nn.BatchNorm2d(width)] * batch_norm + [nn.ReLU(inplace=True)])
            inputs = width
        self.head = nn.Conv2d(inputs, 3 * points, 1)
        with torch.no_grad():
            self.head.bias.view(points, 3)[:, 0] = -4  # type: ignore[union-attr]

    def forward(self, frames: Tensor) -> Tensor:
        """RGB (B, H, W, 3) from 0 to 255, to (B, N, 3, h, w). Offsets are in cells."""
        planes = frames.permute(0, 3, 1, 2) / 64 - 2
        return self.head(self.layers(planes)).unflatten(1, (-1, 3))

    def folded(self) -> "HeatmapNetwork":
        """With its batch normalization inside the convolutions, for use."""
        folded = HeatmapNetwork(self.head.out_channels // 3, batch_norm=False)
        self.eval()
        for number in range(len(_LAYERS)):
            pair = self.layers[3 * number], self.layers[3 * number + 1]
            folded.layers[2 * number] = nn.utils.fuse_conv_bn_eval(*pair)  # type: ignore
        folded.head.load_state_dict(self.head.state_dict())
        self.train()
        return folded.requires_grad_(False)

    def peaks(self, frame: np.ndarray) -> list[Peaks]:
        """For each point, from uint8 RGB (H, W, 3)."""
        with torch.inference_mode():
            maps = self(torch.from_numpy(frame.astype(np.float32))[None])[0]
            heats, offsets = maps[:, 0].sigmoid().contiguous().numpy(), maps[:, 1:].numpy()
        return [*map(_peaks, heats, offsets)]


def heatmap_loss(maps: Tensor, xy: Tensor, known: Tensor) -> Tensor:
    """`xy` (B, N, 2) is NaN where a point is absent. It counts only where `known` (B, N)."""
    axes = [torch.arange(side) * float(STRIDE) for side in maps.shape[:2:-1]]
    gaps = xy.nan_to_num(-1e3)[..., None, None] - torch.stack(torch.meshgrid(axes, indexing="xy"))
    distances, logits, known = (
        gaps.square().sum(dim=2).sqrt(),
        maps[:, :, 0],
        known[..., None, None],
    )
    positive, near = (distances < _POSITIVE_PX) & known, (distances < _NEGATIVE_PX) & known
    weights = positive + (known & ~near) * (logits.detach().sigmoid() + _EASY_WEIGHT)
    errors = functional.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
    misses = (maps[:, :, 1:] - gaps / STRIDE).abs().sum(dim=2)
    return (weights * errors).sum() / (1 + positive.sum()) + (misses * near).sum() / (
        1 + near.sum()
    )


def _peaks(heat: np.ndarray, offsets: np.ndarray) -> Peaks:
    """Each place is the weighted vote of the 3x3 cells around a peak of `heat` (h, w)."""
    rows, columns = np.nonzero((heat > _FAINT) & (heat == cv2.dilate(heat, np.ones((3, 3)))))
    places, heights = list[np.ndarray](), []
    for number in np.argsort(-heat[rows, columns])[:_PEAKS]:
        row, column = rows[number], columns[number]
        down, across = slice(max(row - 1, 0), row + 2), slice(max(column - 1, 0), column + 2)
        weights = heat[down, across] ** 2
        cells = (
            np.indices(weights.shape)[::-1] + np.array([across.start, down.start])[:, None, None]
        )
        xy = (
            STRIDE * ((cells + offsets[:, down, across]) * weights).sum(axis=(1, 2)) / weights.sum()
        )
        if all(np.hypot(*(xy - other)) > _NEGATIVE_PX for other in places):
            places.append(xy)
            heights.append(heat[row, column])
    return Peaks(np.reshape(places, (-1, 2)), np.array(heights))
