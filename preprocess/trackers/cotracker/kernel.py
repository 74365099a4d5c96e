"""Correlation in one Triton kernel, so that no patch of features goes through memory.

Correlation is linear. So the 8 x 8 whole cells around a point are multiplied by its template, and
the scores are interpolated rather than the features.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_RUN = 16  # frames that share one load of a template


@triton.jit(do_not_specialize=["frames", "height", "width"])
def _correlate(  # type: ignore[no-untyped-def]
    maps,
    slots,
    xy,
    templates,
    out,
    frames,
    height,
    width,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    RUN: tl.constexpr,
):
    point, first = tl.program_id(0).to(tl.int64), tl.program_id(1) * RUN
    n, channel = tl.arange(0, 64), tl.arange(0, CHANNELS)[None, :]
    own = (point * ROWS + n[:, None]) * CHANNELS + channel
    template = tl.trans(tl.load(templates + own, mask=n[:, None] < ROWS, other=0.0))
    # Where each cell (along the columns) lies, seen from each of the 7 x 7 samples.
    right, below = n[None, :] // 8 - n[:, None] // 7, n[None, :] % 8 - n[:, None] % 7
    for frame in range(first, tl.minimum(first + RUN, frames)):
        token = point * frames + frame
        x, y = tl.load(xy + 2 * token), tl.load(xy + 2 * token + 1)
        left, top = tl.floor(x), tl.floor(y)
        column = tl.clamp(left - 3 + n // 8, 0.0, width - 1.0).to(tl.int32)  # borders repeat
        row = tl.clamp(top - 3 + n % 8, 0.0, height - 1.0).to(tl.int32)
        image = maps + tl.load(slots + frame) * height * width * CHANNELS
        cells = tl.load(image + (row * width + column)[:, None] * CHANNELS + channel)
        across = tl.where(right == 0, 1 - (x - left), tl.where(right == 1, x - left, 0.0))
        down = tl.where(below == 0, 1 - (y - top), tl.where(below == 1, y - top, 0.0))
        # Three TF32 products come close to one in fp32. The setting leaves bf16 alone.
        scores = tl.dot(cells, template, input_precision="tf32x3").to(cells.dtype)
        mixed = tl.dot((across * down).to(cells.dtype), scores, input_precision="tf32x3")
        places = out + token * 49 * ROWS + (n[:, None] * ROWS + n[None, :])
        tl.store(places, mixed, mask=(n[:, None] < 49) & (n[None, :] < ROWS))


def correlate(maps: Tensor, slots: Tensor, xy: Tensor, templates: Tensor) -> Tensor:
    """(slots, H, W, C), (T,), (N, T, 2) and (N, rows, C) give scores (N, T, 49 * rows)."""
    (points, frames, _), (_, height, width, channels) = xy.shape, maps.shape
    rows = templates.shape[1]
    out = maps.new_empty(points, frames, 49 * rows)
    inputs = (each.contiguous() for each in (maps, slots, xy, templates))
    with torch.cuda.device_of(maps):
        _correlate[points, triton.cdiv(frames, _RUN)](
            *inputs, out, frames, height, width, channels, rows, _RUN, num_stages=2
        )
    return out
