"""A LeRobot data set as episodes."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import check_length
from trackpolicy.datasets.sources import image_files
from trackpolicy.datasets.sources.actions import name_action
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource, only_one
from trackpolicy.datasets.sources.lerobot.catalogue import (
    EpisodeMeta,
    VideoSpan,
    read_entries,
    read_tasks,
)
from trackpolicy.datasets.sources.lerobot.info import InfoFile, find_roots
from trackpolicy.datasets.sources.lerobot.pairing import MAX_DROPPED_ROWS, pair
from trackpolicy.datasets.sources.lerobot.table import DataFile, to_array
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.sources.video_cameras import VideoCameras, failing_camera
from trackpolicy.datasets.video import VideoInfo, probe

_STANDARD_COLUMNS = ("timestamp", "frame_index", "task_index")
_RULES = {
    "order": "Where the counts agree, row i takes frame i.",
    "time": "Where the counts differ, each row takes the frame nearest to its timestamp, and up "
    f"to {MAX_DROPPED_ROWS} last rows without one are dropped.",
}


class LeRobotSource(FileSource):
    """Episode k has the id `episode_00000k`. Cameras and arrays keep their feature names."""

    format = "lerobot"

    def __init__(
        self,
        path: Path,
        ignore: Sequence[str] = (),
        video_backend: str = "pyav",
        video_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(only_one(find_roots(path), path, "data sets"), ignore)
        self._info = InfoFile(self.path)
        self._videos = VideoCameras(video_backend, video_options)
        self._data: DataFile | None = None

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(find_roots(path))

    def episodes(self) -> list[EpisodeRef]:
        self._data = None  # a recording may have gone on since the last listing
        for remembered in ("_entries", "_tasks"):
            vars(self).pop(remembered, None)
        info, stamp = self._info, cache(file_stamp)
        shared = stable_hash(info.fps, info.features, self._tasks)
        refs = []
        for index, entry in self._entries.items():
            spans = [(stamp(span.path), *_span_fields(span)) for span in entry.spans.values()]
            about = (entry.declared_length, entry.tasks, entry.extras, info.split_of(index))
            version = stable_hash(shared, stamp(entry.data), spans, about)
            refs.append(EpisodeRef(f"episode_{index:06d}", version, entry.length))
        return refs

    def load(self, episode_id: str) -> SourceEpisode:
        match = re.fullmatch(r"episode_([0-9]+)", episode_id)
        entry = self._entries.get(int(match[1])) if match else None
        if entry is None:
            raise self._no_episode(episode_id)
        if self._data is None or self._data.path != entry.data:
            self._data = DataFile(fetched(entry.data), shared=not self._info.data.per_episode)
        data, rows = self._data, self._rows(self._data, entry)

        episode = SourceEpisode(len(rows), fps=self._info.fps, metadata=dict(entry.extras))
        if entry.declared_length not in (None, len(rows)):
            episode.metadata["declared_length"] = entry.declared_length
        episode.split = self._info.split_of(entry.index)
        if isinstance(robot := self._info.declared.get("robot_type"), str):
            episode.metadata["robot_type"] = robot
        kept = [name for name in data.types if not self._is_ignored(name)]
        images = [n for n in kept if self._info.dtype(n) == "image" or data.holds_files(n)]
        images = [name for name in images if name not in entry.spans]
        tabular = [name for name in kept if name not in images and name not in entry.spans]
        self._add_arrays(episode, data, tabular, rows)
        self._add_task(episode, entry)
        episode.timestamps = self._row_times(episode, entry)
        self._add_videos(episode, entry)
        for name in images:
            self._add_images(episode, data, name, rows[: episode.length])
        self._note_absent(episode, data)
        return name_action(episode)

    @cached_property
    def _entries(self) -> dict[int, EpisodeMeta]:
        cameras = [key for key in self._info.video_features() if not self._is_ignored(key)]
        return read_entries(self._info, cameras, self._warnings)

    @cached_property
    def _tasks(self) -> dict[int, str]:
        return read_tasks(self.path)

    def _rows(self, data: DataFile, entry: EpisodeMeta) -> np.ndarray:
        declared = entry.declared_length
        if declared is not None:
            check_length(declared, f"{self.path}/meta, for episode {entry.index},")
        rows = data.rows_of(entry.index)
        if not len(rows):
            raise InputError(f"{data.path} has no rows of episode {entry.index}. Copy it again.")
        if declared not in (None, len(rows)):
            self._warnings.note(
                "length",
                f"{self.path} declares {declared} steps for episode {entry.index}, which has "
                f"{len(rows)} rows. In every episode, the rows count.",
            )
        return rows

    def _add_arrays(
        self, episode: SourceEpisode, data: DataFile, names: list[str], rows: np.ndarray
    ) -> None:
        mistyped = []
        for name, column in data.read(names, rows).items():
            array = to_array(column, f"{name} in {data.path}")
            if array is None:
                message = f"{name} in {data.path} is empty, or is neither numbers nor text"
                self._warnings.note(("unread", name), f"{message}: left out.")
                continue
            episode.arrays[name] = array
            if array.ndim > 1 and (columns := self._info.column_names(name, array.shape[-1])):
                episode.columns[name] = columns
            if array.dtype.kind != "U" and self._info.dtype(name) not in (None, array.dtype.name):
                mistyped.append(f"{name} is {array.dtype}, not {self._info.dtype(name)}")
        if mistyped:
            message = f"{self._info.file} declares wrong types ({'; '.join(mistyped)})."
            self._warnings.note("dtypes", f"{message} The stored ones are kept.")

    def _add_task(self, episode: SourceEpisode, entry: EpisodeMeta) -> None:
        indices = _per_row(episode, "task_index")
        texts = [] if indices is None else [self._tasks.get(i) for i in indices.tolist()]
        if texts and None not in texts:
            episode.instruction = texts[0] or None
            if len(set(texts)) > 1:
                episode.arrays.setdefault("task", np.array(texts))
            return
        if texts and len(set(entry.tasks)) > 1:
            raise InputError(
                f"{self.path}/meta has no text for a task_index of episode {entry.index}, which "
                "lists several tasks, so its instruction is unknown. Restore the table of tasks."
            )
        episode.instruction = next(iter(entry.tasks), None) or None
        if texts:
            self._warnings.note(
                "tasks",
                f"{self.path}/meta has no text for a task_index of episode {entry.index}. Such "
                "episodes take the task that the episode list gives them, if any.",
            )

    def _row_times(self, episode: SourceEpisode, entry: EpisodeMeta) -> np.ndarray:
        frames = _per_row(episode, "frame_index")
        if frames is not None and (backwards := np.flatnonzero(frames[1:] < frames[:-1])).size:
            raise InputError(
                f"In {entry.data}, frame_index falls at row {backwards[0] + 1} of episode "
                f"{entry.index}: its rows are shuffled or doubled. Repair or exclude it."
            )
        times = _per_row(episode, "timestamp")
        if times is not None:
            times = times.astype(np.float64)
            rising = (np.diff(times) >= 0).all() and (len(times) == 1 or times[-1] > times[0])
            if rising and np.isfinite(times).all():
                return times
            self._warnings.note(
                "clock",
                f"The timestamps of episode {entry.index} in {entry.data} do not rise. "
                "Such episodes are timed by their fps.",
            )
        if frames is None or (frames[1:] == frames[:-1]).any():
            frames = np.arange(episode.length)
        return frames / self._info.fps

    def _add_videos(self, episode: SourceEpisode, entry: EpisodeMeta) -> None:
        times, frame_index = np.asarray(episode.timestamps), _per_row(episode, "frame_index")
        # Some recorders stamp a row with the end of its step.
        starts_video = frame_index is None or frame_index[0] == 0
        late_by = times[0] if starts_video and abs(times[0]) < 1.5 / self._info.fps else 0.0
        paired = {}
        for name, span in entry.spans.items():
            try:
                video = probe(fetched(span.path))
                paired[name], available, rule, finding = pair(span, video, times, late_by)
            except InputError as error:
                episode.cameras[name] = failing_camera(error)
                continue
            self._check_declared(name, video)
            if available != episode.length:
                episode.metadata.setdefault("frame_counts", {})[name] = available
                episode.metadata["rows"] = episode.length
            if rule:
                episode.metadata.setdefault("paired_by", {})[name] = rule
                message = f"{span.path} disagrees with episode {entry.index}: {finding}."
                self._warnings.note(rule, f"{message} {_RULES[rule]}")

        length = min(map(len, paired.values()), default=episode.length)
        if length < episode.length:
            episode.arrays = {name: array[:length] for name, array in episode.arrays.items()}
            episode.length, episode.timestamps = length, times[:length]
        for name, frames in paired.items():
            self._videos.add(episode, name, entry.spans[name].path, frames[:length])
        episode.cameras = {name: episode.cameras[name] for name in entry.spans}

    def _check_declared(self, name: str, video: VideoInfo) -> None:
        if (dtype := self._info.dtype(name)) != "video":
            message = f"{name} is declared as {dtype!r}, but has video files."
            self._warnings.note(("dtype", name), f"{message} Reading those.")
        shape = self._info.features[name].get("shape")
        sizes = [[*video.size, channels] for channels in (1, 3)]
        if shape and shape not in [*sizes, *(np.roll(size, 1).tolist() for size in sizes)]:
            message = f"{name} is declared as {shape}, but {video.path} is {video.size}"
            self._warnings.note(("size", name), f"{message}. The file's size is kept.")

    def _add_images(
        self, episode: SourceEpisode, data: DataFile, name: str, rows: np.ndarray
    ) -> None:
        where = f"{name} in {data.path}"
        files = partial(self._image_files, data, name, rows, where)
        try:
            with closing(files()) as stream:
                first = next(stream)
        except InputError as error:
            episode.cameras[name] = failing_camera(error)
            return
        if image_files.is_measurement(first):
            episode.arrays[name] = image_files.measurements([*files()], np.dtype("u2"), where)
        else:
            episode.cameras[name] = Camera(partial(_pictures, files, where))

    def _image_files(
        self, data: DataFile, name: str, rows: np.ndarray, where: str
    ) -> Generator[bytes, None, None]:
        for step, cell in enumerate(data.stream(name, rows)):
            content = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
            if isinstance(content, str):
                file = fetched(guards.path_within(self.path, content))
                content = guards.check_file(file).read_bytes()
            if not isinstance(content, bytes):
                raise InputError(f"{where} has no image at step {step}. Repair the episode.")
            yield content

    def _note_absent(self, episode: SourceEpisode, data: DataFile) -> None:
        present = {*episode.cameras, *episode.arrays, *data.types}
        expected = dict.fromkeys([*self._info.features, *_STANDARD_COLUMNS])
        absent = [k for k in expected if k not in present and not self._is_ignored(k)]
        cameras = [key for key in absent if self._info.dtype(key) in ("video", "image")]
        if cameras:
            episode.metadata["absent_cameras"] = cameras
            message = f"{self.path} declares cameras that have no files: {', '.join(cameras)}."
            self._warnings.note(("absent", *cameras), f"{message} Reading the rest.")
        if columns := [key for key in absent if key not in cameras]:
            message = f"{data.path} lacks the columns {', '.join(columns)}."
            self._warnings.note(("absent", *columns), f"{message} Reading the rest.")


def _span_fields(span: VideoSpan) -> tuple[Any, ...]:
    own = span.start, span.stop, span.earliest_start, span.rows_before, span.rows_in_file
    return own if span.overlaps is None else (*own, span.overlaps)


def _pictures(files: Callable[[], Iterator[bytes]], where: str) -> Iterator[np.ndarray | bytes]:
    return image_files.frames(files(), where)


def _per_row(episode: SourceEpisode, name: str) -> np.ndarray | None:
    """A bookkeeping column as one number a row (T,), if the episode has it in that form."""
    array = episode.arrays.get(name)
    usable = array is not None and array.dtype.kind in "iuf" and array.size == episode.length
    return np.ravel(array) if usable else None  # type: ignore[arg-type]
