"""Careful reading of somebody else's zarr hierarchy, v2 or v3, in a folder or a zip."""

import inspect
import itertools
import json
import os
import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.common.names import natural_key
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.guards import as_input_error, check_not_pointer
from trackpolicy.datasets.limits import check_array_size
from trackpolicy.datasets.sources.mirror import fetched, file_version
from trackpolicy.datasets.sources.search import walk_files

_BLOCK_BYTES = 8 * 2**20  # small chunks are decoded together, up to this size
_DAMAGE = (ValueError, AttributeError, OSError, zipfile.BadZipFile)
_METADATA = (".zarray", "zarr.json")


class ZarrTree:
    """The files of a hierarchy, by key. In a zip they lie below `prefix`."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self.path, self._prefix, self._is_zip = path, prefix, not path.is_dir()
        self._opened: tuple[int, zipfile.ZipFile] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    @property
    def _zip(self) -> zipfile.ZipFile:
        if self._opened is None or self._opened[0] != os.getpid():  # a fork shares the offset
            self._opened = os.getpid(), zipfile.ZipFile(fetched(self.path))
        return self._opened[1]

    def read(self, key: str, part: ByteRequest | None = None) -> bytes | None:
        try:
            file = (
                self._zip.open(self._prefix + key)
                if self._is_zip
                else fetched(self.path / key).open("rb")
            )
        except (KeyError, FileNotFoundError, NotADirectoryError):
            return None
        with file:
            if isinstance(part, SuffixByteRequest):
                file.seek(max(0, file.seek(0, os.SEEK_END) - part.suffix))
            elif isinstance(part, RangeByteRequest):
                file.seek(part.start)
                return file.read(part.end - part.start)
            elif part is not None:
                file.seek(part.offset)
            content = file.read()
        check_not_pointer(content, self.path / key)
        return content

    def version(self, key: str) -> tuple[int, int] | None:
        """Two numbers that change with the file, or None if it is absent."""
        try:
            if self._is_zip:
                entry = self._zip.getinfo(self._prefix + key)
                return entry.file_size, entry.CRC
            return file_version(self.path / key)
        except (KeyError, OSError):
            return None

    def metadata(self, key: str) -> dict[str, Any] | None:
        """The description of the array `key`, or None if that is no array."""
        for name in _METADATA:
            with as_input_error(_DAMAGE, f"{self.path / key / name} is damaged"):
                if (text := self.read(f"{key}/{name}")) is not None:
                    content = json.loads(text)
                    return content if content.get("node_type") != "group" else None
        return None

    def arrays(self, group: str) -> list[str]:
        """The keys of all arrays below `group`."""
        if self._is_zip:
            start = f"{self._prefix}{group}/"
            files = (
                name.rpartition("/") for name in self._zip.namelist() if name.startswith(start)
            )
            nodes = {
                node.removeprefix(self._prefix) for node, _, name in files if name in _METADATA
            }
        else:
            nodes = set()

            def is_array(folder: Path) -> bool:
                nodes.add(key := folder.relative_to(self.path).as_posix())
                return self.metadata(key) is not None

            if (self.path / group).is_dir():
                for stray in walk_files(self.path / group, [""], prune=is_array):
                    if stray.name[0].isdigit():
                        raise InputError(f"{stray.parent} has lost its metadata. Copy it again.")
        return sorted((key for key in nodes if self.metadata(key)), key=natural_key)


class _ArrayStore(MemoryStore):
    """Hands a tree's files to zarr, and notes the absent chunks that zarr would fill in."""

    def __init__(self, tree: ZarrTree) -> None:
        super().__init__(read_only=True)
        self.tree = tree
        self.absent: list[str] = []

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        content = self.tree.read(key, byte_range)
        if content is None:
            self.absent.append(key)
            return None
        return (prototype or default_buffer_prototype()).buffer.from_bytes(content)


