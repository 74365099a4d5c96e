"""OpenCV's VideoCapture."""

from typing import Any, ClassVar

import cv2
import numpy as np

from trackpolicy.datasets.video.backends.base import (
    BackendError,
    DecodingError,
    FrameRun,
    SeekingDecoder,
)


class OpenCVDecoder(SeekingDecoder):
    defaults: ClassVar[dict[str, Any]] = {"threads": 1, "verify": True}
    seek_cost = 30

    def open(self) -> None:
        capture = self._capture()
        decodes = capture.grab()
        capture.release()
        if not decodes:
            raise BackendError(f"this build of OpenCV does not decode {self.info.codec}")

    def _capture(self) -> cv2.VideoCapture:
        settings = [cv2.CAP_PROP_N_THREADS, self.options["threads"]]
        capture = cv2.VideoCapture(str(self.info.path), cv2.CAP_FFMPEG, settings)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        return capture

    def _frames_from(self, keyframe: int) -> FrameRun:
        capture = self._capture()

        def pixels() -> np.ndarray:
            retrieved, frame = capture.retrieve()
            if not retrieved:
                raise DecodingError("OpenCV gives no pixels")
            return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

        start = self.info.times[0]  # OpenCV's clock starts at the first frame
        try:
            if keyframe:
                capture.set(cv2.CAP_PROP_POS_MSEC, 1000 * (self.info.times[keyframe] - start))
            while capture.grab():
                yield start + capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, pixels
        finally:
            capture.release()
