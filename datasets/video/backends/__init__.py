"""The decoders by name, and the fallback from one that cannot be used."""

from typing import Any, ClassVar

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.video.backends.base import Decoder, DecodingError, Unusable
from trackpolicy.datasets.video.backends.counting import DecordDecoder, TorchCodecDecoder
from trackpolicy.datasets.video.backends.ffmpeg import FFmpegDecoder
from trackpolicy.datasets.video.backends.opencv import OpenCVDecoder
from trackpolicy.datasets.video.backends.pyav import PyAVDecoder
from trackpolicy.datasets.video.probe import VideoInfo

__all__ = ["Decoder", "DecodingError", "check_backend", "choose_decoder"]

_fallbacks = WarnOnce()

_DECODERS: dict[str, type[Decoder]] = {
    "pyav": PyAVDecoder,
    "torchcodec": TorchCodecDecoder,
    "decord": DecordDecoder,
    "opencv": OpenCVDecoder,
    "ffmpeg": FFmpegDecoder,
    "torchvision_av": PyAVDecoder,
}


def check_backend(backend: str, options: dict[str, Any]) -> None:
    """Refuse a misspelt backend or option."""
    if backend not in _DECODERS:
        known = ", ".join(dict.fromkeys(decoder.name for decoder in _DECODERS.values()))
        raise InputError(f"There is no video backend {backend!r}. Use one of: {known}.")
    defaults = _DECODERS[backend].defaults
    for name, value in options.items():
        if name not in defaults:
            raise InputError(
                f"The video backend {backend} has no option {name!r}. "
                f"It takes: {', '.join(defaults)}."
            )
        if name == "threads" and not (isinstance(value, int) and value >= 0):
            raise InputError(f"threads={value!r} is not a count. Give 1 or more, or 0 for all.")


def choose_decoder(info: VideoInfo, backend: str, options: dict[str, Any]) -> Decoder:
    """The decoder asked for or else PyAV, which reads every file that has passed the probe."""
    check_backend(backend, options)
    decoder = _DECODERS[backend](info, options)
    try:
        if backend == "torchvision_av":
            raise Unusable("torchvision has dropped it, and it repeated HEVC's first frame")
        if info.interlaced and backend != "pyav":
            raise Unusable("the video is interlaced, which not every backend converts correctly")
        decoder.check()
    except Unusable as cause:
        _fallbacks.warn(f"Reading video with pyav instead of {backend}: {cause}")
        return PyAVDecoder(info, {"threads": decoder.options["threads"]})
    return _Verified(decoder) if decoder.options.get("verify") else decoder


class _Verified(Decoder):
    """A decoder that would paper over damage, with PyAV decoding alongside to report it."""

    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder.info, decoder.options)
        self.name = decoder.name
        self._decoder = decoder
        self._witness = PyAVDecoder(decoder.info, {"threads": decoder.options["threads"]})

    def read(self, index: int) -> np.ndarray:
        self._witness.decode(index)
        return self._decoder.read(index)

    def close(self) -> None:
        self._witness.close()
        self._decoder.close()

    def unopened(self) -> Decoder:
        return _Verified(self._decoder.unopened())
