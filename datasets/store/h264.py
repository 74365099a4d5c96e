"""H.264 for reading at random: short groups, no B-frames, and one packet for each frame."""

import os
import threading
from fractions import Fraction
from typing import Any

import cv2
import numpy as np

from trackpolicy.datasets.images import Size

GROUP = 4  # frames from one keyframe to the next. It is part of the format
START = b"\0\0\0\1"

_PARAMETER_SET = 7  # the kind of unit that each keyframe begins with
_KEYFRAMES = f"keyint={GROUP}:min-keyint={GROUP}:scenecut=0:repeat-headers=1"
_OPTIONS = {
    "preset": "faster",
    "tune": "zerolatency,fastdecode",  # CABAC and deblocking save a tenth, and double the reading
    "crf": "25",
    # A network sees the error, so no bits go to what only looks better to people.
    "x264-params": f"{_KEYFRAMES}:psy=0:aq-mode=0:qcomp=1",
}
_decoders = threading.local()


class Encoder:
    """Odd sides are padded by one pixel. Colours are BT.601 of limited range, FFmpeg's default."""

    def __init__(self, size: Size) -> None:
        import av

        self._padding = [(0, size[0] % 2), (0, size[1] % 2), (0, 0)]
        self._context: Any = av.CodecContext.create("libx264", "w")
        self._context.height, self._context.width = (side + side % 2 for side in size)
        self._context.pix_fmt, self._context.options = "yuv420p", dict(_OPTIONS)
        self._context.framerate, self._context.time_base = Fraction(30), Fraction(1, 30)
        self._context.thread_count, self._count = 1, 0

    def __call__(self, frame: np.ndarray) -> bytes:
        import av

        frame = np.pad(frame, self._padding, "edge")
        planes, (height, width) = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420), frame.shape[:2]
        # OpenCV takes the colour of one pixel in four, so it is given their mean.
        means = cv2.resize(frame, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
        means = cv2.resize(means, (width, height), interpolation=cv2.INTER_NEAREST)
        planes[height:] = cv2.cvtColor(means, cv2.COLOR_RGB2YUV_I420)[height:]
        picture = av.VideoFrame.from_ndarray(np.asarray(planes, np.uint8), "yuv420p")
        picture.pts, self._count = self._count, self._count + 1
        (packet,) = self._context.encode(picture)
        return bytes(packet)


def is_keyframe(packet: bytes) -> bool:
    return len(packet) > len(START) and packet[len(START)] & 31 == _PARAMETER_SET


def decode(packet: bytes) -> Any:
    """Give it a keyframe, or the packet after the last one. Damage raises ValueError."""
    import av

    if getattr(_decoders, "process", None) != os.getpid():  # none is shared across a fork
        _decoders.process, _decoders.context = os.getpid(), av.CodecContext.create("h264", "r")
        _decoders.context.thread_count = 1
        _decoders.context.options = {"flags": "low_delay", "err_detect": "explode"}
    try:
        if not packet.startswith(START):  # an empty one would end the decoder
            raise ValueError("it is no H.264")
        (frame,) = _decoders.context.decode(av.Packet(packet))
    except (av.FFmpegError, ValueError) as error:
        _decoders.process = None
        raise ValueError(str(error)) from error
    return frame


def to_rgb(frame: Any, out: np.ndarray) -> None:
    height, width = out.shape[:2]
    if (frame.height, frame.width) == (height, width):
        cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420, out)
    elif (frame.height, frame.width) == (height + height % 2, width + width % 2):
        out[:] = cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420)[:height, :width]
    else:
        raise ValueError("it has the wrong size")
