"""Zarr v3 groups and arrays, laid out so that a plain `pread` reaches any row.

Every array is one file of uncompressed rows. A large one is declared as a shard of small chunks,
so that stock zarr-python also reads a few rows without loading the rest.
"""

import errno
import json
import math
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import VLenUTF8

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import write_json

CHUNK_BYTES = 64 * 1024
RAW = {"name": "bytes", "configuration": {"endian": "little"}}
_TOO_SHORT = "the file is shorter than declared"
_MAX_OPEN_FILES = min(512, max(16, os.sysconf("SC_OPEN_MAX") // 3))


def damaged(path: Path, cause: object) -> InputError:
    remedy = "prepare a new store"
    if "parts" in path.parts:
        remedy = "delete the folder that holds it under parts/ and run the preparation again"
    return InputError(
        f"The store is damaged at {path}: {cause}. Restore that from a copy, or {remedy}."
    )


def write_group(path: Path, attributes: dict[str, Any] | None = None) -> None:
    """For a group within a draft, which is flushed as a whole."""
    path.mkdir(parents=True, exist_ok=True)
    (path / "zarr.json").write_text(json.dumps(_group(attributes)))


def publish_group(path: Path, attributes: dict[str, Any] | None = None) -> None:
    """Create a group that others may be reading, or replace its attributes, atomically."""
    write_json(path / "zarr.json", _group(attributes), indent=None)


def _group(attributes: dict[str, Any] | None) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}


def data_file(path: Path, dimensions: int) -> Path:
    """The only chunk of the array at `path`."""
    return path / ("c" + ".0" * dimensions)


def declare_array(
    path: Path, dtype: str, shape: tuple[int, ...], codec: dict[str, Any], rows: int | None = None
) -> None:
    """Describe an array whose only chunk has `rows` rows (by default, as many as the array)."""
    chunk = [max(side, 1) for side in (rows or shape[0], *shape[1:])]
    fill = {"bool": False, "string": ""}.get(dtype, 0)
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "fill_value": fill,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [codec],
    }
    (path / "zarr.json").write_text(json.dumps(metadata))


def sharding(chunk: tuple[int, ...], codecs: list[dict[str, Any]]) -> dict[str, Any]:
    """The codec for a file of chunks followed by their `shard_index`."""
    configuration = {"chunk_shape": chunk, "codecs": codecs, "index_codecs": [RAW]}
    return {"name": "sharding_indexed", "configuration": configuration | {"index_location": "end"}}


def shard_index(offsets: np.ndarray) -> bytes:
    """Offset and size of each chunk, from the K + 1 byte offsets around K chunks."""
    return np.column_stack([offsets[:-1], np.diff(offsets)]).astype("<u8").tobytes()


def append_rows(path: Path, rows: np.ndarray) -> None:
    """Add numeric rows to an array that `finish_array` has yet to close."""
    path.mkdir(parents=True, exist_ok=True)
    with data_file(path, rows.ndim).open("ab") as file:
        file.write(rows.astype(rows.dtype.newbyteorder("<"), copy=False).tobytes())


def finish_array(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """Make a Zarr array of the rows in the data file."""
    row_bytes = dtype.itemsize * math.prod(shape[1:])
    if shape[0] * row_bytes <= CHUNK_BYTES:
        declare_array(path, dtype.name, shape, RAW)
        return
    chunks = math.ceil(shape[0] / max(1, CHUNK_BYTES // row_bytes))
    chunk_rows = math.ceil(shape[0] / chunks)  # even, so that the last needs next to no padding
    with data_file(path, len(shape)).open("ab") as file:
        file.write(bytes((chunks * chunk_rows - shape[0]) * row_bytes))
        file.write(shard_index(np.arange(chunks + 1) * chunk_rows * row_bytes))
    codec = sharding((chunk_rows, *shape[1:]), [RAW])
    declare_array(path, dtype.name, shape, codec, rows=chunks * chunk_rows)


def write_array(path: Path, values: np.ndarray) -> None:
    """Write a whole array of numbers or text."""
    if values.dtype.kind != "U":
        append_rows(path, values)
        finish_array(path, values.dtype, values.shape)
        return
    path.mkdir(parents=True)
    data_file(path, values.ndim).write_bytes(VLenUTF8().encode(values.astype(object).ravel()))
    declare_array(path, "string", values.shape, {"name": "vlen-utf8", "configuration": {}})


class ArrayFile:
    """Reads an array's data file. Safe across threads, forks and pickling."""

    def __init__(self, path: Path, dtype: str, row_shape: tuple[int, ...] = ()) -> None:
        self.path = data_file(path, 1 + len(row_shape))
        self.dtype = np.dtype(dtype)
        self.row_shape = row_shape
        self.row_bytes = self.dtype.itemsize * math.prod(row_shape)

    def rows(self, start: int, stop: int) -> np.ndarray:
        if self.dtype.kind == "U":
            return self._text(start, stop)
        file = _open(self)
        if stop * self.row_bytes > file.size:  # before memory is taken for what is not there
            raise damaged(self.path, _TOO_SHORT)
        out = np.empty((stop - start, *self.row_shape), self.dtype)
        if out.size and os.preadv(file.number, [out.data], start * self.row_bytes) != out.nbytes:
            raise damaged(self.path, _TOO_SHORT)
        return out

    def bytes_at(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, which counts from the end if negative."""
        file = _open(self)
        offset = offset + file.size if offset < 0 else offset
        if offset < 0 or size < 0 or offset + size > file.size:
            raise damaged(self.path, _TOO_SHORT)
        return os.pread(file.number, size, offset)

    @property
    def size(self) -> int:
        """Of the file, in bytes."""
        return _open(self).size

    def _text(self, start: int, stop: int) -> np.ndarray:
        content = self.bytes_at(0, self.size)
        # The codec allocates as many items as the first four bytes say, and each takes four more.
        items, width = int.from_bytes(content[:4], "little"), math.prod(self.row_shape)
        if not stop * width <= items < len(content) // 4:
            raise damaged(self.path, _TOO_SHORT)
        try:
            values = VLenUTF8().decode(content)[start * width : stop * width]
        except (ValueError, SystemError) as error:  # the latter for a negative length
            raise damaged(self.path, "its text cannot be decoded") from error
        return values.reshape(stop - start, *self.row_shape).astype(str)


class _OpenFile:
    """Closes once neither the cache nor a reader holds it."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.size = os.fstat(number).st_size

    def __del__(self, close: Any = os.close) -> None:  # bound early: `os` is gone at exit
        close(self.number)


@lru_cache(maxsize=_MAX_OPEN_FILES)
def _open(array: ArrayFile) -> _OpenFile:
    try:
        return _OpenFile(os.open(array.path, os.O_RDONLY))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise damaged(array.path, "the file is missing") from error
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        _open.cache_clear()  # the rest of the program has taken the descriptors that were spare
        return _OpenFile(os.open(array.path, os.O_RDONLY))
