"""An episode's rows in a parquet file, which it may share with many others."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.guards import as_input_error, check_file
from trackpolicy.datasets.limits import check_array_size, check_length
from trackpolicy.datasets.sources.mirror import peek

_IMAGES_AT_ONCE = 16


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds = (pa.ArrowException, OSError, UnicodeDecodeError)
    options = {"buffer_size": 2**20, "pre_buffer": False, "page_checksum_verification": True}
    with (
        as_input_error(kinds, f"{path} is truncated or damaged", "Copy or download it again."),
        pq.ParquetFile(peek(path) or check_file(path), **options) as file,
    ):
        yield file


def read_records(path: Path) -> list[dict[str, Any]]:
    """The rows of a metadata table, without its bulky statistics."""
    with _parquet(path) as file:
        check_length(file.metadata.num_rows, path)
        names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        return file.read(names, use_threads=False).to_pylist()


def episode_column(path: Path) -> np.ndarray:
    """The episode (rows,) that each row of a shared file belongs to."""
    with _parquet(path) as file:
        check_array_size([file.metadata.num_rows], 8, path)
        if "episode_index" not in file.schema_arrow.names:
            raise InputError(f"{path} has no column episode_index to tell its episodes apart.")
        column = file.read(["episode_index"], use_threads=False)["episode_index"]
    indices = to_array(column, f"episode_index in {path}")
    if indices is None or indices.dtype.kind not in "iuf" or indices.size != len(column):
        raise InputError(f"episode_index in {path} is not one number a row. Repair the file.")
    return indices.ravel().astype(np.int64)


class DataFile:
    """Reads only the row groups that an episode touches, and keeps the last for its neighbours."""

    def __init__(self, path: Path, shared: bool) -> None:
        self.path = path
        with _parquet(path) as file:
            self.types = {column.name: column.type for column in file.schema_arrow}
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self._episodes = episode_column(path) if shared else None
        self._kept: tuple[Any, Any] = (None, None)

    def rows_of(self, episode: int) -> np.ndarray:
        if self._episodes is None:
            return np.arange(check_length(self._starts[-1], self.path))
        return np.flatnonzero(self._episodes == episode)

    def holds_files(self, name: str) -> bool:
        """Whether a column has Hugging Face's struct of `bytes` and `path`."""
        import pyarrow as pa

        kind = self.types[name]
        return pa.types.is_struct(kind) and {part.name for part in kind} == {"bytes", "path"}

    def read(self, names: list[str], rows: np.ndarray) -> dict[str, Any]:
        """Arrow columns by name. The fields of a struct become columns `name.field`."""
        groups = self._groups(rows)
        if self._kept[0] != (groups, names):
            with _parquet(self.path) as file:
                self._kept = (groups, names), file.read_row_groups(groups, names, use_threads=False)
        table = self._kept[1].take(rows - self._starts[groups[0]])
        while (flat := table.flatten()).column_names != table.column_names:
            table = flat
        return dict(zip(table.column_names, table.columns, strict=True))

    def stream(self, name: str, rows: np.ndarray) -> Iterator[Any]:
        """The cells of one column as Python values, a few in memory at a time."""
        groups = self._groups(rows)
        start = self._starts[groups[0]]
        with _parquet(self.path) as file:
            for batch in file.iter_batches(_IMAGES_AT_ONCE, groups, [name], use_threads=False):
                first, last = np.searchsorted(rows, [start, start + len(batch)])
                yield from (batch[name][int(row - start)].as_py() for row in rows[first:last])
                if last == len(rows):
                    return
                start += len(batch)

    def _groups(self, rows: np.ndarray) -> list[int]:
        first, last = np.searchsorted(self._starts, rows[[0, -1]], "right") - 1
        return list(range(first, last + 1))


def to_array(column: Any, where: str) -> np.ndarray | None:
    """An Arrow column as (T, ...) numbers or text, or None if it holds neither."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values, shape = column.combine_chunks(), [len(column)]
    while True:
        kind = values.type
        if values.null_count == len(values):
            return None
        if isinstance(kind, pa.BaseExtensionType):
            values = values.storage
        elif pa.types.is_dictionary(kind):
            values = values.dictionary_decode()
        elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            if pa.types.is_struct(kind.value_type):
                return None
            lengths = pc.list_value_length(values).fill_null(0).to_numpy()
            if lengths.min() != lengths.max():
                raise _irregular(where, f"from {lengths.min()} to {lengths.max()} values a step")
            values = values.flatten()
            shape.append(int(lengths[0]))
        else:
            break
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return np.array(values.fill_null("").to_pylist(), str).reshape(shape)
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return None
    if values.null_count and not pa.types.is_floating(kind):  # a missing float becomes NaN
        raise _irregular(where, f"{values.null_count} missing values")
    return values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)


def _irregular(where: str, flaw: str) -> InputError:
    return InputError(
        f"{where} has {flaw}. Repair it, or leave it out with the reader's option `ignore`."
    )
