"""Noticing observations that are nothing like the training data."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.terminal import some
from trackpolicy.datasets.spec.data_spec import Embodiment
from trackpolicy.datasets.spec.fields import INSTRUCTION
from trackpolicy.policy.deploy.usual import Usual, sampled
from trackpolicy.policy.features.language import TextEncoder

POINTS = "points"  # the key of a fault of the points that are found in the frames

_FAR = 2.0  # widths of the training range, beyond either of its ends
_ENOUGH_STEPS = 30  # the range of fewer says little, so it may be left by more
_NARROWEST = 0.1  # of an input's widest column: the width that an idle one is given
_OUTSIDE = 0.04  # likewise: so far beyond the range, the robot may have left the picture
_BLANK = 6.0  # levels of deviation across a frame; a covered lens has only noise
_MOVED = 0.02  # of a column's width
_CUT_LEVELS, _CUT_SHARE = 20, 1 / 3  # a cut changes this share of the pixels by so many levels
_MOTION_LEVELS, _MOTION_SHARE = 40, 0.005  # likewise a robot that moves, and noise does not
_LED = 0.15  # of a column's width: the motion of the rest, with which no array stays the same
_UNITS = (180 / math.pi, 100.0, 1000.0)  # radians for degrees, and metres for smaller lengths
_FROZEN_STEPS, _FROZEN_SECONDS = 6, 0.5
_HIDDEN_STEPS, _HIDDEN_SECONDS = 12, 3.0
_ALIKE = 0.3  # the cosine between the embeddings of two instructions


class Fault(NamedTuple):
    message: str
    episodes: np.ndarray  # bool (B,): which of the batch have it


class ObservationChecks:
    """Give it the steps of a batch of B episodes in order.

    longest  by condition, such as "front blank", the most steps on end that it has held so far
    """

    def __init__(self, robot: Embodiment, fps: float | None, usual: Usual | None = None) -> None:
        self._robot, self._usual = robot, usual or Usual({}, {}, math.inf)
        self._far = _FAR * max(1, _ENOUGH_STEPS / self._usual.steps)
        self._frozen = max(_FROZEN_STEPS, math.ceil(_FROZEN_SECONDS * (fps or 0)))
        self._hidden = max(_HIDDEN_STEPS, math.ceil(_HIDDEN_SECONDS * (fps or 0)))
        self._frames: dict[str, np.ndarray] = {}
        self._states: dict[str, np.ndarray] = {}  # (B, S), when each picture last changed
        self._arrays: dict[str, np.ndarray] = {}  # (B, S) of the last step
        self._others: dict[tuple[str, str], np.ndarray] = {}  # one, when another last changed
        self._runs: dict[str, np.ndarray] = {}  # (B,) by condition
        self._cuts: dict[str, np.ndarray] = {}  # (B,): whether the whole picture has just changed
        self._has_seen = self._lost_in_a_cut = np.zeros(1, bool)
        self.longest: dict[str, int] = {}

    def __call__(
        self, step: Mapping[str, np.ndarray], is_driven: np.ndarray | bool = False
    ) -> dict[str, Fault]:
        """What is wrong, by input. `is_driven` (B,) says whether the robot was told to move."""
        faults, size = {}, len(next(iter(step.values())))
        states, is_inside = dict[str, np.ndarray](), np.ones(size, bool)
        for key in (key for key in step if key in self._robot.statistics):
            values, low, high, widths = self._columns(key, step[key])
            states[key] = (values / widths).reshape(size, -1)
            beyond = np.maximum(low - values, values - high)
            is_inside &= ~(beyond > _OUTSIDE * widths.max()).any(axis=(1, 2))
            far = (beyond > self._far * widths) | _in_other_units(values, low, high, widths)
            for *place, column in np.argwhere(far)[:1]:
                names = self._robot.schema.arrays[key].columns
                message = (
                    f"Column {repr(names[column]) if names else column} of {key!r} is "
                    f"{values[*place, column]:.4g}, but training saw {low[column]:.4g} to "
                    f"{high[column]:.4g}. Check its units and the order of the columns."
                )
                faults[key] = Fault(message, far.any(axis=(1, 2)))
        samples = {c: sampled(step[c]) for c in step if c in self._robot.schema.cameras}
        for key in (key for key, values in states.items() if values.shape[1] > 1):
            if (episodes := self._is_frozen(key, states, samples, is_driven)).any():
                message = f"{key!r} has stopped updating while the robot moves. Check its source."
                faults[key] = Fault(message, episodes)
        state = np.hstack([np.zeros((size, 0)), *states.values()])
        for camera, sample in samples.items():
            found = self._camera_faults(camera, step[camera], sample, state, is_inside)
            for what, episodes in found:
                if episodes.any():
                    message = f"Camera {camera!r} {what}. Check that it is connected and open."
                    faults[camera] = Fault(message, episodes)
        return faults

    def points(self, visible: np.ndarray, cameras: Collection[str] = ()) -> dict[str, Fault]:
        """After each step, from bool (B, N): which points were found in these `cameras`.

        The robot may hide them all for a while, but then the rest of the picture stays.
        """
        lost = visible.sum(axis=1) == 0
        self._has_seen = self._has_seen | ~lost
        is_cut = np.all([self._cuts[camera] for camera in cameras], axis=0) if cameras else False
        self._lost_in_a_cut = lost & (self._lost_in_a_cut | is_cut)
        patience = np.where(self._lost_in_a_cut, 0, self._hidden)
        unseen = self._lasts("points unseen", ~self._has_seen, 0)
        episodes = unseen | self._lasts("points lost", lost, patience)
        message = (
            "Every point is lost. Check that each camera is the one that its name says and has not "
            "moved, and that the objects are in view."
        )
        return {POINTS: Fault(message, episodes)} if episodes.any() else {}

    def instructions(self, given: np.ndarray, text: TextEncoder) -> dict[str, Fault]:
        """Of strings (B,), those that the policy's encoder finds unlike all that were trained."""
        known = self._usual.instructions
        if not known or {*given.tolist()} <= {*known}:
            return {}
        likeness = (text.embed(given) @ text.embed(np.array(known)).T).amax(1).numpy()
        if not (episodes := (likeness < _ALIKE) & ~np.isin(given, known)).any():
            return {}
        message = (
            f"The instruction {str(given[episodes][0])!r:.80} is unlike those that were trained, "
            f"which are {some([*map(repr, known)])}."
        )
        return {INSTRUCTION: Fault(message, episodes)}

    def _is_frozen(
        self,
        key: str,
        states: dict[str, np.ndarray],
        samples: dict[str, np.ndarray],
        is_driven: np.ndarray | bool,
    ) -> np.ndarray:
        """bool (B,): it has kept its very values, while another input shows the robot moving."""
        same = np.equal(states[key], self._arrays.get(key, np.nan)).all(axis=1)
        self._arrays[key], moved = states[key], np.zeros(len(same), bool)
        for name, now in (states | samples).items():
            then = self._others.get((key, name), now).copy()
            then[~same] = now[~same]
            self._others[key, name] = then
            if name in samples:  # someone may pass by a robot that rests
                moved |= (_changed(now, then, _MOTION_LEVELS) > _MOTION_SHARE) & is_driven
            else:  # one number alone may be a gripper's, which moves while the arm rests
                moved |= (np.abs(now - then) > _LED).any(axis=1) & (now.shape[1] > 1)
        return self._lasts(f"{key} frozen", same, self._frozen - 1) & moved

    def _lasts(
        self, condition: str, holds: np.ndarray, least: Any, counts: Any = True
    ) -> np.ndarray:
        """bool (B,): where it has held for more than `least` steps, and twice as long as usual."""
        runs = self._runs[condition] = (self._runs.get(condition, 0) + 1) * holds
        if longest := int((runs * counts).max()):
            self.longest[condition] = max(longest, self.longest.get(condition, 0))
        return counts & (runs > np.maximum(least, 2 * self._usual.longest.get(condition, 0)))

    def _columns(self, key: str, values: np.ndarray) -> tuple[np.ndarray, ...]:
        values = values.reshape(len(values), -1, (1, *values.shape[1:])[-1])
        figures = self._robot.statistics[key]
        low, high = (np.array(figures[end][: values.shape[2]]) for end in ("min", "max"))
        narrowest = max(_NARROWEST * (high - low).max(), 0.01 * np.abs(high).max(), 1e-6)
        return values, low, high, np.maximum(high - low, narrowest)

    def _camera_faults(
        self,
        camera: str,
        frames: np.ndarray,
        sample: np.ndarray,
        state: np.ndarray,
        is_inside: np.ndarray,
    ) -> Iterator[tuple[str, np.ndarray]]:
        same = np.zeros(len(frames), bool)
        if (last := self._frames.get(camera)) is not None:
            same = np.array([np.array_equal(*pair) for pair in zip(frames, last, strict=True)])
        self._frames[camera] = frames
        then = self._states[camera] = np.where(same[:, None], self._states.get(camera, 0), state)
        moved = (np.abs(state - then) > _MOVED).any(axis=1)
        frozen = self._lasts(f"{camera} frozen", same & is_inside, self._frozen - 1, moved)
        yield "is frozen: it keeps repeating one frame as the robot moves", frozen
        before = sample if last is None or last.shape != frames.shape else sampled(last)
        self._cuts[camera] = _changed(sample, before, _CUT_LEVELS) > _CUT_SHARE
        plain = ((sample.std(axis=1) < _BLANK) & (np.ptp(sample, axis=1) < 8 * _BLANK)).all(axis=1)
        for row in np.flatnonzero(plain):  # the sample may have missed a small object
            plain[row] = np.ptp(frames[row], axis=(0, 1)).max() < 16 * _BLANK
        yield (
            "is blank: it shows one colour, such as black",
            self._lasts(f"{camera} blank", plain, 0),
        )


def _changed(sample: np.ndarray, before: np.ndarray, levels: int) -> np.ndarray:
    """(B,): the share of the pixels that differ by more than `levels`."""
    return (np.abs(sample - before).max(axis=2) > levels).mean(axis=1)


def _in_other_units(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """bool (B, N, S): those that are too small, if one factor would put all in their range."""
    scaled = values * np.array([1, *_UNITS])[:, None, None, None]
    is_out, *others = np.maximum(low - scaled, scaled - high) > _NARROWEST * widths
    is_mended = ~(is_out & np.array(others)).any(axis=3).all(axis=0)
    return is_out & (is_mended & (is_out.sum(axis=2) >= 2))[..., None]
