"""openpi's messages: msgpack, with NumPy's arrays and scalars as maps with binary keys."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgpack
import numpy as np

from trackpolicy.common.errors import InputError

RESET_DONE = "reset successful"  # RoboArena's reply

_LARGEST_BYTES = 2**28
_KINDS = "biufUS"  # numbers and text; an object array would be raw pointers


def pack(message: Any) -> bytes:
    return msgpack.packb(message, default=_as_map)


def unpack(data: bytes | str) -> dict[Any, Any]:
    try:
        message = msgpack.unpackb(data, object_hook=_from_map)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise InputError(f"The message is not openpi's msgpack ({error!r}).") from error
    if not isinstance(message, dict):
        raise InputError(f"The message must be a map, not {type(message).__name__}.")
    return message


def unpack_all(stream: BinaryIO) -> Iterator[Any]:
    """The whole messages in a file. Raises ValueError and the like if one is damaged."""
    return msgpack.Unpacker(stream, object_hook=_from_map, max_buffer_size=_LARGEST_BYTES)


def _as_map(value: Any) -> dict[bytes, Any]:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in _KINDS:
        raise InputError(f"Cannot send {value!r:.60}. Give NumPy arrays of numbers, or strings.")
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    layout = {b"dtype": value.dtype.str, b"shape": value.shape}
    return {b"__ndarray__": True, b"data": value.tobytes(), **layout}


def _from_map(entries: dict[Any, Any]) -> Any:
    if b"__ndarray__" not in entries and b"__npgeneric__" not in entries:
        return entries
    if (dtype := np.dtype(entries[b"dtype"])).kind not in _KINDS:
        raise ValueError(f"arrays of {dtype} are refused")
    if b"__npgeneric__" in entries:
        return dtype.type(entries[b"data"])
    return np.frombuffer(entries[b"data"], dtype).reshape(entries[b"shape"])
