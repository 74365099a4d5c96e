"""Diffusion Policy's replay buffer: arrays in `data/`, cut into episodes by `meta/episode_ends`."""

import logging
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.names import natural_key
from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import MAX_STEPS, check_length
from trackpolicy.datasets.sources.actions import name_action
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, SourceEpisode
from trackpolicy.datasets.sources.file_source import FileSource, only_one
from trackpolicy.datasets.sources.layouts import bounds_from_ends
from trackpolicy.datasets.sources.mirror import peek
from trackpolicy.datasets.sources.pixels import PixelLayout, pixel_layout

if TYPE_CHECKING:
    from trackpolicy.datasets.sources.replay_buffer.zarr_tree import ChunkedArray

log = logging.getLogger(__name__)

_ENDS = "meta/episode_ends"


class ReplayBufferSource(FileSource):
    """A zarr folder or zip. Episode k has the id `episode_k`."""

    format = "replay_buffer"

    def __init__(self, path: Path, ignore: Sequence[str] = ()) -> None:
        from trackpolicy.datasets.sources.replay_buffer.zarr_tree import ChunkedArray, ZarrTree

        buffers = _candidates(path)
        super().__init__(only_one(buffers, path, "replay buffers"), ignore)
        prefixes = [] if not buffers else [""] if self.path.is_dir() else _zip_prefixes(self.path)
        if not prefixes:
            raise InputError(f"{self.path} is not a replay buffer: it has no {_ENDS}.")
        only_one([self.path / prefix for prefix in prefixes], self.path, "replay buffers")
        tree = ZarrTree(self.path, prefixes[0])
        self._bounds = _read_bounds(ChunkedArray(tree, _ENDS))
        names = [key.removeprefix("data/") for key in tree.arrays("data")]
        self._arrays = {
            name: ChunkedArray(tree, f"data/{name}") for name in names if not self._is_ignored(name)
        }
        if not self._arrays:
            raise InputError(f"{self.path} has no arrays in data/. Copy the data set again.")
        self._layouts: dict[str, PixelLayout | None] = {}
        rows = max(array.shape[0] for array in self._arrays.values())
        if rows > self._bounds[-1]:
            log.warning(
                f"{self.path} has {rows - self._bounds[-1]} rows after its last episode's end. "
                "They belong to no episode and are not read."
            )

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_candidates(path))

    def episodes(self) -> list[EpisodeRef]:
        refs = []
        for number in range(len(self._bounds) - 1):
            start, stop = self._bounds[number : number + 2]
            if stop - start > MAX_STEPS:  # `load` refuses it
                refs.append(EpisodeRef(f"episode_{number}", stable_hash(start, stop)))
                continue
            files = {name: array.versions(start, stop) for name, array in self._arrays.items()}
            refs.append(
                EpisodeRef(f"episode_{number}", stable_hash(start, stop, files), stop - start)
            )
        return refs

    def load(self, episode_id: str) -> SourceEpisode:
        match = re.fullmatch(r"episode_([0-9]+)", episode_id)
        if not match or int(match[1]) >= len(self._bounds) - 1:
            raise self._no_episode(episode_id)
        start, stop = self._bounds[int(match[1]) : int(match[1]) + 2]
        episode = SourceEpisode(check_length(stop - start, f"{self.path}/{_ENDS}"))
        if not episode.length:
            raise InputError(f"{self.path}/{_ENDS} gives {episode_id} no steps.")
        for name, array in self._arrays.items():
            if layout := self._layout(name):
                episode.cameras[name] = Camera(partial(_frames, array, layout, start, stop))
            else:
                episode.arrays[name] = _plain(array.rows(start, stop), array.where)
        return name_action(episode)

    def _layout(self, name: str) -> PixelLayout | None:
        if name not in self._layouts:
            array = self._arrays[name]
            layout = pixel_layout(array.shape, array.dtype, partial(_sample, array), array.where)
            if layout:
                array.may_omit_chunks = False  # a lost chunk is far likelier than black frames
            self._layouts[name] = layout
        return self._layouts[name]


def _frames(
    array: "ChunkedArray", layout: PixelLayout, start: int, stop: int
) -> Iterator[np.ndarray]:
    for block in array.blocks(start, stop):
        yield from layout.to_rgb(block, array.where)


def _sample(array: "ChunkedArray") -> np.ndarray:
    """The first of a few rows that is neither damaged nor black, whichever episode asks."""
    sample, damage = None, None
    may_omit, array.may_omit_chunks = array.may_omit_chunks, False
    for row in np.linspace(0, array.shape[0] - 1, 5, dtype=int).tolist():
        try:
            sample = array.rows(row, row + 1)
        except InputError as error:
            damage = error
            continue
        if sample.any():
            break
    array.may_omit_chunks = may_omit
    if sample is None:
        raise InputError(str(damage))
    return sample


def _plain(values: np.ndarray, where: str) -> np.ndarray:
    if values.dtype.kind in "biufU":
        return values
    if values.dtype.kind not in "OST" or not all(isinstance(x, str | bytes) for x in values.flat):
        raise InputError(
            f"{where} is not numbers or text. Leave it out with +reader.ignore=[NAME]."
        )
    return guards.text_array(values)


def _read_bounds(ends: "ChunkedArray") -> list[int]:
    """The first row of each episode, and the end of the last."""
    if len(ends.shape) != 1 or ends.dtype.kind not in "iuf" or ends.shape[0] > MAX_STEPS:
        raise InputError(f"{ends.where} is {ends.dtype} {ends.shape}, not a list of row numbers.")
    ends.may_omit_chunks = False
    return bounds_from_ends(ends.rows(0, ends.shape[0]), ends.where)


def _candidates(path: Path) -> list[Path]:
    """`path` if it is a buffer, or else the buffers directly inside it."""
    if not path.is_dir():
        return [path] if _is_buffer(path) or path.name.lower().endswith(".zarr.zip") else []
    if _is_buffer(path):
        return [path]
    children = (child for child in path.iterdir() if child.name.lower().endswith((".zarr", ".zip")))
    return sorted(filter(_is_buffer, children), key=natural_key)


def _is_buffer(path: Path) -> bool:
    if path.is_dir():
        return (path / _ENDS).is_dir()
    try:
        return path.suffix.lower() == ".zip" and bool(_zip_prefixes(path))
    except InputError:
        return path.name.lower().endswith(".zarr.zip")


def _zip_prefixes(path: Path) -> list[str]:
    """Where in a zip the buffers begin: at its root, or in a folder that was zipped whole."""
    try:
        with zipfile.ZipFile(peek(path) or guards.check_file(path)) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is cut short or is no zip file. Copy it again.") from error
    pattern = re.compile(rf"(|.*/){_ENDS}/(\.zarray|zarr\.json)")
    return sorted({match[1] for name in names if (match := pattern.fullmatch(name))})
