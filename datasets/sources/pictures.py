"""Folders of numbered pictures: each is an episode with one camera and no actions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets import guards
from trackpolicy.datasets.sources import image_files
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.sources.search import split_of, walk_files

_SUFFIXES = (".jpg", ".jpeg", ".png")
_NUMBERED = re.compile(r"(.*?)([0-9]+)([^0-9]*)")


class PictureSource(FileSource):
    """An id is the folder's relative path, and the camera is `video`, as for a video."""

    format = "pictures"

    def __init__(self, path: Path) -> None:
        super().__init__(path)  # there are no keys to `ignore`

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.is_dir() and any(
            _NUMBERED.fullmatch(f.stem) for f in walk_files(path, _SUFFIXES)
        )

    def episodes(self) -> list[EpisodeRef]:
        vars(self).pop("_folders", None)
        return [
            EpisodeRef(name, stable_hash(file_stamp(*files), [f.name for f in files]), len(files))
            for name, files in self._folders.items()
        ]

    def load(self, episode_id: str) -> SourceEpisode:
        if not (files := self._folders.get(episode_id)):
            raise self._no_episode(episode_id)
        names = [match for file in files if (match := _NUMBERED.fullmatch(file.stem))]
        if len(series := {f"{name[1]}N{name[3]}" for name in names}) > 1:
            raise InputError(
                f"{files[0].parent} holds several series of pictures, such as "
                f"{' and '.join(sorted(series)[:2])}. Give each a folder of its own."
            )
        if len(gaps := np.unique(np.diff([int(name[2]) for name in names]))) > 1:
            self._warnings.warn(
                f"The numbers in {files[0].parent} rise by {gaps[0]} to {gaps[-1]}. Each picture "
                "is one step."
            )
        camera = Camera(partial(_frames, files))
        return SourceEpisode(len(files), {"video": camera}, split=split_of(episode_id.split("/")))

    @cached_property
    def _folders(self) -> dict[str, list[Path]]:
        folders = defaultdict(list)
        for file in walk_files(self.path, _SUFFIXES):
            if _NUMBERED.fullmatch(file.stem):
                folders[file.parent.relative_to(self.path).as_posix()].append(file)
        return dict(folders)


def _frames(files: list[Path]) -> Iterator[np.ndarray | bytes]:
    for file in files:
        if image_files.is_measurement(content := guards.check_file(fetched(file)).read_bytes()):
            raise InputError(f"{file} has 16 bits, as a depth map has. Exclude its folder.")
        yield from image_files.frames([content], str(file))
