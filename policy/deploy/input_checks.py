"""Checked copies of what a caller gives a policy. A side of a shape that is a word may be any."""

from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import same_aspect
from trackpolicy.datasets.spec.fields import INSTRUCTION
from trackpolicy.datasets.spec.schema import CameraSchema


def checked_frames(
    key: str, values: Any, axes: tuple[Any, ...], camera: CameraSchema
) -> np.ndarray:
    """A camera that ingest resized may have had frames of several sizes."""
    transform, (height, width) = camera.transform, camera.source_size
    frames = _shaped(
        key, values, (*axes, *(("height", "width") if transform.size else (height, width)), 3)
    )
    rows, columns = frames.shape[-3:-1]
    ratios = (transform.aspect_ratio(size) for size in ((max(rows, 1), columns), (height, width)))
    if not (rows and columns and same_aspect(*ratios)):
        raise InputError(
            f"{key!r} is {columns}x{rows}, but the demonstrations were {width}x{height}, so it "
            "would be stretched. Set the camera to their aspect ratio."
        )
    if frames.dtype != np.uint8:
        raise InputError(f"{key!r} is {frames.dtype}. Give frames as uint8 in 0..255.")
    return frames


def checked_text(values: Any, axes: tuple[Any, ...]) -> np.ndarray:
    strings = _shaped(INSTRUCTION, values, axes if np.ndim(values) > 1 else axes[:1])
    if not all(isinstance(each, str) for each in strings.flat):
        raise InputError(f"{INSTRUCTION!r} is {strings.dtype}. Give a string for each episode.")
    return strings.astype(str)


def checked_array(
    key: str, values: Any, shape: tuple[Any, ...], may_hide: bool = False
) -> np.ndarray:
    """Points that `may_hide` are NaN where they are hidden."""
    array = _shaped(key, values, shape)
    if array.dtype.kind not in "biuf" or not (may_hide or np.isfinite(array).all()):
        raise InputError(f"{key!r} holds NaN, infinity or something other than numbers.")
    return array.astype(np.float32)


def _shaped(key: str, values: Any, shape: tuple[Any, ...]) -> np.ndarray:
    array = np.array(values, order="C")
    sides = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(not isinstance(a, str) and a != b for a, b in sides):
        raise InputError(f"{key!r} has shape {array.shape}, not ({', '.join(map(str, shape))}).")
    return array
