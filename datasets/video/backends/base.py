"""What a backend provides, and the seeking that three of them share."""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import suppress
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from trackpolicy.datasets.video.probe import VideoInfo

Pixels = Callable[[], np.ndarray]  # valid until the next frame is decoded
FrameRun = Generator[tuple[float | None, Pixels], None, None]  # with times on the file's clock


class BackendError(Exception):
    """A backend that is not installed, or is known to misread this kind of file."""


class DecodingError(Exception):
    """A frame that did not come out whole."""


class Decoder(ABC):
    """Decodes the frames that the probe found. It is not used again once it is closed."""

    defaults: ClassVar[dict[str, Any]]  # its options, all of which it is given

    def __init__(self, info: VideoInfo, options: dict[str, Any]) -> None:
        self.info = info
        self.options = options
        self.open()

    def open(self) -> None:  # noqa: B027 (not every decoder has conditions)
        """Raises BackendError if it cannot read this file."""

    @abstractmethod
    def read(self, index: int) -> np.ndarray:
        """An upright uint8 RGB frame (H, W, 3). Raises DecodingError."""

    @abstractmethod
    def close(self) -> None: ...


class SeekingDecoder(Decoder):
    """Decodes forward from a keyframe, and knows each frame by its time rather than by counting."""

    seek_cost: ClassVar[int] = 1  # in frames that could be decoded in the same time

    _run: FrameRun | None = None
    _position = -1  # the last frame that `_run` gave

    @abstractmethod
    def _frames_from(self, keyframe: int) -> FrameRun:
        """Coded RGB frames from about `keyframe`; from the very start if that is 0."""

    def read(self, index: int) -> np.ndarray:
        frame = self.decode(index)()
        if self.info.quarter_turns:
            frame = np.rot90(frame, self.info.quarter_turns)
        return np.ascontiguousarray(frame[:, ::-1] if self.info.mirrored else frame)

    def decode(self, index: int) -> Pixels:
        """Decode a frame, but leave its conversion to RGB until it is called for."""
        keyframes = self.info.keyframes
        nearest = int(keyframes.searchsorted(index, "right")) - 1
        if self._run and keyframes[nearest] - self.seek_cost <= self._position < index:
            return self._advance_to(index)
        # Some containers seek too far, and some keyframes need earlier frames after all.
        for keyframe in dict.fromkeys(keyframes[np.maximum(nearest - np.array([0, 1, 8]), 0)]):
            if keyframe > 0:
                with suppress(DecodingError):
                    return self._restart(int(keyframe), index)
        return self._restart(0, index)

    def close(self) -> None:
        if self._run:
            self._run.close()

    def _restart(self, keyframe: int, index: int) -> Pixels:
        if self._run:
            self._run.close()
        self._run, self._position = self._frames_from(keyframe), -1
        return self._advance_to(index)

    def _advance_to(self, index: int) -> Pixels:
        assert self._run
        for time, pixels in self._run:
            self._position = self._index_at(time)
            if self._position == index:
                return pixels
            if self._position > index:
                raise DecodingError(f"the decoder skips to frame {self._position}")
        raise DecodingError("the decoder stops before it")

    def _index_at(self, time: float | None) -> int:
        if self.info.time_base is None:
            return self._position + 1
        if time is None:
            raise DecodingError("a frame has no time")
        times, half_tick = self.info.times, float(self.info.time_base) / 2
        if time < times[0] - half_tick:
            return -1
        index = int(times.searchsorted(time - half_tick))
        if index == len(times) or times[index] > time + half_tick:
            raise DecodingError(f"the decoder gives a frame at {time:g} s, where the file has none")
        return index


def import_library(module: str, clashes_with: str) -> ModuleType:
    """Import an optional decoder, whose extra has its name, or raise BackendError."""
    library = module.partition(".")[0]
    if clashes_with in sys.modules:
        raise BackendError(
            f"{clashes_with} is already loaded, and their FFmpeg libraries can clash"
        )
    try:
        return importlib.import_module(module)
    except Exception as error:  # a missing shared library arrives as OSError or RuntimeError
        if isinstance(error, ModuleNotFoundError) and error.name == library:
            raise BackendError(
                f"it is not installed (run `pip install '.[{library}]'` in the checkout)"
            ) from error
        raise BackendError(f"importing it fails with {type(error).__name__}: {error}") from error
