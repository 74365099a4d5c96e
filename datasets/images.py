"""Resizing, flipping and decoding of uint8 RGB frames. Sizes are (height, width)."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import simplejpeg

from trackpolicy.common.errors import InputError

Size = tuple[int, int]

_FITS = ("stretch", "cover")
_FLIP_CODES = {"none": None, "vertical": 0, "horizontal": 1, "both": -1}


def size_of(frame: np.ndarray) -> Size:
    return frame.shape[0], frame.shape[1]


def shrunk(size: Size, pixels: int) -> Size:
    """`size` with its aspect kept, made smaller if it has more than `pixels`."""
    scale = min(1.0, math.sqrt(pixels / math.prod(size)))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(frame: np.ndarray, size: Size) -> np.ndarray:
    """Stretch `frame` (H, W, 3) to `size`, averaging over areas so that shrinking is smooth."""
    height, width = size
    if frame.shape[:2] == (height, width):
        return frame
    shrinks = height < frame.shape[0] or width < frame.shape[1]
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(frame, (width, height), interpolation=interpolation)


def resize_points(xy: np.ndarray, old: Size, new: Size) -> np.ndarray:
    """Where the points `xy` (..., 2) land when a frame is stretched from `old` to `new`."""
    scale = np.array([new[1] / old[1], new[0] / old[0]], np.float32)
    return (xy + 0.5) * scale - 0.5


def decode_jpeg(jpeg: bytes, out: np.ndarray | None = None) -> np.ndarray:
    """Decode to RGB (H, W, 3), into `out` if given. Damaged data raises ValueError."""
    return simplejpeg.decode_jpeg(jpeg, "RGB", buffer=out, strict=True)


def encode_png(frame: np.ndarray) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))[1].tobytes()


@dataclass(frozen=True)
class FrameTransform:
    """What turns a source's frame into a stored one. A policy repeats it on live frames."""

    size: Size | None = None
    fit: str = "stretch"  # "cover" keeps the aspect ratio and crops the centre
    flip: str = "none"  # or "vertical", "horizontal", "both"
    swap_channels: bool = False

    def __post_init__(self) -> None:
        if self.fit not in _FITS:
            raise InputError(f"fit={self.fit!r} is unknown. Use one of: {', '.join(_FITS)}.")
        if self.flip not in _FLIP_CODES:
            raise InputError(f"flip={self.flip!r} is unknown. Use: {', '.join(_FLIP_CODES)}.")
        if self.size is not None:
            object.__setattr__(self, "size", as_size(self.size))

    def changes(self, source: Size) -> bool:
        """Whether frames of size `source` come out any different."""
        return self.size not in (None, source) or self.flip != "none" or self.swap_channels

    def aspect_ratio(self, source: Size) -> float:
        """Width over height of the part of the scene that is kept, however it is stretched."""
        height, width = self.size if self.size and self.fit == "cover" else source
        return width / height

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Transform one frame (H, W, 3)."""
        if (code := _FLIP_CODES[self.flip]) is not None:
            frame = cv2.flip(frame, code)
        if self.size is not None:
            scaled, (top, left) = self._layout(size_of(frame))
            frame = resize(frame, scaled)[top : top + self.size[0], left : left + self.size[1]]
        return np.ascontiguousarray(frame[..., ::-1] if self.swap_channels else frame)

    def points(self, xy: np.ndarray, source: Size) -> np.ndarray:
        """Move the points `xy` (..., 2) of a frame of size `source` along with its pixels."""
        xy = xy.astype(np.float32)
        if self.flip in ("horizontal", "both"):
            xy[..., 0] = source[1] - 1 - xy[..., 0]
        if self.flip in ("vertical", "both"):
            xy[..., 1] = source[0] - 1 - xy[..., 1]
        if self.size in (None, source):
            return xy
        scaled, (top, left) = self._layout(source)
        return resize_points(xy, source, scaled) - np.array([left, top], np.float32)

    def _layout(self, source: Size) -> tuple[Size, tuple[int, int]]:
        """The size to scale to, and the top left corner of the crop that follows."""
        height, width = self.size or source
        if self.fit == "stretch":
            return (height, width), (0, 0)
        rows = max(height, math.ceil(source[0] * width / source[1]))
        columns = max(width, math.ceil(source[1] * height / source[0]))
        return (rows, columns), ((rows - height) // 2, (columns - width) // 2)


def same_aspect(first: float, second: float) -> bool:
    """Whether two aspect ratios differ by no more than rounding to whole pixels explains."""
    return math.isclose(first, second, rel_tol=0.03)


def as_size(value: Any) -> Size:
    """Read a size from a config: [height, width], or one number for a square."""
    sides = [value, value] if isinstance(value, int) else value
    try:
        height, width = sides
    except (TypeError, ValueError):
        height = width = 0
    if not all(isinstance(side, int) and side > 0 for side in (height, width)):
        raise InputError(f"{value!r} is not a frame size. Give [height, width] in pixels.")
    return height, width