class ChunkedArray:
    """An array read by rows. It keeps its last block, which the next episode usually shares."""

    def __init__(self, tree: ZarrTree, key: str) -> None:
        self.where = f"{tree.path}/{key}"
        self._tree, self._key, self._store = tree, key, _ArrayStore(tree)
        if (metadata := tree.metadata(key)) is None:
            raise InputError(f"{self.where} is missing. Copy the data set again.")
        _prepare_codecs(metadata, self.where)
        with as_input_error(Exception, f"{self.where} cannot be opened"):  # zarr raises many kinds
            self._array = zarr.Array.from_dict(StorePath(self._store, key), dict(metadata))
        self.shape, self.dtype = self._array.shape, self._array.dtype
        if not self.shape or 0 in self._array.chunks:
            raise InputError(f"{self.where} has no time axis. Move it to the group `meta`.")
        self._chunk_rows = self._array.chunks[0]
        check_array_size((self._chunk_rows, *self.shape[1:]), self.dtype.itemsize, self.where)
        check_array_size(self._array.chunks, self.dtype.itemsize, self.where)
        # zarr-python 2 writes every chunk. Version 3, which always records the separator, leaves
        # out those that hold only the fill value.
        self.may_omit_chunks = "dimension_separator" in metadata or "node_type" in metadata
        self._warnings = WarnOnce()
        self._last: tuple[int, np.ndarray] = 0, np.empty(0)

    def rows(self, start: int, stop: int) -> np.ndarray:
        check_array_size((stop - start, *self.shape[1:]), self.dtype.itemsize, self.where)
        return np.concatenate(
            [np.empty((0, *self.shape[1:]), self.dtype), *self.blocks(start, stop)]
        )

    def blocks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Rows `start` to `stop`, a few at a time."""
        if stop > self.shape[0]:
            raise InputError(
                f"{self.where} has {self.shape[0]} rows, but the episode ends at row {stop}. "
                "The recording was cut short; remove the episode from meta/episode_ends."
            )
        while start < stop:
            first, block = self._last
            if not first <= start < first + len(block):
                first, block = self._last = self._decode(start, stop)
            yield block[start - first : stop - first]
            start = first + len(block)

    def versions(self, start: int, stop: int) -> list[tuple[int, int] | None]:
        """The versions of the files that hold these rows."""
        sides = self._array.shards or self._array.chunks
        spans = [(start, min(stop, self.shape[0])), *((0, size) for size in self.shape[1:])]
        grid = [range(a // side, -(-b // side)) for (a, b), side in zip(spans, sides, strict=True)]
        encode = self._array.metadata.encode_chunk_key
        return [self._tree.version(f"{self._key}/{encode(at)}") for at in itertools.product(*grid)]

    def _decode(self, start: int, stop: int) -> tuple[int, np.ndarray]:
        """Whole chunks from the one with row `start`, and none that lies beyond `stop`."""
        rows = self._chunk_rows
        chunk_bytes = max(1, rows * int(np.prod(self.shape[1:])) * self.dtype.itemsize)
        first = start - start % rows
        end = first + rows * min(max(1, _BLOCK_BYTES // chunk_bytes), -((first - stop) // rows))
        self._store.absent.clear()
        # Each codec raises its own kind of error.
        with as_input_error(Exception, f"{self.where} is damaged in rows {first} to {end - 1}"):
            block = np.asarray(self._array[first:end])
        if self._store.absent:
            chunk = f"{self._tree.path}/{min(self._store.absent)}"
            if not self.may_omit_chunks or self._has_holes:
                raise InputError(f"The chunk {chunk} is missing. Copy the data set again.")
            self._warnings.note(
                "absent",
                f"The chunk {chunk} is absent and reads as {self._array.fill_value}. Zarr "
                "omits chunks that hold only that value; if this one did not, copy it again.",
            )
        return first, block

    @cached_property
    def _has_holes(self) -> bool:
        """Whether readings are blank in whole chunks and nowhere else, as after a loss."""
        if self.dtype.kind != "f" or len(self.shape) != 2 or self._chunk_rows == 1:
            return False
        check_array_size(self.shape, self.dtype.itemsize, self.where)
        try:
            values = np.asarray(self._array[:])
        except Exception:  # another chunk is damaged, so this is no sound copy
            return True
        blank = np.isclose(values, self._array.fill_value or 0, 0, 0, equal_nan=True).all(axis=1)
        changes = np.flatnonzero(np.diff(blank)) + 1
        return len(changes) > 0 and not (changes % self._chunk_rows).any()


def _codecs(node: Any) -> Iterator[dict[str, Any]]:
    """Every table in an array's description, since codecs can hold others."""
    if isinstance(node, dict):
        yield node
        node = [value for key, value in node.items() if key != "attributes"]
    if isinstance(node, list):
        for child in node:
            yield from _codecs(child)


def _prepare_codecs(metadata: dict[str, Any], where: str) -> None:
    for codec in _codecs(metadata):
        if "pickle" in f"{codec.get('id')} {codec.get('name')}".lower():
            raise InputError(
                f"{where} is pickled. Unpickling can run any code, so it is not read. Save it "
                "as numbers or strings, or leave it out with +reader.ignore=[NAME]."
            )
        if str(codec.get("id")).startswith("imagecodecs_"):
            _prepare_image_codec(codec)


def _prepare_image_codec(codec: dict[str, Any]) -> None:
    for kind in vars(import_extra("imagecodecs.numcodecs", "codecs")).values():
        if isinstance(kind, type) and getattr(kind, "codec_id", None) == codec["id"]:
            numcodecs.register_codec(kind)
            # Diffusion Policy has its own copy of these classes, with other encoder options.
            for option in codec.keys() - {"id", *inspect.signature(kind).parameters}:
                del codec[option]
