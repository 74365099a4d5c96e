"""Opening and walking an HDF5 file without trusting it."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import natural_key
from trackpolicy.datasets.guards import as_input_error, as_text, check_file, path_within
from trackpolicy.datasets.limits import check_array_size
from trackpolicy.datasets.sources.mirror import fetched, peek

_DAMAGE = (OSError, KeyError, RuntimeError, ValueError, TypeError)
_MAX_ENTRIES = 20_000  # of one episode; links can make a small file's tree endless
_SMALL_TEXT, _SMALL_ARRAY = 2000, 128  # the most characters and values kept as metadata


@contextlib.contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """Open `path`. Whatever HDF5 objects to, now or in the block, becomes an InputError."""
    content = peek(path) or check_file(path)
    with as_input_error(_DAMAGE, f"{path} is damaged or is no HDF5 file"):
        try:
            file = h5py.File(content, "r")
        except BlockingIOError:
            raise InputError(
                f"{path} is still being written. Run again once it is closed."
            ) from None
        with file:
            yield file


def linked_files(path: Path, root: Path) -> list[Path]:
    """The files that external links lead to from `path`. None of them may lie outside `root`."""
    files = [path]
    for current in files:  # which grows meanwhile
        with open_file(current) as file:
            names = _external_targets(file)
        for name in names:
            if (target := path_within(root, name, current.parent)) not in files:
                files.append(fetched(target))  # HDF5 follows links only between files on disk
                fetched(current)
    return files[1:]


def _external_targets(file: h5py.File) -> list[str]:
    links, names = file.id.links, []

    def note(name: bytes, info: Any) -> None:
        if info.type == h5py.h5l.TYPE_EXTERNAL:
            names.append(name)

    links.visit(note, info=True)
    return [as_text(links.get_val(name)[0]) for name in names]


def datasets(group: h5py.Group, ignored: Callable[[str], bool]) -> dict[str, h5py.Dataset]:
    """Every dataset below `group`, by its path from there, in natural order."""
    found: dict[str, h5py.Dataset] = {}
    entries = 0

    def visit(node: h5py.Group, prefix: str, above: tuple[Any, ...]) -> None:
        nonlocal entries
        for name in sorted(node, key=natural_key):
            if ignored(key := prefix + as_text(name)):
                continue
            if (entries := entries + 1) > _MAX_ENTRIES:
                raise InputError(
                    f"{where(group)} has over {_MAX_ENTRIES:,} entries, too many for one episode. "
                    "Name the episodes' groups with +reader.groups=PATTERN."
                )
            child = node[name]
            if isinstance(child, h5py.Dataset):
                found[key] = _checked(child, key)
            elif isinstance(child, h5py.Group) and child.id not in above:
                visit(child, f"{key}/", (*above, child.id))

    visit(group, "", (group.id, group.file["/"].id))
    return found


def _checked(dataset: h5py.Dataset, key: str) -> h5py.Dataset:
    plan = dataset.id.get_create_plist()
    # HDF5 looks for such files in several places, and fills in zeros for those it misses.
    if plan.get_external_count() or (
        dataset.is_virtual and any(part.file_name != "." for part in dataset.virtual_sources())
    ):
        raise InputError(
            f"{where(dataset)} keeps its values in other files, which are not read. Copy them in "
            f"(h5repack -l CONTI), or leave it out with +reader.ignore=[{key}]."
        )
    for position in range(plan.get_nfilters()):
        code, _, _, name = plan.get_filter(position)
        if not h5py.h5z.filter_avail(code):
            with contextlib.suppress(ImportError):
                import hdf5plugin  # noqa: F401 (importing it registers its filters)
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{where(dataset)} is compressed with {as_text(name) or f'filter {code}'}, which "
                "needs a plug-in. Run `pip install '.[codecs]'` in the checkout."
            )
    return dataset


def where(node: h5py.HLObject) -> str:
    return f"{node.file.filename}:{node.name}"


def read(dataset: h5py.Dataset, rows: range) -> np.ndarray:
    check_array_size((len(rows), *dataset.shape[1:]), dataset.dtype.itemsize, where(dataset))
    if dataset.chunks:
        check_array_size(dataset.chunks, dataset.dtype.itemsize, where(dataset))
    problem = f"{where(dataset)} is damaged in rows {rows.start} to {rows.stop - 1}"
    with as_input_error(OSError, problem, "Copy the file again."):
        return dataset[rows.start : rows.stop]


def first_unwritten_row(dataset: h5py.Dataset, rows: range) -> int | None:
    """The first of `rows` that has no place in the file, and that HDF5 would read as zeros."""
    if dataset.is_virtual or not dataset.size:
        return None
    if dataset.chunks is None:
        return None if dataset.id.get_storage_size() else rows.start
    grid = [
        math.ceil(size / side) for size, side in zip(dataset.shape, dataset.chunks, strict=True)
    ]
    if dataset.id.get_num_chunks() >= math.prod(grid):
        return None
    step = dataset.chunks[0]
    written: Counter[int] = Counter()
    dataset.id.chunk_iter(lambda chunk: written.update(chunk.chunk_offset[:1]))
    for row in range(rows.start - rows.start % step, rows.stop, step):
        if written[row] < math.prod(grid[1:]):
            return max(row, rows.start)
    return None


def attributes(node: h5py.HLObject) -> dict[str, Any]:
    """The attributes that are JSON values, or nearly."""
    values = {}
    for name in node.attrs:
        with contextlib.suppress(OSError, TypeError):  # a type that NumPy lacks
            if (value := plain(node.attrs[name])) is not None:
                values[as_text(name)] = value
    return values


def plain(value: Any) -> Any:
    """`value` as JSON: text, a number or a short list. Anything else is None."""
    if isinstance(value, np.ndarray | np.generic):
        if value.size > _SMALL_ARRAY or value.dtype.kind not in "biufSUO":
            return None
        value = value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, str | bytes):
        return as_text(value)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def is_small(value: Any) -> bool:
    return len(str(value)) <= _SMALL_TEXT


def constant(dataset: h5py.Dataset) -> Any:
    """The value of a small dataset as JSON, or None."""
    if dataset.shape is None or dataset.size > _SMALL_ARRAY or dataset.nbytes > 2**20:
        return None
    return plain(dataset[()])
