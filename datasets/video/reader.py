"""Frame-exact reading of one video, whichever library decodes it."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.video.backends import open_decoder
from trackpolicy.datasets.video.backends.base import Decoder, DecodingError
from trackpolicy.datasets.video.backends.pyav import PyAVDecoder
from trackpolicy.datasets.video.probe import probe
from trackpolicy.datasets.video.timing import nearest_frames

# The backend's, and PyAV's beside one that would hide damage, to report it.
_Decoders = tuple[Decoder, PyAVDecoder | None]
# Those that came through a fork. Freeing one would wait for threads that only the parent has.
_INHERITED: list[_Decoders | None] = []


class VideoReader:
    """Gives upright uint8 RGB frames by index or by time. Use one reader in each thread.

    `options` go to the backend. A truncated file is refused, unless `allow_truncated` asks for
    the frames before the cut. A reader can be pickled or forked; the copy opens the file anew.
    """

    def __init__(
        self,
        path: Path | str,
        backend: str = "pyav",
        *,
        allow_truncated: bool = False,
        **options: Any,
    ) -> None:
        self.info = probe(path)
        if self.info.truncated and not allow_truncated:
            raise self.info.truncation_error()
        self.backend, self._options = backend, options
        self._process = os.getpid()
        self._decoders: _Decoders | None = self._open()

    def __len__(self) -> int:
        return len(self.info)

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.stream(range(len(self)))

    def stream(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        """Frames (H, W, 3) one at a time, in constant memory. Ascending order is fastest."""
        previous, frame = None, None
        for index in indices:
            index = self._checked(index)
            if frame is None or index != previous:
                previous, frame = index, self._read(index)
            yield frame

    def frames_at(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Frames (N, H, W, 3) in the order asked for. Negative indices count from the end."""
        wanted = np.array([self._checked(index) for index in indices], int)
        order = np.argsort(wanted, kind="stable")
        frames = np.empty((len(wanted), *self.info.size, 3), np.uint8)
        for position, frame in zip(order, self.stream(wanted[order]), strict=True):
            frames[position] = frame
        return frames

    def frames_at_times(
        self, times: Sequence[float] | np.ndarray, tolerance: float | None = None
    ) -> np.ndarray:
        """The frames (N, H, W, 3) nearest to `times`, in seconds on the file's own clock.

        Each must lie within `tolerance` seconds, by default half the usual frame interval.
        """
        own = self.info.times
        if tolerance is None:  # a stored time may be half a tick off
            tolerance = 0.5 / self.info.fps + min(float(self.info.time_base or 0), 0.001) / 2
        indices = nearest_frames(own, np.asarray(times), tolerance)
        if (indices < 0).any():
            raise InputError(
                f"{self.info.path} has no frame within {tolerance:.4g} s of "
                f"{times[int(np.argmin(indices))]:.6g} s. Its frames run from {own[0]:.6g} to "
                f"{own[-1]:.6g} s. Ask for another time, or give a larger tolerance."
            )
        return self.frames_at(indices)

    def read_all(self) -> tuple[np.ndarray, np.ndarray]:
        """Every frame (T, H, W, 3), and their times (T,) in seconds."""
        return self.frames_at(np.arange(len(self))), self.info.times.copy()

    def close(self) -> None:
        """Release the file. A later read opens it again."""
        if self._decoders and self._process == os.getpid():
            for decoder in filter(None, self._decoders):
                decoder.close()
            self._decoders = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_decoders": None}

    def _checked(self, index: int) -> int:
        if isinstance(index, bool) or not hasattr(index, "__index__"):
            raise TypeError(f"Frame indices must be whole numbers, not {index!r}.")
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"{self.info.path} has {len(self)} frames, and no frame {index}.")
        return index % len(self)

    def _open(self) -> _Decoders:
        decoder = open_decoder(self.info, self.backend, self._options)
        verifies = decoder.options.get("verify")
        return decoder, PyAVDecoder(self.info, decoder.options) if verifies else None

    def _read(self, index: int) -> np.ndarray:
        if self._process != os.getpid():
            _INHERITED.append(self._decoders)
            self._decoders, self._process = None, os.getpid()
        decoder, verifier = self._decoders = self._decoders or self._open()
        try:
            if verifier:
                verifier.decode(index)
            frame = decoder.read(index)
            if frame.shape != (*self.info.size, 3):
                raise DecodingError(f"its size is {frame.shape[:2]}, not {self.info.size}")
        except DecodingError as error:
            self.close()
            raise InputError(
                f"{self.info.path}: {self.backend} cannot decode frame {index} of {len(self)}: "
                f"{error}. If the file is damaged, copy or download it again."
            ) from error
        return frame
