"""Correlation in one Triton kernel, so that no patch of features goes through memory.

Correlation is linear. So the 8 x 8 whole cells around a point are multiplied by its template, and
the scores are interpolated rather than the features.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

PATCH = 49


@triton.jit
def _correlate(  # type: ignore[no-untyped-def]
    maps, slots, xy, templates, out, frames, height, width, CHANNELS: tl.constexpr
):
    token = tl.program_id(0).to(tl.int64)  # one point in one frame
    x, y = tl.load(xy + 2 * token), tl.load(xy + 2 * token + 1)
    left, top = tl.floor(x), tl.floor(y)
    n, channel = tl.arange(0, 64), tl.arange(0, CHANNELS)[None, :]
    column = tl.minimum(tl.maximum(left.to(tl.int64) - 3 + n // 8, 0), width - 1)  # borders repeat
    row = tl.minimum(tl.maximum(top.to(tl.int64) - 3 + n % 8, 0), height - 1)
    cell = (tl.load(slots + token % frames) * height + row) * width + column
    cells = tl.load(maps + cell[:, None] * CHANNELS + channel)
    own = (token // frames * 49 + n[:, None]) * CHANNELS + channel
    template = tl.load(templates + own, mask=n[:, None] < 49, other=0.0)
    scores = tl.dot(cells, tl.trans(template), input_precision="ieee")
    # How much of each cell (along the columns) goes into each of the 7 x 7 samples.
    across = tl.maximum(1 - tl.abs(n[:, None] // 7 + (x - left) - n[None, :] // 8), 0.0)
    down = tl.maximum(1 - tl.abs(n[:, None] % 7 + (y - top) - n[None, :] % 8), 0.0)
    mixed = tl.dot(across * down, scores, input_precision="ieee")
    places = (token * 49 + n[:, None]) * 49 + n[None, :]
    tl.store(out + places, mixed, mask=(n[:, None] < 49) & (n[None, :] < 49))


def correlate(maps: Tensor, slots: Tensor, xy: Tensor, templates: Tensor) -> Tensor:
    """(slots, H, W, C), (T,), (N, T, 2) and (N, 49, C) give scores (N, T, 49 * 49)."""
    (points, frames, _), (_, height, width, channels) = xy.shape, maps.shape
    out = maps.new_empty(points, frames, PATCH**2)
    inputs = (each.contiguous() for each in (maps, slots, xy, templates))
    with torch.cuda.device_of(maps):
        _correlate[(points * frames,)](*inputs, out, frames, height, width, channels)
    return out
