"""Whether a task is done or stuck, from the progress that its policy reports."""

import math

import numpy as np

_DONE = 0.99
_GAIN = 0.01  # of the task
_STUCK_SECONDS, _STUCK_STEPS = 5.0, 100  # without such a gain. A retry takes less


class Ending:
    """Give it the progress (B,) of each step in turn."""

    def __init__(self, fps: float | None) -> None:
        self._patience = max(_STUCK_STEPS, math.ceil(_STUCK_SECONDS * (fps or 0)))
        self._best, self._waited = np.zeros(1), np.zeros(1, int)
        self.done = self.stuck = np.zeros(1, bool)

    def update(self, progress: np.ndarray) -> None:
        has_gained, self.done = progress > self._best + _GAIN, progress >= _DONE
        self._best = np.where(has_gained, progress, self._best)
        self._waited = (self._waited + 1) * ~(has_gained | self.done)
        self.stuck = self._waited > self._patience
