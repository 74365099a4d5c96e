"""Diffusion Policy's real-robot recordings: a replay buffer, and videos on a clock of their own."""

import os
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.names import natural_key
from trackpolicy.datasets.limits import as_rate, check_length
from trackpolicy.datasets.sources.base import EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource, only_one
from trackpolicy.datasets.sources.replay_buffer.source import ReplayBufferSource
from trackpolicy.datasets.sources.search import find_files
from trackpolicy.datasets.sources.video_cameras import VideoCameras, failing_camera, probe_whole
from trackpolicy.datasets.video import align_to_steps
from trackpolicy.datasets.video.timing import usual_rate

_BUFFERS = ("replay_buffer.zarr", "replay_buffer.zarr.zip")
_MAX_REPEATS = 10  # steps at either end that a video may fail to cover


class RealRobotSource(FileSource):
    """`replay_buffer.zarr` beside `videos/<k>/<n>.mp4`, which is `camera_<n>` of `episode_<k>`.

    The control rate comes from the array `timestamp`, unless `step_rate` gives it.
    """

    format = "real_robot"

    def __init__(
        self,
        path: Path,
        ignore: Sequence[str] = (),
        step_rate: float | None = None,
        video_backend: str = "pyav",
        video_options: dict[str, Any] | None = None,
    ) -> None:
        if not (buffers := _buffers(path)):
            raise InputError(
                f"{path} needs {_BUFFERS[0]} beside videos/. Give the folder with both."
            )
        folder = only_one([buffer.parent for buffer in buffers], path, "recordings")
        self._step_rate = None if step_rate is None else as_rate(step_rate, "step_rate")
        super().__init__(folder, ignore, step_rate=self._step_rate)
        self._buffer = ReplayBufferSource(buffers[0], ignore)
        self._videos = VideoCameras(video_backend, video_options)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_buffers(path))

    def episodes(self) -> list[EpisodeRef]:
        refs = []
        for ref in self._buffer.episodes():
            files = self._video_files(self._folder(ref.id))
            stamp = stable_hash(ref.stamp, list(files), file_stamp(*files.values()))
            refs.append(ref._replace(stamp=stamp))
        return refs

    def load(self, episode_id: str) -> SourceEpisode:
        episode = self._buffer.load(episode_id)
        folder = self._folder(episode_id)
        files = self._video_files(folder)
        if self._cameras and not files:
            raise InputError(f"{folder} is missing or has no videos. Copy it again.")
        if absent := [name for name in self._cameras if name not in files]:
            episode.metadata["absent_cameras"] = absent
            self._warnings.note(
                "absent", f"{folder} lacks {', '.join(absent)}, which other episodes have."
            )
        steps = self._set_clock(episode, episode_id)
        for name, file in files.items():
            try:
                indices = _frames_at_steps(file, steps, episode.fps or 1)
                self._videos.add(episode, name, file, indices)
            except InputError as error:
                episode.cameras[name] = failing_camera(error)
        return episode

    def _set_clock(self, episode: SourceEpisode, episode_id: str) -> np.ndarray:
        """Give `episode` its rate and times, and return the control step (T,) of each row."""
        episode.fps, rows = self._step_rate, np.arange(episode.length)
        times = np.ravel(episode.arrays.get("timestamp", []))
        if times.dtype.kind in "iuf" and len(times) == len(rows) and (np.diff(times) > 0).all():
            episode.timestamps = times.astype(np.float64) - times[0]
        if self._step_rate or len(rows) == 1:
            return rows
        if episode.timestamps is None or not np.isfinite(episode.timestamps).all():
            raise InputError(
                f"{episode_id} of {self.path} has no rising `timestamp`, so its videos cannot be "
                "aligned. Give the control rate in Hz as the reader's option step_rate."
            )
        # Unix times are rounded, and a step that is a hair too long picks frames one late.
        measured = as_rate(usual_rate(episode.timestamps), f"The rate of {episode_id}")
        episode.fps = float(Fraction(measured).limit_denominator(100)) or measured
        check_length(int(episode.timestamps[-1] * episode.fps), f"{episode_id}'s timestamp")
        steps = np.rint(episode.timestamps * episode.fps).astype(int)
        if not np.array_equal(steps, rows):
            self._warnings.note(
                "uneven",
                f"The steps of {episode_id} in {self.path} are unevenly spaced. In every episode "
                "a row takes the frame of the control step nearest to its timestamp.",
            )
        return steps

    def _folder(self, episode_id: str) -> Path:
        return self.path / "videos" / episode_id.removeprefix("episode_")

    def _video_files(self, folder: Path) -> dict[str, Path]:
        files = find_files(folder, [".mp4"])
        named = {f"camera_{file.stem}": file for file in files if file.parent == folder}
        return {name: file for name, file in named.items() if not self._is_ignored(name)}

    @cached_property
    def _cameras(self) -> list[str]:
        folders = (self.path / "videos").iterdir()
        names = {name for folder in folders for name in self._video_files(folder)}
        return sorted(names, key=natural_key)


def _frames_at_steps(file: Path, steps: np.ndarray, rate: float) -> np.ndarray:
    times = probe_whole(file).times
    if times[0] * rate > _MAX_REPEATS + 1:
        raise InputError(f"{file} starts at {times[0]:g} s, not 0. Repair or exclude the episode.")
    frames = zip(times, range(len(times)), strict=True)
    try:
        aligned = align_to_steps(frames, 1 / rate, steps[-1] + 1, max_repeats=_MAX_REPEATS)
        return np.fromiter(aligned, int)[steps]
    except InputError as error:
        raise InputError(
            f"{file} ends early, at frame {len(times)}. {error} Repair or exclude the episode."
        ) from error


def _buffers(path: Path) -> list[Path]:
    """The buffer of the recording that is `path`, or else of each directly inside it."""
    if not path.is_dir():
        return []
    for folders in ([path], path.iterdir()):
        found = [
            buffer
            for folder in folders
            if os.path.isdir(folder / "videos")  # noqa: PTH112 (Path.is_dir raises without access)
            for buffer in [folder / name for name in _BUFFERS if (folder / name).exists()][:1]
        ]
        if found:
            return sorted(found, key=natural_key)
    return []
