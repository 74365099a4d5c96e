"""HDF5 files with a time axis: robomimic, LIBERO, ALOHA, mbodied, raw DROID and their like."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import h5py

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.names import as_patterns, suggest
from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import check_length
from trackpolicy.datasets.sources.base import EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.hdf5 import dialects
from trackpolicy.datasets.sources.hdf5.episode import EpisodeReader
from trackpolicy.datasets.sources.hdf5.file import linked_files, open_file
from trackpolicy.datasets.sources.hdf5.layout import Span, find_spans, read_masks
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.sources.search import SPLITS, split_of


class HDF5Source(FileSource):
    """One file, or all those below a folder.

    An episode's id is its file's path below the folder, followed by its group if it has one:
    `train/episode_3.hdf5`, or `lift.hdf5/data/demo_3`.

    `groups` is a pattern for the groups that are episodes, such as `sessions/*`, where they are not
    found unaided. `swap_jpeg_channels` says whether red and blue were exchanged when the frames
    were encoded; by default they were only in ALOHA's files.
    """

    format = "hdf5"
    suffixes = (".h5", ".hdf5", ".he5")

    def __init__(
        self,
        path: Path,
        ignore: Sequence[str] = (),
        groups: str | Sequence[str] = (),
        swap_jpeg_channels: bool | None = None,
    ) -> None:
        if not isinstance(swap_jpeg_channels, bool | None):
            raise InputError(
                f"reader.swap_jpeg_channels is {swap_jpeg_channels!r}. Give true or false."
            )
        self._groups, self._swap = as_patterns(groups), swap_jpeg_channels
        super().__init__(path, ignore, groups=self._groups, swap_jpeg_channels=self._swap)
        self._video_cameras: set[str] | None = None
        self._last: tuple[tuple[Path, str], dict[str, Span], list[Path]] | None = None

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return super().recognises(path) or (path.is_file() and h5py.is_hdf5(path))

    def episodes(self) -> list[EpisodeRef]:
        if not (files := self._files()):
            raise InputError(f"{self.path} holds no {', '.join(self.suffixes)} file.")
        refs: dict[Path, list[EpisodeRef]] = {}
        parts_of_others: set[Path] = set()
        for path in files:
            if path in parts_of_others:
                continue
            try:
                refs[path] = self._list(path)
                parts_of_others.update(self._contents(path)[1])
            except InputError:  # `load` raises it again, so only this file fails
                name = path.relative_to(self._root).as_posix()
                refs[path] = [EpisodeRef(name, file_stamp(path))]
        return [ref for path in refs if path not in parts_of_others for ref in refs[path]]

    def load(self, episode_id: str) -> SourceEpisode:
        path, name = self._locate(episode_id)
        spans, _ = self._contents(fetched(path))
        if name not in spans:
            raise InputError(f"{path} has no episode {name!r}. {suggest(name, spans)}")
        with open_file(path) as file:
            episode = self._reader(path).read(file, spans[name])
        episode.split = self._split(path, spans[name])
        if spans[name].masks:
            episode.metadata["masks"] = list(spans[name].masks)
        return episode

    def action_shift(self, episode_id: str | None = None) -> int:
        places = [self._locate(episode_id)] if episode_id else ((f, None) for f in self._files())
        for path, wanted in places:  # the first episode that opens speaks for the data set
            with contextlib.suppress(InputError):  # reported when that file is loaded
                spans, _ = self._contents(path)
                with open_file(path) as file:
                    for span in spans.values() if wanted is None else [spans[wanted]]:
                        if (group := file.get(span.group or "/")) is not None:
                            return dialects.action_shift(group)
        return 0

    def _locate(self, episode_id: str) -> tuple[Path, str]:
        """The file that an id begins with, and the rest of the id."""
        parts = episode_id.split("/")
        for depth in range(1, len(parts) + 1):
            if not (path := guards.path_within(self._root, "/".join(parts[:depth]))).is_dir():
                return path, "/".join(parts[depth:])
        raise self._no_episode(episode_id)

    def _contents(self, path: Path) -> tuple[dict[str, Span], list[Path]]:
        """A file's episodes and the files it links to. Its next episode will ask again."""
        version = path, file_stamp(path)
        if self._last is None or self._last[0] != version:
            linked = linked_files(path, self._root)  # first, before any link is followed
            with open_file(path) as file:
                spans = find_spans(file, self._groups, self._ignore)
                listed = set().union(*read_masks(file).values())
            if absent := listed - {name.rpartition("/")[2] for name in spans}:
                self._warnings.note(
                    "masks", f"The masks of {path} list absent episodes, such as {min(absent)}."
                )
            self._last = version, spans, linked
        return self._last[1:]

    def _list(self, path: Path) -> list[EpisodeRef]:
        spans, linked = self._contents(path)
        name, stamp = path.relative_to(self._root).as_posix(), file_stamp(path, *linked)
        with open_file(path) as file:
            return [
                self._ref(f"{name}/{key}" if key else name, stamp, path, file, span)
                for key, span in spans.items()
            ]

    def _ref(self, name: str, stamp: str, path: Path, file: h5py.File, span: Span) -> EpisodeRef:
        try:
            group = file[span.group or "/"]
            if videos := self._reader(path).videos(group):
                return EpisodeRef(name, stable_hash(stamp, file_stamp(*videos.values())))
            if span.rows is not None:
                return EpisodeRef(name, stamp, check_length(len(span.rows), path))
            action = group.get("action", group.get("actions"))
            # Rows that can grow may have been allocated ahead.
            if getattr(action, "shape", None) and action.maxshape[0] and "size" not in group.attrs:
                return EpisodeRef(name, stamp, check_length(len(action), path))
        except (InputError, KeyError, OSError, RuntimeError):
            pass  # `load` reports it
        return EpisodeRef(name, stamp)

    def _reader(self, path: Path) -> EpisodeReader:
        return EpisodeReader(
            path, self._root, self._ignore, self._swap, self._warnings, self._has_video
        )

    def _has_video(self, camera: str) -> bool:
        if self._video_cameras is None:
            self._video_cameras = set()
            for path in self._files():
                with contextlib.suppress(InputError):  # reported when that file is loaded
                    spans, _ = self._contents(path)
                    with open_file(path) as file:
                        for span in spans.values():
                            videos = self._reader(path).videos(file[span.group or "/"])
                            self._video_cameras |= {key for key in videos if videos[key].exists()}
        return camera in self._video_cameras

    def _split(self, path: Path, span: Span) -> str | None:
        """From the file's masks, or else the nearest group or folder that is named for a split."""
        masked = {SPLITS[mask] for mask in span.masks if mask in SPLITS}
        if len(masked) > 1:
            self._warnings.note(
                "splits", f"{path}:{span.group} is in several splits. It is kept out of train."
            )
        if masked:
            return "val" if "val" in masked else min(masked)
        return split_of([*path.relative_to(self._root).parent.parts, *span.group.split("/")])
