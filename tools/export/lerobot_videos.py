"""A camera's videos as LeRobot keeps them: many episodes in a file, and quick to seek in."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from trackpolicy.datasets.images import Size

FILE_MEGABYTES = 200
# LeRobot matches times to within 0.0001 s, partly in float32, which fails late in a long file.
_FILE_SECONDS = 300
# A key frame every other frame, as in LeRobot's own videos, since training reads at random.
_OPTIONS = {"g": "2", "bf": "0", "preset": "veryfast"}
_SMALL_FRAME_PIXELS = 128 * 128  # every pixel counts in such a frame, and few bytes buy it
_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for the conversion that it does by default


class VideoFiles:
    def __init__(self, path_of: Callable[[int], Path], size: Size, rate: Fraction) -> None:
        self._path_of, self._size, self._rate = path_of, size, rate
        small = size[0] * size[1] <= _SMALL_FRAME_PIXELS
        odd = size[0] % 2 or size[1] % 2  # which halved colour resolution cannot represent
        self.pixel_format = "yuv444p" if small or odd else "yuv420p"
        self._options = _OPTIONS | {"crf": "10" if small else "18"}
        self._number, self._frames, self._bytes = -1, 0, 0
        self._stream: Any = None

    def add(self, frames: Iterable[np.ndarray]) -> tuple[int, float, float]:
        """Append an episode. Returns its file's number, and the seconds at its start and end."""
        if self._stream is None:
            self._open()
        first = self._frames
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
            picture.pts = self._frames
            self._frames += 1
            self._encode(picture)
        end = float(self._frames / self._rate)
        if end > _FILE_SECONDS or self._bytes > FILE_MEGABYTES * 2**20:
            self.close()
        return self._number, float(first / self._rate), end

    def close(self) -> None:
        if self._stream is not None:
            with self._stream.container:
                self._encode(None)
            self._stream = None

    def _open(self) -> None:
        self._number, self._frames, self._bytes = self._number + 1, 0, 0
        path = self._path_of(self._number)
        path.parent.mkdir(parents=True, exist_ok=True)
        container = av.open(str(path), "w", options={"movflags": "faststart"})
        self._stream = container.add_stream("libx264", self._rate, self._options)
        codec = self._stream.codec_context
        codec.height, codec.width = self._size
        codec.pix_fmt = self.pixel_format
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE

    def _encode(self, picture: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(picture):
            self._bytes += packet.size
            self._stream.container.mux(packet)
