"""The detector's network, its loss, and the peaks of its heatmaps."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 4  # pixels to a cell, whose centre is the pixel at STRIDE times its index
PEAKS = 6  # of one point in one frame

_LAYERS = ((16, 2, 1), (32, 2, 1), (32, 1, 1), (32, 1, 2), (32, 1, 1))  # width, stride, dilation
_POSITIVE_PX, _NEGATIVE_PX = 3.2, 6.0  # a cell between these distances from a point is neither
_EASY_WEIGHT = 0.05  # of a negative cell, beside its probability
_BORDER = 2  # cells
_AROUND = torch.tensor([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])
_EARLIER = torch.ones(PEAKS, PEAKS).tril(-1)


class Peaks(NamedTuple):
    """For each of N points, K places that it may be. Unused ones have a probability of 0."""

    xy: Tensor  # (N, K, 2)
    probability: Tensor  # (N, K)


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
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: Tensor) -> Tensor:
        """RGB (B, H, W, 3) from 0 to 255, to (B, N, 3, h, w). Offsets are in cells."""
        planes = (frames / 64 - 2).permute(0, 3, 1, 2)
        return self.head(self.layers(planes)).unflatten(1, (-1, 3))

    def folded(self) -> "HeatmapNetwork":
        """With its batch normalization inside the convolutions, for use."""
        with torch.random.fork_rng(devices=[]):
            folded = HeatmapNetwork(self.head.out_channels // 3, batch_norm=False)
        self.eval()
        for number in range(len(_LAYERS)):
            pair = self.layers[3 * number], self.layers[3 * number + 1]
            folded.layers[2 * number] = nn.utils.fuse_conv_bn_eval(*pair)  # type: ignore
        folded.head.load_state_dict(self.head.state_dict())
        self.train()
        return folded.requires_grad_(False)

    def peaks(self, frame: Tensor) -> Peaks:
        """Of RGB (H, W, 3). Each place is the weighted vote of the 3x3 cells around a peak."""
        maps = self(_with_border(frame)[None])[0, ..., _BORDER:-_BORDER, _BORDER:-_BORDER]
        maps = functional.pad(maps.contiguous(), (1, 1, 1, 1), value=-30.0)
        logits, width = maps[:, 0].contiguous(), maps.shape[3]
        rows = torch.maximum(torch.maximum(logits[:, :-2], logits[:, 2:]), logits[:, 1:-1])
        highest = torch.maximum(torch.maximum(rows[..., :-2], rows[..., 2:]), rows[..., 1:-1])
        heights = torch.where(logits[:, 1:-1, 1:-1] == highest, highest, -30.0)
        heights, places = heights.flatten(1).topk(PEAKS)
        cells = torch.stack([places % (width - 2), places // (width - 2)], -1)[:, :, None] + _AROUND
        index = (cells[..., 1] + 1) * width + cells[..., 0] + 1
        around = maps.flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, 3, -1))
        around = around.transpose(1, 2).unflatten(1, (PEAKS, 9))
        weights = (2 * functional.logsigmoid(around[..., :1])).softmax(2)
        xy = STRIDE * ((cells + around[..., 1:]) * weights).sum(2)
        repeats = ((distances(xy, xy) < _NEGATIVE_PX) * _EARLIER).sum(2) > 0
        return Peaks(xy, torch.where(repeats, 0.0, heights.sigmoid()))


def _with_border(frame: Tensor) -> Tensor:
    """Its edges are repeated, as they are in training crops."""
    wide = _BORDER * STRIDE
    frame = torch.cat([frame[:1].expand(wide, -1, -1), frame, frame[-1:].expand(wide, -1, -1)])
    left, right = (edge.expand(-1, wide, -1) for edge in (frame[:, :1], frame[:, -1:]))
    return torch.cat([left, frame, right], 1)


def distances(first: Tensor, second: Tensor) -> Tensor:
    """(N, A, B), between places (N, A, 2) and (N, B, 2)."""
    return (first[:, :, None] - second[:, None]).square().sum(3).sqrt()


def heatmap_loss(maps: Tensor, xy: Tensor, twins: Tensor, taken: Tensor, known: Tensor) -> Tensor:
    """`xy` (B, N, 2) is NaN where a point is absent. It counts only where `known` (B, N).

    Every point counts around `taken` (B, 1, 2), and none around its `twins` (B, N, 2).
    """
    axes = [torch.arange(side) * float(STRIDE) for side in maps.shape[:2:-1]]
    cells = torch.stack(torch.meshgrid(axes, indexing="xy"))
    gaps, *others = (z.nan_to_num(-1e3)[..., None, None] - cells for z in (xy, twins, taken))
    apart, from_twin, from_taken = (each.square().sum(dim=2).sqrt() for each in (gaps, *others))
    known = (known[..., None, None] | (from_taken < _NEGATIVE_PX)) & (
        from_twin > 1.5 * _NEGATIVE_PX
    )
    logits = maps[:, :, 0]
    positive, near = (apart < _POSITIVE_PX) & known, (apart < _NEGATIVE_PX) & known
    weights = positive + (known & ~near) * (logits.detach().sigmoid() + _EASY_WEIGHT)
    errors = functional.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
    misses = (maps[:, :, 1:] - gaps / STRIDE).abs().sum(dim=2) * near
    return (weights * errors).sum() / (1 + positive.sum()) + misses.sum() / (1 + near.sum())
