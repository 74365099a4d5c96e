"""Plain videos: each file is an episode with one camera and no actions."""

from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import as_rate, check_length
from trackpolicy.datasets.sources.base import EpisodeRef, Source, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.search import find_files, split_of, walk_files
from trackpolicy.datasets.sources.video_cameras import VideoCameras, probe_whole
from trackpolicy.datasets.video import align_to_steps

_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".ogv", ".h264", ".h265", ".hevc", ".ts"),
)


class VideoSource(Source):
    """One file, or all below a folder. An id is the file's relative path; the camera is `video`.

    Every frame is a step, unless `step_rate` asks for so many steps a second.
    """

    format = "videos"

    def __init__(
        self,
        path: Path,
        step_rate: float | None = None,
        video_backend: str = "pyav",
        video_options: dict[str, Any] | None = None,
    ) -> None:
        self.path = path
        self._root = path if path.is_dir() else path.parent
        self._step_rate = None if step_rate is None else as_rate(step_rate, "step_rate")
        self._videos = VideoCameras(video_backend, video_options)
        self._warnings = WarnOnce()

    @staticmethod
    def recognises(path: Path) -> bool:
        if path.is_dir():
            return any(walk_files(path, _SUFFIXES))
        return path.suffix.lower() in _SUFFIXES

    def settings(self) -> dict[str, Any]:
        return {"step_rate": self._step_rate} if self._step_rate else {}

    def episodes(self) -> list[EpisodeRef]:
        files = find_files(self.path, _SUFFIXES) if self.path.is_dir() else [self.path]
        return [
            EpisodeRef(file.relative_to(self._root).as_posix(), file_stamp(file)) for file in files
        ]

    def load(self, episode_id: str) -> SourceEpisode:
        video = probe_whole(guards.inside(self._root, episode_id))
        times, indices = video.times - video.times[0], np.arange(len(video))
        if rate := self._step_rate:
            check_length(int(times[-1] * rate), f"At step_rate={rate:g}, {video.path}")
            indices = np.fromiter(align_to_steps(zip(times, indices, strict=True), 1 / rate), int)
            times = np.arange(len(indices)) / rate
        elif not video.evenly_spaced:
            self._warnings.note(
                "uneven",
                f"The frames of {video.path}, and perhaps of other videos, are unevenly spaced. "
                "Each is one step and keeps its time. For even steps, set the reader's step_rate.",
            )
        repeats = len(indices) - len(np.unique(indices))
        if repeats:
            self._warnings.note(
                "repeats",
                f"{video.path} has no frame in {repeats} steps at step_rate={rate:g}. In every "
                "video such a step takes the next later frame.",
            )
        return SourceEpisode(
            length=len(indices),
            cameras={"video": self._videos.camera(video.path, indices)},
            fps=rate or video.fps,
            timestamps=times,
            split=split_of(episode_id.split("/")[:-1]),
            metadata={"repeated_frames": {"video": repeats}} if repeats else {},
        )
