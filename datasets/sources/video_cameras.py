"""What the readers of formats with video files share."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.sources.base import Camera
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

    def camera(self, path: Path, indices: Sequence[int] | np.ndarray) -> Camera:
        """A camera that shows the frame `indices[t]` at step t."""
        with suppress(InputError):  # reading it says so
            self._warn_of_loss(probe(path))
        return Camera(partial(self._frames, path, indices))

    def _warn_of_loss(self, video: VideoInfo) -> None:
        if video.hdr:
            self._warnings.note(
                "hdr",
                f"{video.path} is HDR, and looks washed out as 8-bit frames. Record with HDR off, "
                "or convert it first with FFmpeg's tonemap filter.",
            )
        if re.match(r"gray(1[0-6]|f)", video.pixel_format):
            self._warnings.note(
                "depth",
                f"{video.path} holds depth ({video.pixel_format}), which is read as 8 bits. Save "
                "it as an array or as 16-bit PNG, or leave it out, as the option `ignore` does.",
            )

    def _frames(self, path: Path, indices: Sequence[int] | np.ndarray) -> Iterator[np.ndarray]:
        with VideoReader(path, self._backend, allow_truncated=True, **self._options) as video:
            yield from video.stream(indices)


def probe_whole(path: Path) -> VideoInfo:
    """Describe a video that must not be truncated."""
    info = probe(path)
    if info.truncated:
        raise info.truncation_error()
    return info


def failing_camera(error: InputError) -> Camera:
    """A camera that fails its episode only if the mapping keeps it."""
    return Camera(partial(_fail, str(error)))


def _fail(message: str) -> NoReturn:
    raise InputError(message)
