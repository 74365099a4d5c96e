"""Which arrays hold pictures, and how those become uint8 RGB."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.limits import check_frame_size

_SMALLEST_SIDE = 8  # unless uint8: below this it is a stack of matrices or points
_GEOMETRY = re.compile(r"depth|points?(_|$|cloud|map)|pcd|xyz|normals|flow", re.IGNORECASE)
_PICTURE = re.compile(r"image|img|rgb|cam|colou?r|pixels", re.IGNORECASE)


@dataclass(frozen=True)
class PixelLayout:
    channels_first: bool
    scale: int | None = None  # what floats are multiplied by before rounding; None if all are whole

    def to_rgb(self, frames: np.ndarray, where: object) -> np.ndarray:
        """Stored frames (T, ...) as uint8 (T, H, W, 3). Alpha is dropped."""
        frames = (np.moveaxis(frames, 1, -1) if self.channels_first else frames)[..., :3]
        if frames.dtype == np.uint8:
            return np.ascontiguousarray(frames)
        whole = np.rint(frames * np.float32(self.scale)) if self.scale else frames
        with np.errstate(invalid="ignore"):
            pixels = whole.astype(np.uint8, order="C")
        if not np.array_equal(pixels, whole):
            usual = f"run from 0 to {255 // self.scale}" if self.scale else "are whole, 0 to 255"
            raise InputError(
                f"{where} has pixels from {frames.min()} to {frames.max()}, but those of its "
                f"other frames {usual}. Repair the data."
            )
        return pixels


def pixel_layout(
    shape: Sequence[int], dtype: np.dtype, sample: Callable[[], np.ndarray], where: object
) -> PixelLayout | None:
    """How an array (T, ...) holds colour pictures, or None if it holds something else.

    `sample` reads a few rows. Their values, and the name that `where` ends in, tell pictures in
    other types than uint8 from the likes of point maps.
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
        return PixelLayout(first)
    name = str(where).rpartition("/")[2]
    if _GEOMETRY.search(name):
        return None
    values = sample()
    if not values.size or not (values.min() >= 0 and values.max() <= 255):
        return None
    if dtype.kind == "f" and 0 < values.max() <= 1:
        return PixelLayout(first, 255)
    if np.array_equal(values, np.rint(values)):
        return PixelLayout(first)
    return PixelLayout(first, 1) if _PICTURE.search(name) else None
