"""TorchCodec and decord, which number the frames and turn them upright themselves."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import rank_device
from trackpolicy.datasets.video.backends.base import (
    BackendError,
    Decoder,
    DecodingError,
    import_library,
)


class _CountingDecoder(Decoder):
    @abstractmethod
    def _reader(self) -> Any:
        """The library's reader, which has a length."""

    @abstractmethod
    def _frame(self, index: int) -> np.ndarray: ...

    def open(self) -> None:
        if self.info.mirrored:
            raise BackendError("it ignores that a video is to be shown mirrored")
        plain_avi = self.info.container == "avi" and self.info.evenly_spaced
        if not (self.info.time_base and (self.info.container in ("mov", "matroska") or plain_avi)):
            raise BackendError(
                f"it does not seek reliably in this kind of {self.info.container} file"
            )
        if self.info.truncated:
            raise BackendError("it cannot index a truncated file")
        try:
            self._video: Any = self._reader()
        except (BackendError, InputError):
            raise
        except Exception as error:  # each library has error types of its own
            raise BackendError(f"it cannot open this {self.info.codec} file: {error}") from error
        if len(self._video) != len(self.info):
            raise BackendError("it miscounts the frames of this kind of file")

    def read(self, index: int) -> np.ndarray:
        try:
            return self._frame(index)
        except Exception as error:
            raise DecodingError(str(error)) from error

    def close(self) -> None:
        self._video = None


class TorchCodecDecoder(_CountingDecoder):
    defaults: ClassVar[dict[str, Any]] = {"threads": 1, "verify": True, "device": "cpu"}

    def _reader(self) -> Any:
        if self.info.codec == "h264" and len(self.info.closed_keyframes) < len(self.info.keyframes):
            raise BackendError("it seeks wrongly in H.264 with open groups of pictures")
        decoders = import_library("torchcodec.decoders", clashes_with="decord")
        video = decoders.VideoDecoder(
            str(self.info.path),
            dimension_order="NHWC",
            num_ffmpeg_threads=self.options["threads"],
            device=rank_device(self.options["device"], "video_options.device"),
            seek_mode="exact",
        )
        if self.info.quarter_turns and not hasattr(video.metadata, "rotation"):
            raise BackendError("this old version ignores that a video is to be shown turned")
        if fallback := getattr(video, "cpu_fallback", None):  # old versions do not tell
            raise BackendError(f"the GPU would leave it to the CPU ({fallback})")
        return video

    def _frame(self, index: int) -> np.ndarray:
        return self._video[index].contiguous().cpu().numpy()


class DecordDecoder(_CountingDecoder):
    defaults: ClassVar[dict[str, Any]] = {"threads": 1, "verify": True}

    _next = 0  # the frame that decord gives next

    @cached_property
    def _starts(self) -> np.ndarray:
        """Where to seek. After an open keyframe, or at an uneven rate, decord counts wrongly."""
        return self.info.closed_keyframes if self.info.evenly_spaced else np.array([0])

    def _reader(self) -> Any:
        if self.info.codec == "av1":
            raise BackendError("it does not decode AV1")
        if self.info.hidden_frames:
            raise BackendError(
                "it shifts the frames of a file that was trimmed without re-encoding"
            )
        return import_library("decord", clashes_with="torchcodec").VideoReader(
            str(self.info.path),
            num_threads=self.options["threads"],
            fault_tol=0,  # by default it puts an earlier frame in the place of a damaged one
        )

    def _frame(self, index: int) -> np.ndarray:
        keyframe = int(self._starts[np.searchsorted(self._starts, index, "right") - 1])
        if not keyframe <= self._next <= index:
            self._video.seek(keyframe)
            self._next = keyframe
        for _ in range(index + 1 - self._next):
            frame = self._video.next()
        self._next = index + 1
        # Other code in the process may have switched decord over to torch tensors.
        return frame.asnumpy() if hasattr(frame, "asnumpy") else np.array(frame)
