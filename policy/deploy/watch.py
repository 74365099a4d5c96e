"""Noticing observations that are nothing like the training data."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from trackpolicy.datasets.spec.data_spec import Embodiment

_FAR = 2.0  # widths of the training range, beyond either of its ends
_NARROWEST = 0.1  # of an input's widest column: the width that an idle one is given
_BLANK = 6.0  # levels of deviation across a frame; a covered lens has only noise
_MOVED = 0.02  # of a column's width
_FROZEN_STEPS, _FROZEN_SECONDS = 6, 0.5


class Watch:
    """Give it the steps of a batch of B episodes in order."""

    def __init__(self, robot: Embodiment, fps: float | None) -> None:
        self._robot = robot
        self._patience = max(_FROZEN_STEPS, math.ceil(_FROZEN_SECONDS * (fps or 0)))
        self._frames: dict[str, np.ndarray] = {}
        self._repeats: dict[str, np.ndarray] = {}  # (B,) by camera
        self._states: dict[str, np.ndarray] = {}  # (B, S), when each picture last changed

    def __call__(self, step: Mapping[str, np.ndarray]) -> dict[str, str]:
        """What is wrong, by input."""
        faults, size = {}, len(next(iter(step.values())))
        states = [np.zeros((size, 0))]
        for key in (key for key in step if key in self._robot.statistics):
            values, low, high, widths = self._columns(key, step[key])
            states.append((values / widths).reshape(size, -1))
            far = np.argwhere(np.maximum(low - values, values - high) > _FAR * widths)
            for *_, column in far[:1]:
                names = self._robot.schema.arrays[key].columns
                faults[key] = (
                    f"Column {repr(names[column]) if names else column} of {key!r} is "
                    f"{values[tuple(far[0])]:.4g}, but training saw {low[column]:.4g} to "
                    f"{high[column]:.4g}. Check its units and the order of the columns."
                )
        for camera in (key for key in step if key in self._robot.schema.cameras):
            for fault in self._camera_faults(camera, step[camera], np.hstack(states)):
                faults[camera] = f"Camera {camera!r} {fault}. Check that it is connected and open."
        return faults

    def _columns(self, key: str, values: np.ndarray) -> tuple[np.ndarray, ...]:
        values = values.reshape(len(values), -1, (1, *values.shape[1:])[-1])
        figures = self._robot.statistics[key]
        low, high = (np.array(figures[end][: values.shape[2]]) for end in ("min", "max"))
        narrowest = max(_NARROWEST * (high - low).max(), 0.01 * np.abs(high).max(), 1e-6)
        return values, low, high, np.maximum(high - low, narrowest)

    def _camera_faults(self, camera: str, frames: np.ndarray, state: np.ndarray) -> Iterator[str]:
        same = np.zeros(len(frames), bool)
        if (last := self._frames.get(camera)) is not None:
            same = np.array([np.array_equal(*pair) for pair in zip(frames, last, strict=True)])
        self._frames[camera] = frames
        repeats = self._repeats[camera] = (self._repeats.get(camera, 0) + 1) * same
        then = self._states[camera] = np.where(same[:, None], self._states.get(camera, 0), state)
        if ((repeats >= self._patience) & (np.abs(state - then) > _MOVED).any(axis=1)).any():
            yield f"is frozen: it has repeated one frame {repeats.max()} times as the robot moved"
        stride = max(1, min(frames.shape[1:3]) // 24)
        sample = frames[:, ::stride, ::stride].reshape(len(frames), -1, 3)
        if ((sample.std(axis=1) < _BLANK) & (np.ptp(sample, axis=1) < 8 * _BLANK)).all(1).any():
            yield "is blank: it shows one colour, such as black"
