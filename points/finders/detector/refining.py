"""A point's place to a fraction of a pixel, by aligning the clicked patch (Lucas-Kanade)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_RADIUS, _REACH = 6, 2  # pixels: from a patch's centre to its edge, and how far it may move
_ALIKE = 0.93  # the correlation from which a patch gives the place
_ROUNDS = 4
_DAMPING = 1e-3  # keeps a patch from sliding along an edge
_LINE = torch.arange(-_RADIUS, _RADIUS + 1.0)
_WEIGHTS = (-(_LINE**2 + _LINE[:, None] ** 2) / (2 * 2.7**2)).flatten().softmax(0)
_CROP = torch.arange(-_RADIUS - _REACH - 2, _RADIUS + _REACH + 3)
_BLUR = 0.75  # pixels. Sampling with a Gaussian blurs alike at every fraction of a pixel


def patch_at(frame: np.ndarray, xy: tuple[float, float]) -> np.ndarray:
    """(3, D): the patch of a frame (H, W, 3) at `xy`, and its slopes across and down."""
    place = torch.tensor([xy]).float()
    crops, centre = _crops(torch.tensor(frame).float(), place)
    shifts = 0.25 * torch.tensor([(0.0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    own, right, left, down, up = _sampled(crops, (place - centre)[:, None] + shifts)[0]
    return torch.stack([own, 2 * (right - left), 2 * (down - up)]).numpy()


class Refiner:
    def __init__(self, patches: Tensor) -> None:
        """`patches` (N, P, 3, D) are P of each point, from `patch_at`."""
        self._looks, slopes = patches[:, :, 0], patches[:, :, 1:]
        self._steps = torch.linalg.solve(slopes @ slopes.mT + _DAMPING * torch.eye(2), slopes)

    def __call__(self, frame: Tensor, xy: Tensor) -> Tensor:
        """`xy` (N, 2) stays where no patch matches closely."""
        crops, centres = _crops(frame, xy)
        start = (xy - centres)[:, None]
        offsets = start.expand(-1, self._looks.shape[1], -1)
        for _ in range(_ROUNDS):
            seen = _sampled(crops, offsets)
            moves = (self._steps @ (seen - self._looks)[..., None])[..., 0]
            offsets = (offsets - moves).clamp(-_REACH - 0.5, _REACH + 0.5)
        is_near = (offsets - start).abs().amax(2) <= _REACH
        alike, best = ((seen * self._looks).sum(2) * is_near).max(1)
        refined = offsets.gather(1, best[:, None, None].expand(-1, 1, 2))[:, 0] + centres
        return torch.where(alike[:, None] >= _ALIKE, refined, xy)


def _crops(frame: Tensor, xy: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 3, S, S) about the pixels (N, 2) nearest to `xy`."""
    centres, (height, width) = xy.round(), frame.shape[:2]
    x, y = (centres.long()[..., None] + _CROP).unbind(1)
    index = y.clamp(0, height - 1)[:, :, None] * width + x.clamp(0, width - 1)[:, None]
    pixels = frame.flatten(0, 1).index_select(0, index.flatten())
    return pixels.unflatten(0, index.shape).permute(0, 3, 1, 2), centres


def _sampled(crops: Tensor, offsets: Tensor) -> Tensor:
    """(N, P, D): patches at `offsets` (N, P, 2), the same in any brightness and colour cast."""
    gaps = (offsets[..., None] + _LINE)[..., None] - _CROP
    across, down = (gaps.square() / (-2 * _BLUR**2)).clamp(min=-30).softmax(-1).unbind(2)
    pixels = (down[:, :, None] @ crops[:, None] @ across[:, :, None].mT).flatten(3)
    centred = pixels - (pixels * _WEIGHTS).sum(3, keepdim=True)
    return functional.normalize((centred * _WEIGHTS.sqrt()).flatten(2), dim=2, eps=1.0)
