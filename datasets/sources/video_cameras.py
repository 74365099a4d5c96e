"""What the readers of formats with video files share."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.sources.base import Camera, SourceEpisode
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.video import VideoInfo, VideoReader, probe
from trackpolicy.datasets.video.backends import check_backend


class VideoCameras:
    """Makes cameras out of video files, with the backend that the user chose."""

    def __init__(self, backend: str = "pyav", options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise InputError(f"video_options is {options!r}. Give a section, like {{threads: 2}}.")
        self._backend, self._options = backend, dict(options or {})
        check_backend(self._backend, self._options)
        self._warnings = WarnOnce()

    def add(self, episode: SourceEpisode, name: str, path: Path, indices: np.ndarray) -> None:
        """Give `episode` the camera `name`, which shows the frame `indices[t]` at step t."""
        episode.cameras[name] = Camera(partial(self._frames, path, indices))
        count_repeats(episode, name, indices, str(path), self._warnings)

    def _frames(self, path: Path, indices: np.ndarray) -> Iterator[np.ndarray]:
        with VideoReader(path, self._backend, allow_truncated=True, **self._options) as video:
            _require_8_bit_colour(video.info)
            yield from video.stream(indices)


def count_repeats(
    episode: SourceEpisode, name: str, indices: np.ndarray, origin: str, warnings: WarnOnce
) -> None:
    """Record how many steps of the camera `name` show the same frame of `origin` as another."""
    if repeats := len(indices) - len(np.unique(indices)):
        episode.metadata.setdefault("repeated_frames", {})[name] = repeats
        warnings.note(
            "repeats",
            f"{origin} has no frame in {repeats} steps, which repeat a frame of another step. "
            "In every episode, metadata['repeated_frames'] counts such steps.",
        )


def _require_8_bit_colour(video: VideoInfo) -> None:
    """Raise for a video whose content 8-bit RGB frames would falsify."""
    if video.hdr:
        raise InputError(
            f"{video.path} is HDR, and would be washed out as 8-bit frames. Convert it with "
            "FFmpeg's tonemap filter, or record with HDR off."
        )
    if re.match(r"gray(9|1[0-6]|f)", video.pixel_format):
        raise InputError(
            f"{video.path} holds depth ({video.pixel_format}), which 8-bit frames cannot hold. "
            "Save it as an array or as 16-bit PNG, or list the other cameras in mapping.cameras."
        )


def probe_whole(path: Path) -> VideoInfo:
    """Describe a video that must not be truncated."""
    info = probe(fetched(path))
    if info.truncated:
        raise info.truncation_error()
    return info


def failing_camera(error: InputError) -> Camera:
    """A camera that fails its episode only if the mapping keeps it."""
    return Camera(partial(_fail, str(error)))


def _fail(message: str) -> NoReturn:
    raise InputError(message)
