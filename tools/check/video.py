"""Cameras that show nothing, or the same thing while the robot moves."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from trackpolicy.datasets.images import resize
from trackpolicy.datasets.recording import Recording
from trackpolicy.tools.check.findings import ERROR, WARNING, Finding, at_steps

_WORKING_SIDE = 128  # at most; averaging removes noise, yet a small moving object still shows
_BLACK_MEAN, _BLACK_PEAK = 8, 32  # of 255
_VIDEO_BLACK = 20  # limited-range black that was never expanded is 16
_SAME_MEAN, _SAME_PEAK = 0.75, 12  # what a lossy codec does to a picture that does not change
_KEYFRAME_PEAK = 56  # and what it does when it encodes that picture afresh
_FROZEN_SECONDS, _FROZEN_STEPS = 0.5, 6  # a camera slower than the robot repeats fewer


@dataclass(frozen=True)
class VideoSummary:
    """What is kept of a camera's T frames."""

    black: np.ndarray  # bool (T,)
    repeats: np.ndarray  # bool (T,): equal to the frame before
    still: np.ndarray  # bool (T,): no different from those before, but for what a codec does
    digest: bytes
    samples: list[np.ndarray]  # the first, middle and last frame
    opening: float  # mean levels by which the second frame differs from the first
    usual: float  # the most by which any of the next few differs from the one before

    @property
    def thumbnails(self) -> np.ndarray:
        """uint8 (3, 8, 8, 3), of the samples."""
        return np.array([resize(each, (8, 8)) for each in self.samples])


def summarize_video(episode: Recording, camera: str) -> VideoSummary:
    steps = len(episode)
    black, repeats, still, faint = np.zeros((4, steps), bool)
    digest, samples = hashlib.blake2b(digest_size=16), []
    previous, changes = None, []
    for step, frame in enumerate(episode.stream(camera)):
        factor = math.ceil(max(frame.shape) / _WORKING_SIDE)
        small = resize(frame, (max(1, frame.shape[0] // factor), max(1, frame.shape[1] // factor)))
        small = np.array(small, order="C")  # a reader may reuse its buffer
        peak = small.max()
        black[step] = peak <= _VIDEO_BLACK or (peak <= _BLACK_PEAK and small.mean() <= _BLACK_MEAN)
        if previous is None:
            anchor = origin = small
        else:
            repeats[step] = np.array_equal(small, previous)
            changes += [cv2.absdiff(small, previous).mean()] if step < 8 else []
            change = cv2.absdiff(small, anchor)
            still[step] = change.max() <= _SAME_PEAK and change.mean() <= _SAME_MEAN
            faint[step] = cv2.absdiff(small, origin).max() <= _KEYFRAME_PEAK
            anchor, origin = anchor if still[step] else small, origin if faint[step] else small
        previous = small
        digest.update(small.data)
        samples += [np.array(frame) for at in (0, steps // 2, steps - 1) if at == step]
    still[1:-1] |= faint[1:-1] & still[:-2] & still[2:]  # a keyframe is no movement
    opening, usual = max(changes[:1], default=0.0), max(changes[1:], default=np.inf)
    return VideoSummary(black, repeats, still, digest.digest(), samples, opening, usual)


def video_faults(
    episode: Recording, camera: str, video: VideoSummary, speed: np.ndarray | None
) -> Iterator[Finding]:
    """`speed` (T - 1,) is the robot's, where it is known."""
    frozen = _frozen(video, speed, episode.fps)
    moving = "" if speed is None else ", while the robot moves"
    for kind, steps, error_share, message in (
        ("black_video", video.black, 0.1, "The picture is black at {}."),
        ("frozen_video", frozen, 0.5, f"The picture stays the same at {{}}{moving}."),
    ):
        if steps.any():
            severity = ERROR if steps.mean() >= error_share else WARNING
            first, text = int(steps.argmax()), message.format(at_steps(steps))
            yield Finding(kind, severity, episode.id, camera, first, text)


def _frozen(video: VideoSummary, speed: np.ndarray | None, fps: float | None) -> np.ndarray:
    steps = len(video.still)
    frozen = np.zeros(steps, bool)
    shortest = min(max(_FROZEN_STEPS, _FROZEN_SECONDS * (fps or 0)), max(steps, 3))
    starts = np.flatnonzero(~video.still).tolist()
    for start, stop in zip(starts, [*starts[1:], steps], strict=True):
        if stop - start < shortest or video.black[start]:
            continue
        if stop - start == steps:
            frozen[:] = True
        elif speed is None:  # a scene may be at rest, but a sensor's noise never is
            frozen[start:stop] = video.repeats[start + 1 : stop].all()
        else:
            frozen[start:stop] = np.median(speed[start : stop - 1]) > 0.3 * speed.mean()
    return frozen
