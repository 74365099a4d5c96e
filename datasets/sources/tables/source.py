"""Each table is an episode, and the videos that share its name or its folder are its cameras."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import some
from trackpolicy.datasets.limits import MAX_METADATA_VALUES
from trackpolicy.datasets.sources.actions import name_action
from trackpolicy.datasets.sources.base import EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.sources.search import split_of, walk_files
from trackpolicy.datasets.sources.tables.columns import SUFFIXES, as_array, grouped, read_table
from trackpolicy.datasets.sources.video_cameras import VideoCameras, probe_whole
from trackpolicy.datasets.sources.videos import VideoSource

_INSTRUCTIONS = ("instruction", "language_instruction", "task", "prompt", "texts", "text")


class TableSource(FileSource):
    """An id is the table's path, less its suffix. Row t goes with frame t of every video."""

    format = "tables"
    suffixes = SUFFIXES

    def __init__(
        self,
        path: Path,
        ignore: Sequence[str] = (),
        video_backend: str = "pyav",
        video_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(path, ignore)
        self._videos = VideoCameras(video_backend, video_options)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """A file with no column of measurements is only a note beside a video."""
        for table in [*_paired(path)[0]][:1] if path.is_dir() else ():
            try:
                columns = (
                    each for each in read_table(fetched(table)).values() if isinstance(each, list)
                )
                arrays = (as_array(each) for each in columns if len(each) > 2)
                return any(each is not None and each.dtype.kind == "f" for each in arrays)
            except InputError:  # reading it says why
                return True
        return False

    def episodes(self) -> list[EpisodeRef]:
        return [
            EpisodeRef(name, file_stamp(table, *videos.values()))
            for name, (table, videos) in self._episodes.items()
        ]

    def load(self, episode_id: str) -> SourceEpisode:
        if episode_id not in self._episodes:
            raise self._no_episode(episode_id)
        table, files = self._episodes[episode_id]
        if not files:
            raise InputError(
                f"No video goes with {table}. Name its videos or their folder as it is named."
            )
        videos = {name: probe_whole(f) for name, f in files.items() if not self._is_ignored(name)}
        content = {k: v for k, v in read_table(fetched(table)).items() if not self._is_ignored(k)}
        counts = Counter(
            len(each) for each in content.values() if isinstance(each, list) and len(each) > 1
        )
        frames = [len(video) for video in videos.values()]
        fitting = [n for n, _ in counts.most_common() if all(abs(n - f) <= 1 for f in frames)]
        if not fitting:
            raise InputError(
                f"{table} has {some([str(n) for n in counts]) or 'no'} rows, but its videos have "
                f"{', '.join(f'{len(v)} frames ({v.path.name})' for v in videos.values())}. Give "
                "one row for each frame."
            )
        rows, first = fitting[0], next(iter(videos.values()), None)
        episode = SourceEpisode(min([rows, *frames]), fps=first.fps if first else None)
        episode.split = split_of(episode_id.split("/")[:-1])
        if len({rows, *frames}) > 1:
            self._warnings.note(
                "lengths",
                f"{table} has {rows} rows and its videos {frames} frames, so the last of the "
                "longer ones is left out. Other episodes may be alike.",
            )
        for name, video in videos.items():
            self._videos.add(episode, name, video.path, np.arange(episode.length))
        self._add_columns(episode, content, rows, table)
        return name_action(episode)

    def _add_columns(
        self, episode: SourceEpisode, content: dict[str, Any], rows: int, table: Path
    ) -> None:
        arrays = {}
        for key, value in content.items():
            first = value[0] if isinstance(value, list) and value else value
            if key.lower() in _INSTRUCTIONS and isinstance(first, str):
                episode.instruction = episode.instruction or first
            elif not isinstance(value, list):
                episode.metadata[key] = value
            elif 0 <= len(value) - episode.length <= 1 and len(value) > 1:
                if (array := as_array(value[: episode.length])) is None:
                    raise InputError(
                        f"In {table}, {key!r} has rows of several sizes or kinds. Repair it, or "
                        f"give '+reader.ignore=[{key}]'."
                    )
                arrays[key] = array
            elif len(value) <= MAX_METADATA_VALUES and not isinstance(first, list):
                episode.metadata[key] = value
            else:
                self._warnings.note(
                    key, f"In {table}, {key!r} has {len(value)} rows, not {rows}, and is left out."
                )
        episode.arrays, episode.columns = grouped(arrays)

    @cached_property
    def _episodes(self) -> dict[str, tuple[Path, dict[str, Path]]]:
        """By id, the table, and the videos by camera."""
        if not self.path.is_dir():
            raise InputError(f"Give the folder that holds {self.path.name} and its videos.")
        (paired, alone), episodes = _paired(self.path), {}
        if alone:
            raise InputError(
                f"No table goes with {len(alone)} videos, such as {alone[0]}. Add their tables, or "
                "move them out of the source. To learn from them, give their folder as videos=."
            )
        places = {(table.parent, table.suffix) for table in paired}
        lacking = (
            t for t in self._files() if (t.parent, t.suffix) in places and re.search(r"\d", t.stem)
        )
        for table in dict.fromkeys([*paired, *lacking]):
            name = table.relative_to(self.path).with_suffix("").as_posix()
            episodes[name] = table, _cameras(table, paired.get(table, []), self.path)
        return episodes


def _paired(root: Path) -> tuple[dict[Path, list[Path]], list[Path]]:
    """The videos of each table that has any, and those of none."""
    by_stem, by_folder = defaultdict(list), defaultdict(list)
    for table in walk_files(root, SUFFIXES):
        by_stem[table.stem].append(table)
        by_folder[table.parent].append(table)
    paired, alone = defaultdict[Path, list[Path]](list), list[Path]()
    for video in walk_files(root, VideoSource.suffixes) if by_stem else ():
        parts = video.relative_to(root).with_suffix("").parts
        cuts = [match.start() for match in re.finditer(r"[-_. ]", parts[-1])]
        names = [*parts, *(parts[-1][:n] for n in cuts), *(parts[-1][n + 1 :] for n in cuts)]
        tables = [table for name in names for table in by_stem.get(name, ())]
        folders = [each for each in video.parents[:2] if each.is_relative_to(root) and each != root]
        tables = tables or next((by_folder[f] for f in folders if len(by_folder[f]) == 1), [])
        # Of several, such as train/0001 and val/0001, it is the one that shares most of its path.
        likeness = {
            t: (len({*t.relative_to(root).parts} & {*parts}), t.stem in parts[:-1], len(t.stem))
            for t in tables
        }
        most = max(likeness.values(), default=None)
        best = [table for table, own in likeness.items() if own == most]
        (paired[best[0]] if len(best) == 1 else alone).append(video)
    return paired, alone


def _cameras(table: Path, videos: list[Path], root: Path) -> dict[str, Path]:
    """Each is named by the parts of its path that are not the table's, nor shared by all."""
    stem, own = re.escape(table.stem), []
    for video in videos:
        parts = [*video.relative_to(root).with_suffix("").parts]
        parts = [part for part in parts if part not in table.relative_to(root).parts]
        if table.stem in parts:
            parts.remove(table.stem)
        else:
            parts = [re.sub(rf"^{stem}[-_. ]|[-_. ]{stem}$", "", part) for part in parts]
        own.append(parts)
    shared = {"", "video", "videos"} | (set.intersection(*map(set, own)) if len(own) > 1 else set())
    names = ["/".join(part for part in parts if part not in shared) or "video" for parts in own]
    if len({*names}) < len(names):
        raise InputError(
            f"Several videos of {table} are of one camera: {some([*map(str, videos)])}."
        )
    return {f"camera_{n}" if n.isdecimal() else n: v for n, v in zip(names, videos, strict=True)}
