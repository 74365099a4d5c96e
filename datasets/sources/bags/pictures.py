"""Frames and depth maps out of the messages of one camera."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import cv2
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.guards import as_input_error
from trackpolicy.datasets.limits import check_frame_size
from trackpolicy.datasets.sources.bags.files import Message

STILLS, VIDEOS = ("Image", "CompressedImage"), ("CompressedVideo", "FFMPEGPacket")

Picture = np.ndarray | bytes  # uint8 RGB (H, W, 3), a depth map (H, W), or a JPEG

_DEPTHS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
_COLOURS = {  # by encoding: bytes to a pixel, and the way to RGB
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb8": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGRBG2RGB),
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2RGB_YUY2)),
}
_PNG, _JPEG = b"\x89PNG", b"\xff\xd8"
_CODECS = {"264": "h264", "265|hevc": "hevc", "av1": "libdav1d", "vp9": "vp9"}


def pictures(messages: Iterable[Message], wanted: Any) -> Iterator[tuple[int, Picture]]:
    """By the number of its message, each picture that is `wanted` and can be decoded."""
    for first in (numbered := enumerate(messages)):
        every = chain([first], numbered)
        if first[1].kind.endswith(VIDEOS):
            frames = ((n, frame) for n, frame in _video(every) if n in wanted)
            yield from ((n, frame.to_ndarray(format="rgb24")) for n, frame in frames)
        else:
            yield from ((n, _still(each.decode())) for n, each in every if n in wanted)


def _still(image: Any) -> Picture:
    if not hasattr(image, "encoding"):
        return _compressed(image.data.tobytes(), image.format)
    check_frame_size(image.height, image.width, "An image")
    if image.data.size != image.height * image.step:
        raise InputError(f"An image has {image.data.size} bytes, not {image.height * image.step}.")
    rows = image.data.reshape(image.height, image.step)
    if image.encoding in _DEPTHS:
        kind = np.dtype("<>"[image.is_bigendian] + _DEPTHS[image.encoding])
        return rows[:, : image.width * kind.itemsize].view(kind).astype(_DEPTHS[image.encoding])
    if image.encoding not in _COLOURS:
        raise InputError(
            f"Its encoding is {image.encoding}. Record one of: {', '.join(_COLOURS | _DEPTHS)}."
        )
    size, code = _COLOURS[image.encoding]
    pixels = rows[:, : image.width * size].reshape(image.height, image.width, size)
    return np.ascontiguousarray(pixels) if code is None else cv2.cvtColor(pixels, code)


def _compressed(data: bytes, form: str) -> Picture:
    if data.startswith(_JPEG):
        return data
    start = max(data.find(_PNG, 0, 16), 0)  # compressedDepth has a header of 12 bytes
    picture = cv2.imdecode(np.frombuffer(data, np.uint8, offset=start), cv2.IMREAD_UNCHANGED)
    if picture is None:
        raise InputError(f"An image in the format {form!r} is neither a JPEG nor a sound PNG.")
    if start and form.startswith("32FC1"):  # it holds the quantized inverse
        scale, offset = np.frombuffer(data, "<f4", 2, 4)
        return np.where(picture > 0, scale / (picture - offset), np.nan).astype(np.float32)
    return picture if picture.dtype != np.uint8 else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)


def _video(messages: Iterable[tuple[int, Message]]) -> Iterator[tuple[int, Any]]:
    """A recording may begin between two keyframes, and then has no frames until the next."""
    import av

    decoder: Any = None
    has_begun = False
    with as_input_error(av.FFmpegError, "Its video is damaged", ""):
        for number, message in messages:
            content = message.decode()
            decoder = decoder or av.CodecContext.create(_codec(content), "r")
            packet = av.Packet(content.data.tobytes())
            packet.pts = number
            try:
                frames = decoder.decode(packet)
            except av.InvalidDataError:
                if has_begun:
                    raise
                continue
            has_begun |= bool(frames)
            yield from ((frame.pts, frame) for frame in frames)
        yield from ((frame.pts, frame) for frame in decoder.decode())


def _codec(content: Any) -> str:
    form = getattr(content, "format", None) or content.encoding
    for pattern, codec in _CODECS.items():
        if re.search(pattern, form):
            return codec
    raise InputError(f"Its video is {form}, and only H.264, H.265, AV1 and VP9 are read.")
