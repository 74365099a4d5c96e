"""Which numbers of the state are the hand's position, and which of the action command it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.arm import Arm
from trackpolicy.points.geometry.wrist import Wrist

_NAMED = [re.compile(rf"(^|[^a-z]){axis}($|[^a-z])", re.IGNORECASE) for axis in "xyz"]
_JOINT = re.compile(r"joint|qpos|shoulder|elbow|waist", re.IGNORECASE)
_LAGS = (0, 1, 2, 3, 4, 6)  # steps by which the hand may follow its commands
_SPAN = 6  # steps, over which velocities are compared with the hand's motion
_FITS = 0.6  # the share of that motion, or of the position, that the commands must explain
_USUAL_EXTENT_CM = 35.0
_PARTS: dict[str, Any] = {"hand": slice, "action": slice, "arm": Arm, "wrist": Wrist}


class Control(NamedTuple):
    key: str  # of the state
    hand: slice  # its two or three columns
    action: slice
    gain: float | None  # for velocities or deltas, the hand's motion in a step for a command of 1
    lag: int  # steps by which that motion follows the commands
    centimetre: float  # in the state's units
    stride: int = 1  # recorded steps to one of the policy's
    # With an arm, `hand` and `action` are columns that the recording lacks. Its joints give them.
    arm: Arm | None = None
    wrist: Wrist | None = None  # only if the hand turns with its object

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Control":
        parts = {key: kind(*values[key]) for key, kind in _PARTS.items() if values[key]}
        return cls(**values | parts)

    def to_json(self) -> dict[str, Any]:
        spans = {
            key: [own.start, own.stop]
            for key, own in (("hand", self.hand), ("action", self.action))
        }
        parts = {"arm": self.arm and [*self.arm], "wrist": self.wrist and [*self.wrist]}
        return self._asdict() | spans | parts

    @property
    def axes(self) -> int:
        return int(self.hand.stop - self.hand.start)

    @property
    def inertia(self) -> float:
        """The share of the motion that is still to come which a step leaves for later."""
        return self.lag / (self.lag + 1)

    def in_centimetres(self, states: np.ndarray) -> np.ndarray:
        """The hand's position (T, 3), from the state (T, S). A plane lies at a height of 0."""
        if self.arm:
            return self.arm.positions(states[:, self.arm.state])
        return np.pad(states[:, self.hand] / self.centimetre, ((0, 0), (0, 3 - self.axes)))


def find_control(
    states: Mapping[str, Sequence[np.ndarray]],
    names: Mapping[str, Sequence[str]],
    actions: Sequence[np.ndarray],
) -> Control:
    """From each episode's states (T, S) and actions (T, A). Raises CannotWarp if there is none."""
    found = []
    for key, columns in _positions(states, names):
        hands, axes = [each[:, columns] for each in states[key]], columns.stop - columns.start
        for first in range(actions[0].shape[1] - axes + 1):
            commands = [each[:, first : first + axes] for each in actions]
            for share, gain, lag in (_as_targets(hands, commands), _as_velocities(hands, commands)):
                control = Control(
                    key, columns, slice(first, first + axes), gain, lag, _centimetre(hands)
                )
                found.append((share, control))
    if not found:
        raise CannotWarp("no input holds the hand's position as x, y and z")
    share, control = max(found, key=lambda pair: pair[0])
    if share < _FITS:
        raise CannotWarp(f"no part of the action is a target or a velocity for {control.key!r}")
    return control


def _positions(
    states: Mapping[str, Sequence[np.ndarray]], names: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, slice]]:
    """Columns that are named so, or else the first of each state that is not named for joints."""
    for key, episodes in states.items():
        own, width = names.get(key, ()), episodes[0].shape[1]
        named = [
            slice(first, first + axes)
            for axes in (3, 2)
            for first in range(len(own) - axes + 1)
            if all(
                axis.search(name) for axis, name in zip(_NAMED, own[first:][:axes], strict=False)
            )
        ]
        if named:
            yield key, named[0]
        elif width >= 2 and not any(map(_JOINT.search, [key, *own[:3]])):
            yield key, slice(0, min(width, 3))


def _as_targets(hands: list[np.ndarray], commands: list[np.ndarray]) -> tuple[float, None, int]:
    hand, command = np.vstack(hands), np.vstack(commands)
    return 1 - float(np.square(hand - command).mean(0).sum() / (hand.var(0).sum() + 1e-12)), None, 0


def _as_velocities(hands: list[np.ndarray], commands: list[np.ndarray]) -> tuple[float, float, int]:
    """The gain is a high quantile, since a hand that presses on something goes less far."""
    best = 0.0, 1.0, 0
    for lag in _LAGS:
        sums = [np.cumsum(np.vstack([0 * each[:1], each]), axis=0)[:-1] for each in commands]
        push = np.vstack([(s[_SPAN:] - s[:-_SPAN])[: max(0, len(s) - _SPAN - lag)] for s in sums])
        move = np.vstack([(h[_SPAN:] - h[:-_SPAN])[lag:] for h in hands])
        if (along := (push * move).sum(axis=1)).sum() > 0:
            sizes, moved = np.square(push).sum(axis=1), np.linalg.norm(move, axis=1)
            agrees = along.sum() / (np.sqrt(sizes) * moved).sum()
            is_brisk = sizes >= 0.5 * sizes.mean()
            gain = float(np.quantile(along[is_brisk] / sizes[is_brisk], 0.75))
            best = max(best, (float(agrees**2), gain, lag)) if gain > 0 else best
    return best


def _centimetre(hands: list[np.ndarray]) -> float:
    """Metres and millimetres are known by the size of the motion. Other units are scaled to it."""
    extent = float(np.linalg.norm(np.ptp(np.vstack(hands), axis=0)))
    for unit in (0.01, 10.0) if hands[0].shape[1] == 3 else ():
        if 5 < extent / unit < 200:
            return unit
    return max(extent, 1e-9) / _USUAL_EXTENT_CM
