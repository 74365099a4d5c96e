"""Reading `.npz` files a few rows at a time, with every size checked and nothing unpickled."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import check_array_size
from trackpolicy.datasets.sources.mirror import peek

# Headers are Python literals, and zipfile raises RuntimeError for an encrypted member.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, SyntaxError, TokenError, TypeError),
)


@dataclass(frozen=True)
class Member:
    """An array in an archive, known by its header."""

    path: Path
    entry: str  # such as "actions.npy"
    shape: tuple[int, ...]
    dtype: np.dtype
    column_major: bool
    start: int  # of the values, in bytes

    def read(self) -> np.ndarray:
        check_array_size(self.shape, self.dtype.itemsize, f"{self.entry} in {self.path}")
        with _opened(self.path) as archive, archive.open(self.entry) as file:
            values = np.frombuffer(file.read()[self.start :], self.dtype)
            return values.reshape(self.shape, order="F" if self.column_major else "C")

    def rows(self) -> Iterator[np.ndarray]:
        """Each entry along the first axis. Damage may show only with the last."""
        if self.column_major:
            yield from self.read()
            return
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        with _opened(self.path) as archive, archive.open(self.entry) as file:
            file.read(self.start)  # seeking would turn the checksum off
            for _ in range(self.shape[0]):
                yield np.frombuffer(file.read(size), self.dtype).reshape(self.shape[1:])


def members(path: Path) -> dict[str, Member]:
    """The arrays by name. Those of Python objects are listed, but must not be read."""
    with _opened(path) as archive:
        _check_directory(path, archive)
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        return {one.filename.removesuffix(".npy"): _member(path, archive, one) for one in entries}


def _check_directory(path: Path, archive: zipfile.ZipFile) -> None:
    """It has no checksum, so damage there could hide an array."""
    with peek(path) or path.open("rb") as file:
        file.seek(-12 - len(archive.comment), os.SEEK_END)
        declared = int.from_bytes(file.read(2), "little")
    if declared not in (len(archive.infolist()), 0xFFFF):
        raise ValueError("its list of contents is incomplete")
    for entry in archive.infolist():
        if not entry.filename.endswith(".npy"):
            archive.open(entry).close()  # compares the name with its second copy


def _member(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Member:
    with archive.open(entry) as file:
        first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(file)
        start = file.tell()
    declared = math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and (min(shape, default=0) < 0 or start + declared != entry.file_size):
        raise ValueError(f"{entry.filename} declares {shape} but has {entry.file_size:,} bytes")
    return Member(path, entry.filename, shape, dtype, column_major, start)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    problem, fix = f"{path} is damaged or cut short", "Copy or write it again."
    file = peek(path) or guards.check_file(path)
    with guards.as_input_error(_DAMAGE, problem, fix), zipfile.ZipFile(file) as archive:
        yield archive
