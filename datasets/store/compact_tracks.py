"""Tracks in sixteenths of a pixel, as differences within short blocks that are compressed apart."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numcodecs import Zstd

from trackpolicy.datasets.tracks import Segment, Tracks

BLOCK = 16  # frames. It is part of the format

_STEPS = 16  # to a pixel
_FAR = 2.0**20  # pixels; a point that is further off, or NaN, is put there
_ZSTD = Zstd(level=15)


def rounded(segment: Segment) -> Segment:
    """As it will be read back."""
    xy = np.nan_to_num(segment.xy, nan=_FAR).clip(-_FAR, _FAR)
    return replace(segment, xy=(np.rint(xy * _STEPS) / _STEPS + 0.0).astype(np.float32))


def blocks(segment: Segment) -> Iterator[bytes]:
    for first in range(0, len(segment), BLOCK):
        xy = np.rint(segment.xy[first : first + BLOCK] * _STEPS).astype("<i4")
        moves = np.diff(xy, axis=0, prepend=np.zeros_like(xy[:1])).transpose(1, 2, 0).ravel()
        folded = (moves << 1) ^ (moves >> 31)  # small moves of either sign have small numbers
        planes = folded.view(np.uint8).reshape(-1, 4).T.ravel()
        visible = np.packbits(np.asarray(segment.visible[first : first + BLOCK], bool).T)
        yield bytes(_ZSTD.encode(np.concatenate([planes, visible])))


def read_block(block: bytes, frames: int, points: int) -> Tracks:
    """Damage raises RuntimeError or ValueError."""
    count = frames * points
    raw = np.zeros(8 * count + (count + 7) // 8, np.uint8)
    _ZSTD.decode(block, raw)
    folded = raw[: 8 * count].reshape(4, -1).T.copy().view("<i4").reshape(points, 2, frames)
    xy = np.cumsum((folded >> 1) ^ -(folded & 1), axis=2).transpose(2, 0, 1)
    visible = np.unpackbits(raw[8 * count :], count=count).reshape(points, frames).T
    return Tracks((xy / _STEPS).astype(np.float32, order="C"), visible.astype(bool, order="C"))
