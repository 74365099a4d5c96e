"""A tracker of the robot's hand in one fixed camera, which learns from the demonstrations.

The fitted camera says where the hand is in each of their frames, so nobody labels anything. Every
frame is searched anew, and errors cannot add up.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trackpolicy.policy.labelling.fitting import fit

STEPS = 900
_BATCH, _CROP, _CELL = 16, 56, 4  # the last two in pixels
_ELSEWHERE = 0.2  # the share of crops that are not about the hand
_NEAR = 1.1  # cells: those so near to the hand vote for its place and its values


class HandTrack(NamedTuple):
    xy: np.ndarray  # (T, 2) pixels
    values: np.ndarray  # (T, V): what else it has learned to read off the hand
    confidence: np.ndarray  # (T,), from 0 to 1


class HandTracker(nn.Module):
    def __init__(self, frames: np.ndarray, xy: np.ndarray, values: np.ndarray) -> None:
        """It learns from uint8 frames (N, H, W, 3), with the hand's pixel and values (N, V)."""
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs, stride, spread in (
            *((3, 16, 2, 1), (16, 32, 2, 1)),
            *((32, 32, 1, 1), (32, 32, 1, 2), (32, 32, 1, 3)),
        ):
            layer = nn.Conv2d(inputs, outputs, 2 + stride, stride, spread, spread, bias=False)
            self.layers.extend([layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
        self.layers.append(nn.Conv2d(32, 3 + values.shape[1], 1))
        self._mean, self._scale = values.mean(axis=0), values.std(axis=0) + 1e-6
        labels = torch.tensor(np.hstack([xy, (values - self._mean) / self._scale])).float()
        padded = nn.functional.pad(torch.from_numpy(frames), (0, 0, *[_CROP] * 4), value=128)
        fit(self, lambda: self._loss(padded, labels), STEPS)

    def track(self, frames: np.ndarray) -> HandTrack:
        found = []
        for some in torch.from_numpy(frames).split(32):
            maps = self._cells(some.float())
            places, logits = maps[..., 1:3], maps[..., 0]
            peaks = places[torch.arange(len(some)), logits.argmax(1)]
            is_near = (places - peaks[:, None]).norm(dim=2) < _CELL
            weights = (logits.sigmoid() * is_near)[..., None]
            means = (weights * maps[..., 1:]).sum(1) / weights.sum(1).clamp(min=1e-20)
            found.append(torch.cat([means, logits.amax(1, keepdim=True).sigmoid()], 1))
        rows = torch.cat(found).double().numpy()
        return HandTrack(rows[:, :2], rows[:, 2:-1] * self._scale + self._mean, rows[:, -1])

    def _cells(self, frames: Tensor) -> Tensor:
        """(N, cells, 3 + V): whether the hand is near, its pixel, and its values."""
        maps = self.layers(((frames - 128) / 64).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        xy = _centres(*maps.shape[1:3]) + _CELL * maps[..., 1:3].flatten(1, 2)
        return torch.cat([maps[..., :1].flatten(1, 2), xy, maps[..., 3:].flatten(1, 2)], 2)

    def _loss(self, padded: Tensor, labels: Tensor) -> Tensor:
        rows = torch.randint(len(labels), (_BATCH,))
        sides = torch.tensor(padded.shape[2:0:-1]) - 2 * _CROP
        about = (labels[rows, :2] + 6 * torch.randn(_BATCH, 2)).clamp(0 * sides, sides)
        is_elsewhere = torch.rand(_BATCH, 1) < _ELSEWHERE
        corners = (about.where(~is_elsewhere, torch.rand(_BATCH, 2) * sides) - _CROP / 2).long()
        places = zip(rows.tolist(), (corners + _CROP).tolist(), strict=True)
        crops = torch.stack([padded[n, y : y + _CROP, x : x + _CROP] for n, (x, y) in places])
        light = 1 + 0.1 * torch.randn(_BATCH, 1, 1, 1) + 0.03 * torch.randn(_BATCH, 1, 1, 3)
        cells, xy = self._cells(crops * light), (labels[rows, :2] - corners)[:, None]
        away = (_centres(_CROP // _CELL, _CROP // _CELL) - xy).norm(dim=2) / _CELL
        is_near, is_far = away < _NEAR, away > 2 * _NEAR
        seen = nn.functional.softplus(torch.where(is_near, -cells[..., 0], cells[..., 0]))
        misses = (cells[..., 1:3] - xy).abs().sum(2) / 2
        misses = misses + (cells[..., 3:] - labels[rows, None, 2:]).abs().mean(2)
        return (seen * (is_near | is_far) + misses * is_near).sum() / is_near.sum().clamp(min=1)


def _centres(rows: int, columns: int) -> Tensor:
    """(rows * columns, 2): the pixel of each cell."""
    cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    return (cells + 0.5) * _CELL - 0.5
