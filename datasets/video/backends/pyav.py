"""PyAV, whose wheels bring their own FFmpeg."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from trackpolicy.datasets.video.backends.base import DecodingError, FrameRun, SeekingDecoder
from trackpolicy.datasets.video.probe import open_stream


class PyAVDecoder(SeekingDecoder):
    defaults: ClassVar[dict[str, Any]] = {"threads": 1}

    _opened: tuple[Any, Any] | None = None  # container and stream

    def close(self) -> None:
        super().close()
        self._close_file()

    def _close_file(self) -> None:
        if self._opened:
            self._opened[0].close()
        self._opened = None

    def _frames_from(self, keyframe: int) -> FrameRun:
        import av
        from av.video.reformatter import VideoReformatter

        converter = VideoReformatter()  # kept, since setting one up costs as much as using it

        def pixels(frame: av.VideoFrame) -> np.ndarray:
            return converter.reformat(frame, format="rgb24", threads=1).to_ndarray()

        try:
            container, stream = self._seek(keyframe)
            started, tick = False, float(stream.time_base)
            for packet in container.demux(stream):
                started |= packet.is_keyframe
                if not started:
                    continue
                at_cut = packet.is_corrupt and self.info.truncated
                for frame in stream.decode(None if at_cut else packet):
                    if frame.is_corrupt:
                        raise DecodingError("its data is damaged")
                    time = None if frame.pts is None else frame.pts * tick
                    yield time, partial(pixels, frame)
        except (av.FFmpegError, OSError) as error:
            raise DecodingError(error.strerror) from error

    def _seek(self, keyframe: int) -> tuple[Any, Any]:
        if keyframe == 0:  # not every container can seek to its very start
            self._close_file()
        if self._opened is None:
            self._opened = open_stream(self.info.path)
            self._opened[1].codec_context.thread_type = "AUTO"
            self._opened[1].codec_context.thread_count = self.options["threads"]
        container, stream = self._opened
        if keyframe:
            container.seek(round(self.info.times[keyframe] / stream.time_base), stream=stream)
        return container, stream
