"""Which arrays hold pictures, and how those become uint8 RGB."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources.guards import check_frame_size

_SMALLEST_SIDE = 8  # unless uint8: below this it is a stack of matrices or points


@dataclass(frozen=True)
class PixelLayout:
    channels_first: bool
    scale: int  # 255 for floats from 0 to 1

    def to_rgb(self, frames: np.ndarray, where: object) -> np.ndarray:
        """Stored frames (T, ...) as uint8 (T, H, W, 3). Alpha is dropped."""
        frames = (np.moveaxis(frames, 1, -1) if self.channels_first else frames)[..., :3]
        if frames.dtype != np.uint8:
            if not (frames.min() >= 0 and frames.max() * self.scale < 255.5):  # or NaN
                raise InputError(
                    f"{where} has pixels from {frames.min()} to {frames.max()}, where its other "
                    f"frames run from 0 to {255 // self.scale}. Repair the data."
                )
            scaled = frames * np.float32(self.scale) if self.scale != 1 else frames
            frames = (np.rint(scaled) if scaled.dtype.kind == "f" else scaled).astype(np.uint8)
        return np.ascontiguousarray(frames)


def pixel_layout(
    shape: Sequence[int], dtype: np.dtype, sample: Callable[[], np.ndarray], where: object
) -> PixelLayout | None:
    """How an array (T, ...) holds colour pictures, or None if it holds something else.

    `sample` reads a few rows. Their range tells pictures in other types than uint8 from the
    likes of point maps.
    """
    if len(shape) != 4 or dtype.kind not in "iuf":
        return None
    channels = (3, 4) if dtype == np.uint8 else (3,)
    first = shape[3] not in channels
    if first and shape[1] not in channels:
        return None
    height, width = shape[2:] if first else shape[1:3]
    if dtype != np.uint8 and min(height, width) < _SMALLEST_SIDE:
        return None
    check_frame_size(height, width, where)
    if dtype == np.uint8:
        return PixelLayout(first, 1)
    values = sample()
    if not values.size or not (values.min() >= 0 and values.max() <= 255):
        return None
    if dtype.kind == "f" and 0 < values.max() <= 1:
        return PixelLayout(first, 255)
    return PixelLayout(first, 1) if np.array_equal(values, np.rint(values)) else None
