"""Small videos whose frames carry their own numbers."""

import os
import sys
from fractions import Fraction

import av
import numpy as np

from support.frames import painted_frame

SIZE = (64, 96)
_SETTINGS = {
    "libx264": {"x264-params": "scenecut=0:b-adapt=0:bframes=2"},
    "libx265": {"x265-params": "log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"},
    "libsvtav1": {"preset": "10", "crf": "20", "svtav1-params": "lp=1"},
    "mpeg4": {"b": "1M"},
}


def write_clip(path, numbers, fps=30, *, times=None, codec="libx264", size=SIZE, **settings):
    """A frame for each of `numbers`, at `times` (whole milliseconds, in seconds) if given.

    `turn` and `mirror` set the display matrix; other `settings` go to the encoder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    muxing = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    turn, mirror = settings.pop("turn", 0), settings.pop("mirror", False)
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, fps, {"g": "10"} | _SETTINGS.get(codec, {}) | settings)
        stream.height, stream.width = size
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if times is not None and path.suffix != ".avi":  # whose tick is one frame
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        for position, number in enumerate(numbers):
            frame = av.VideoFrame.from_ndarray(painted_frame(number, size), format="rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(times[position] * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if sys.platform == "linux":  # SVT-AV1 gives a root caller real-time priority, and leaves it so
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def decode_plainly(path):
    """Frames and times, straight from the decoder and without trackpolicy."""
    with av.open(str(path)) as container:
        decoded = [
            (np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90), frame.time)
            for frame in container.decode(video=0)
        ]
    return np.stack([frame for frame, _ in decoded]), np.array([time for _, time in decoded])


def packet_spans(path):
    """Each packet's first byte and size, in file order."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def cut(path, packet, share=0.5):
    """Truncate the file inside one of its packets."""
    start, size = packet_spans(path)[packet]
    path.write_bytes(path.read_bytes()[: start + int(size * share)])


def scramble(path, packet):
    """Overwrite most of a packet with noise."""
    start, size = packet_spans(path)[packet]
    content = bytearray(path.read_bytes())
    content[start + 8 : start + size] = np.random.default_rng(0).bytes(size - 8)
    path.write_bytes(content)
