"""Plain videos: each file is an episode with one camera and no actions."""

from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import as_rate, check_length
from trackpolicy.datasets.sources.base import EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.search import split_of
from trackpolicy.datasets.sources.video_cameras import VideoCameras, probe_whole
from trackpolicy.datasets.video import align_to_steps


class VideoSource(FileSource):
    """One file, or all below a folder. An id is the file's relative path; the camera is `video`.

    Every frame is a step, unless `step_rate` asks for so many steps a second.
    """

    format = "videos"
    suffixes = (
        *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg"),
        *(".mts", ".m2ts", ".flv", ".wmv", ".ogv", ".h264", ".h265", ".hevc", ".ts"),
    )

    def __init__(
        self,
        path: Path,
        step_rate: float | None = None,
        video_backend: str = "pyav",
        video_options: dict[str, Any] | None = None,
    ) -> None:
        self._step_rate = None if step_rate is None else as_rate(step_rate, "step_rate")
        super().__init__(path, step_rate=self._step_rate)
        self._videos = VideoCameras(video_backend, video_options)

    def episodes(self) -> list[EpisodeRef]:
        files = self._files()
        return [
            EpisodeRef(file.relative_to(self._root).as_posix(), file_stamp(file)) for file in files
        ]

    def load(self, episode_id: str) -> SourceEpisode:
        video = probe_whole(guards.path_within(self._root, episode_id))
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
        split = split_of(episode_id.split("/")[:-1])
        episode = SourceEpisode(len(indices), fps=rate or video.fps, timestamps=times, split=split)
        self._videos.add(episode, "video", video.path, indices)
        return episode
