"""Choosing frames by their times."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from trackpolicy.common.errors import InputError

Frame = TypeVar("Frame")

_ROUNDING = 1e-5  # of a step; keeps a frame that starts a step from falling into the one before


def usual_rate(times: np.ndarray) -> float:
    """Events a second among two or more rising `times`, leaving gaps and bursts aside."""
    intervals = np.diff(times)
    typical = np.quantile(intervals, 0.5, method="lower")
    # A mean undoes the rounding of each time.
    return 1 / float(intervals[np.abs(intervals - typical) < typical / 4].mean())


def nearest_frames(times: np.ndarray, wanted: np.ndarray, tolerance: float) -> np.ndarray:
    """For each `wanted` time, the nearest of the ascending `times`, or -1 if none is near enough.

    The tolerance grows by what storing a time as float32 may have cost it.
    """
    wanted = np.asarray(wanted, np.float64)
    later = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    earlier = (later - 1).clip(min=0)
    nearest = np.where(wanted - times[earlier] <= times[later] - wanted, earlier, later)
    allowed = tolerance + np.abs(times[nearest]) * np.finfo(np.float32).eps
    return np.where(np.abs(times[nearest] - wanted) <= allowed, nearest, -1)


def align_to_steps(
    frames: Iterable[tuple[float, Frame]],
    dt: float,
    steps: int | None = None,
    start: float = 0.0,
    max_repeats: int = 10,
) -> Iterator[Frame]:
    """Stream one frame for each control step of `dt` seconds, from (time, frame) pairs in order.

    A step takes the first frame that falls in it, or else the next later one. If the frames run
    out before `steps`, the last is repeated for at most `max_repeats` steps.
    """
    if not dt > 0:
        raise InputError(f"A control step must last more than 0 s, not {dt}.")
    limit = math.inf if steps is None else steps
    done = 0
    for time, frame in frames:
        step = math.floor((time - start) / dt + _ROUNDING)
        while done <= step and done < limit:
            yield frame
            done += 1
        if done == limit:
            return
    if steps is None or done == steps:
        return
    if done == 0 or steps - done > max_repeats:
        raise InputError(f"The frames cover only {done} of {steps} steps of {dt:g} s.")
    for _ in range(steps - done):
        yield frame
