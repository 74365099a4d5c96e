"""Choosing a codec for a source's frames, and encoding them."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import simplejpeg

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.guards import as_input_error
from trackpolicy.datasets.images import Size, decode_jpeg
from trackpolicy.datasets.limits import check_frame_size
from trackpolicy.datasets.sources.base import Camera
from trackpolicy.datasets.spec.schema import CameraSchema
from trackpolicy.datasets.store.codecs import CODECS

_SMALL_FRAME_PIXELS = 128 * 128  # JPEG's artefacts are as large as the objects in such a frame


@dataclass
class FrameEncoder:
    """Turns a source's frames into stored bytes.

    `auto` keeps a source's JPEG untouched where it can, stores small frames losslessly, and
    encodes the rest as `large` says.
    """

    codec: str = "auto"  # how frames are stored: auto, lossless, jpeg or video
    jpeg_quality: int = 90  # from 1 to 100
    large: str = "jpeg"  # what auto uses for large frames: jpeg or video. A store may hold both

    def __post_init__(self) -> None:
        if self.codec not in (known := ("auto", *CODECS)):
            raise InputError(f"ingest.codec={self.codec} is unknown. Use: {', '.join(known)}.")
        if self.large not in ("jpeg", "video"):
            raise InputError(f"ingest.large={self.large} is unknown. Use jpeg or video.")
        if self.jpeg_quality not in range(1, 101):
            raise InputError(f"ingest.jpeg_quality is {self.jpeg_quality}. Use 1 to 100.")

    def encode(self, name: str, camera: Camera) -> tuple[CameraSchema, Iterator[bytes]]:
        """The camera's schema, which its first frame settles, and a stream of encoded frames."""
        frames = iter(camera.read())
        first = next(frames, None)
        if first is None:
            raise InputError(f"Camera {name!r} has no frames. Repair or exclude the episode.")
        source_size = _size_of(first, name, 0)
        check_frame_size(*source_size, f"Camera {name!r}")
        size = camera.transform.size or source_size
        untouched = isinstance(first, bytes) and not camera.transform.changes(source_size)
        codec = self.codec
        if codec == "auto":
            small = size[0] * size[1] <= _SMALL_FRAME_PIXELS
            codec = ("jpeg" if untouched else "lossless") if small else self.large
        schema = CameraSchema(size, codec, source_size, camera.transform)
        return schema, self._stream(name, itertools.chain([first], frames), schema)

    def _stream(
        self, name: str, frames: Iterable[np.ndarray | bytes], schema: CameraSchema
    ) -> Iterator[bytes]:
        keeps_jpeg = schema.codec == "jpeg" and not schema.transform.changes(schema.source_size)
        encode = CODECS[schema.codec].encoder(schema.size, self.jpeg_quality)
        for index, frame in enumerate(frames):
            if (size := _size_of(frame, name, index)) != schema.source_size:
                raise InputError(
                    f"Frame {index} of camera {name!r} has size {size}, but the first has "
                    f"{schema.source_size}. Repair or exclude the episode."
                )
            # A JPEG without its end marker may be cut short: only decoding tells.
            if isinstance(frame, bytes) and keeps_jpeg and frame.endswith(b"\xff\xd9"):
                yield frame
            elif isinstance(frame, bytes):
                with _reporting_damage(name, index):
                    pixels = decode_jpeg(frame)
                yield frame if keeps_jpeg else encode(schema.transform(pixels))
            else:
                yield encode(schema.transform(frame))


def _size_of(frame: np.ndarray | bytes, camera: str, index: int) -> Size:
    if isinstance(frame, bytes):
        with _reporting_damage(camera, index):
            return simplejpeg.decode_jpeg_header(frame)[:2]
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(
            f"Frame {index} of camera {camera!r} is {frame.dtype} {frame.shape}, "
            "not uint8 (H, W, 3). Map it as an array instead."
        )
    return frame.shape[0], frame.shape[1]


def _reporting_damage(camera: str, index: int) -> AbstractContextManager[None]:
    problem = f"Frame {index} of camera {camera!r} is a damaged JPEG"
    return as_input_error(ValueError, problem, "Repair or exclude the episode.")
