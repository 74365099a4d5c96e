"""The decoders by name."""

from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.video.backends.base import BackendError, Decoder
from trackpolicy.datasets.video.backends.counting import DecordDecoder, TorchCodecDecoder
from trackpolicy.datasets.video.backends.ffmpeg import FFmpegDecoder
from trackpolicy.datasets.video.backends.opencv import OpenCVDecoder
from trackpolicy.datasets.video.backends.pyav import PyAVDecoder
from trackpolicy.datasets.video.probe import VideoInfo

_DECODERS: dict[str, type[Decoder]] = {
    "pyav": PyAVDecoder,
    "torchcodec": TorchCodecDecoder,
    "decord": DecordDecoder,
    "opencv": OpenCVDecoder,
    "ffmpeg": FFmpegDecoder,
}


def check_backend(backend: str, options: dict[str, Any]) -> None:
    """Refuse a misspelt backend or option."""
    if backend not in _DECODERS:
        raise InputError(f"There is no video backend {backend!r}. Use: {', '.join(_DECODERS)}.")
    defaults = _DECODERS[backend].defaults
    for name, value in options.items():
        if name not in defaults:
            raise InputError(
                f"The video backend {backend} has no option {name!r}. "
                f"It takes: {', '.join(defaults)}."
            )
        if name == "threads" and not (isinstance(value, int) and value >= 0):
            raise InputError(f"threads={value!r} is not a count. Give 1 or more, or 0 for all.")


def open_decoder(info: VideoInfo, backend: str, options: dict[str, Any]) -> Decoder:
    """Raises InputError if the backend is missing, or would misread this file."""
    check_backend(backend, options)
    try:
        if info.interlaced and backend != "pyav":
            raise BackendError(
                "the video is interlaced, which only pyav is sure to convert correctly"
            )
        return _DECODERS[backend](info, _DECODERS[backend].defaults | options)
    except BackendError as cause:
        raise InputError(
            f"The video backend {backend} cannot read {info.path}: {cause}. Use pyav, the default."
        ) from cause
