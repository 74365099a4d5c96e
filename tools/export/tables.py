"""What the formats with a row for each step have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size, encode_png
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.spec.schema import ArraySchema

_FILE_BYTES = 100 * 2**20  # a file ends with the episode that takes it past this
_GROUP_BYTES = 32 * 2**20  # of raw frames in a row group
_GROUP_ROWS = 100  # with images; the Hub's viewer reads a whole group to show one row
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


@dataclass(frozen=True)
class TableLayout:
    """What every exported episode holds. Tracks are among the arrays."""

    episodes: int
    steps: int
    fps: float | None  # None if unknown or mixed
    cameras: dict[str, Size]
    arrays: dict[str, ArraySchema]
    state: list[str]  # the arrays that, side by side, are the robot's state


@dataclass(frozen=True)
class EpisodeRows:
    """An episode that fits the layout."""

    recording: Recording
    arrays: dict[str, np.ndarray]  # (T, ...), in the layout's types and with the tracks

    def joined(self, keys: Iterable[str]) -> np.ndarray:
        """float32 (T, D)"""
        parts = [self.arrays[key].reshape(len(self.recording), -1) for key in keys]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def exported_names(
    layout: TableLayout, rename: Callable[[str], str], taken: Iterable[str]
) -> dict[str, str]:
    """A format's name for each key. Those that the format has `taken` go under `source.`."""
    taken = set(taken)
    names = {}
    for key in [*layout.cameras, *layout.arrays]:
        names[key] = rename(key)
        while names[key] in taken:
            names[key] = f"source.{names[key]}"
    for name, uses in Counter(names.values()).items():
        if uses > 1:
            clashing = " and ".join(repr(key) for key in names if names[key] == name)
            raise InputError(
                f"{clashing} would both be called {name!r}. Leave one out with --without."
            )
    return names


def arrow_column(values: np.ndarray) -> pa.Array:
    """(T, ...) as nested lists of fixed length."""
    column = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


class ParquetFiles:
    """Streams episodes into numbered files. `metadata` goes into the schema of each."""

    def __init__(self, path_of: Callable[[int], Path], metadata: dict[str, str] | None = None):
        self._path_of, self._metadata = path_of, metadata
        self._number = -1
        self._writer: Any = None

    def add(
        self, arrays: dict[str, np.ndarray], images: dict[str, tuple[Size, Iterator[np.ndarray]]]
    ) -> int:
        """Write one episode, with its frames as PNG, and return the number of its file."""
        length = len(next(iter(arrays.values())))
        row_bytes = sum(3 * height * width for (height, width), _ in images.values())
        group = int(np.clip(_GROUP_BYTES // row_bytes, 1, _GROUP_ROWS)) if images else length
        for start in range(0, length, group):
            columns = {
                name: pa.array([(encode_png(one), None) for one in islice(frames, group)], _IMAGE)
                for name, (_, frames) in images.items()
            }
            columns |= {key: arrow_column(rows[start:][:group]) for key, rows in arrays.items()}
            self._write(pa.table(columns, metadata=self._metadata))
        for _, frames in images.values():
            next(frames, None)  # lets the stream end, and so check its length
        if self._path_of(self._number).stat().st_size > _FILE_BYTES:
            self.close()
        return self._number

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _write(self, table: pa.Table) -> None:
        if self._writer is None:
            self._number += 1
            path = self._path_of(self._number)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = pq.ParquetWriter(path, table.schema)
        self._writer.write_table(table)
