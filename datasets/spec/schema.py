"""The cameras and arrays that some episodes have in common."""

import math
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from trackpolicy.common.checks import count, folder_name, texts, typed
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.images import FrameTransform, Size
from trackpolicy.datasets.limits import MAX_ARRAY_BYTES, MAX_FRAME_PIXELS

_DTYPE = re.compile(r"str|bool|u?int(8|16|32|64)|float(16|32|64|128)")
_MAX_AXES = 16  # of one step


@dataclass(frozen=True)
class CameraSchema:
    size: Size
    codec: str  # how the store codes its frames
    source_size: Size
    transform: FrameTransform  # from the source's frames to these


@dataclass(frozen=True)
class ArraySchema:
    dtype: str  # a NumPy name, or "str"
    shape: tuple[int, ...]  # of one step
    columns: list[str] | None  # names along the last axis


@dataclass(frozen=True)
class Schema:
    cameras: dict[str, CameraSchema]
    arrays: dict[str, ArraySchema]
    timestamps: bool  # whether the source recorded them
    known_tracks: list[str]  # the sets that came with the source

    @cached_property
    def fingerprint(self) -> str:
        return stable_hash(asdict(self))

    @classmethod
    def from_json(cls, schema: dict[str, Any]) -> "Schema":
        """The inverse of `asdict`. Raises one of `checks.MALFORMED`."""
        return cls(
            {folder_name(name): _camera(one) for name, one in schema["cameras"].items()},
            {folder_name(key): _array(key, one) for key, one in schema["arrays"].items()},
            typed("timestamps", schema["timestamps"], bool),
            [folder_name(name) for name in texts("known_tracks", schema["known_tracks"])],
        )


def _camera(camera: dict[str, Any]) -> CameraSchema:
    transform = FrameTransform(**camera["transform"])
    size, source_size = _size(camera["size"]), _size(camera["source_size"])
    if size != (transform.size or source_size):
        raise ValueError(f"the frame size {size} does not follow from the source's")
    return CameraSchema(size, typed("codec", camera["codec"], str), source_size, transform)


def _size(sides: Any) -> Size:
    height, width = (count("a frame's side", side, 1) for side in sides)
    count("the number of pixels in a frame", height * width, most=MAX_FRAME_PIXELS)
    return height, width


def _array(key: str, array: dict[str, Any]) -> ArraySchema:
    if not _DTYPE.fullmatch(array["dtype"]):
        raise ValueError(f"{key} has the unknown type {array['dtype']!r}")
    count(f"the number of axes of {key}", len(array["shape"]), most=_MAX_AXES)
    shape = tuple(count(f"a side of {key}", side) for side in array["shape"])
    count(f"the width of {key}", math.prod(filter(None, shape)), most=MAX_ARRAY_BYTES)
    columns = array["columns"]
    return ArraySchema(
        array["dtype"], shape, None if columns is None else texts("columns", columns)
    )
