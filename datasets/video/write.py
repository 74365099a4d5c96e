"""Writing frames as a video that any browser plays."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import numpy as np

from trackpolicy.common.files import atomic_file

_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for the conversion that it does by default


def write_video(path: Path | str, frames: Iterable[np.ndarray], fps: float) -> None:
    """Stream uint8 RGB frames (H, W, 3) into an H.264 MP4, which appears only when complete.

    Browsers play even sizes only, so an odd size gains a copy of its last row or column.
    """
    import av

    if not fps > 0:
        raise ValueError(f"{path}: fps must be positive, not {fps}.")
    remaining = iter(frames)
    first = next(remaining, None)
    if first is None:
        raise ValueError(f"{path}: there are no frames to write.")
    height, width = first.shape[:2]
    padding = ((0, height % 2), (0, width % 2), (0, 0))
    with (
        atomic_file(Path(path)) as draft,
        av.open(str(draft), "w", format="mp4", options={"movflags": "faststart"}) as container,
    ):
        rate = Fraction(float(fps)).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": "20", "preset": "veryfast"})
        codec = stream.codec_context
        codec.height, codec.width = height + height % 2, width + width % 2
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT601, _LIMITED_RANGE
        for index, frame in enumerate(chain([first], remaining)):
            if frame.dtype != np.uint8 or frame.shape != (height, width, 3):
                raise ValueError(
                    f"{path}: frame {index} is {frame.dtype} {frame.shape}, "
                    f"but the video takes uint8 {(height, width, 3)}."
                )
            even = np.pad(frame, padding, "edge") if height % 2 or width % 2 else frame
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(even), format="rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
