"""Diffusion Policy's replay buffer, in the Zarr v2 that its zarr-python reads."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc

from trackpolicy.datasets.sources.exported import Renaming
from trackpolicy.tools.export.tables import EpisodeRows, TableLayout, exported_names

_CHUNK_BYTES = 2 * 2**20


def rename(layout: TableLayout) -> Renaming:
    """Its loader takes only arrays that lie directly in `data/`."""

    def name(key: str) -> str:
        flat = key.replace("/", ".").replace("\\", ".")
        return f"_{flat}" if flat.startswith(".") else flat

    return Renaming(exported_names(layout, name, []))


def write(
    folder: Path, layout: TableLayout, renaming: Renaming, episodes: Iterable[EpisodeRows]
) -> None:
    root = zarr.create_group(folder, zarr_format=2)
    data, meta = root.create_group("data"), root.create_group("meta")
    kinds = {key: (array.dtype, array.shape) for key, array in layout.arrays.items()}
    kinds |= {key: ("uint8", (*size, 3)) for key, size in layout.cameras.items()}
    columns = {
        key: _Column(data, renaming.names[key], dtype, (layout.steps, *shape))
        for key, (dtype, shape) in kinds.items()
    }
    lengths = []
    for rows in episodes:
        for key, values in rows.arrays.items():
            columns[key].extend(values)
        for camera in layout.cameras:
            for frame in rows.recording.stream(camera):
                columns[camera].extend(frame[None])
        lengths.append(len(rows.recording))
    ends = meta.create_array("episode_ends", shape=len(lengths), dtype="int64", compressors=None)
    ends[:] = np.cumsum(lengths)


class _Column:
    """Fills an array from the top, a whole chunk at a time, so that none is written twice."""

    def __init__(self, group: zarr.Group, name: str, dtype: str, shape: tuple[int, ...]) -> None:
        kind: Any = np.dtypes.StringDType() if dtype == "str" else np.dtype(dtype)
        rows = min(shape[0], max(1, _CHUNK_BYTES // (kind.itemsize * math.prod(shape[1:]))))
        self._array = group.create_array(
            name,
            shape=shape,
            dtype=kind,
            chunks=(rows, *shape[1:]),
            compressors=Blosc("zstd", 1, Blosc.NOSHUFFLE),
            config={"write_empty_chunks": True},  # so that a missing chunk always means damage
        )
        self._chunk = np.empty((rows, *shape[1:]), kind)
        self._written = self._waiting = 0

    def extend(self, values: np.ndarray) -> None:
        while len(values):
            taken, values = np.split(values, [len(self._chunk) - self._waiting])
            self._chunk[self._waiting :][: len(taken)] = taken
            self._waiting += len(taken)
            end = self._written + self._waiting
            if self._waiting == len(self._chunk) or end == self._array.shape[0]:
                self._array[self._written : end] = self._chunk[: self._waiting]
                self._written, self._waiting = end, 0
