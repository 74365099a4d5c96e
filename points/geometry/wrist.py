"""How an action turns the hand about the vertical, which is z."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trackpolicy.datasets.spec.find_rotations import find_quaternions
from trackpolicy.points.geometry.arm import Arm

_YAW = re.compile(r"yaw|heading|theta|(^|[^a-z])d?(r|rot|euler|rpy|w)_?z$", re.IGNORECASE)
_SPAN = 6  # steps, over which deltas are compared with the hand's turning
_FITS = 0.6


class Wrist(NamedTuple):
    columns: list[int]  # of the action: an angle, or a quaternion's x, y, z and w; none for joints
    radian: float = 1.0  # in that angle's units
    reading: tuple[str, int, float] | None = None  # for deltas: the state's angle, and its radian

    def turned(self, actions: Tensor, by: Tensor) -> Tensor:
        """The `actions` (B, A), with their angle or their quaternion turned `by` (B,) radians."""
        columns = [*actions.unbind(1)]
        if len(self.columns) == 4:
            (x, y, z, w), s, c = (columns[n] for n in self.columns), (by / 2).sin(), (by / 2).cos()
            product = c * x - s * y, c * y + s * x, c * z + s * w, c * w - s * z
            for number, values in zip(self.columns, product, strict=True):
                columns[number] = values
        elif self.columns:
            columns[self.columns[0]] = columns[self.columns[0]] + by * self.radian
        return torch.stack(columns, 1)


def possible_wrists(
    states: Mapping[str, Sequence[np.ndarray]],
    names: Mapping[str, Sequence[str]],
    actions: Sequence[np.ndarray],
    action_names: Sequence[str],
    arm: Arm | None,
) -> Iterator[tuple[Wrist, list[np.ndarray]]]:
    """Each with the hand's heading (T,) in each demonstration, in radians from some direction."""
    from scipy.spatial.transform import Rotation

    if arm:
        yield Wrist([]), _headings([arm.axes(each[:, arm.action]).mT for each in actions])
        return
    named = [*action_names] or [""] * actions[0].shape[1]
    for own in find_quaternions(np.vstack(actions), named):
        for columns in (own, [*own[1:], own[0]]):
            matrices = [Rotation.from_quat(each[:, columns]).as_matrix() for each in actions]
            yield Wrist(columns), _headings(matrices)
    for column in (number for number, name in enumerate(named) if _YAW.search(name)):
        commands = [each[:, column] for each in actions]
        yield Wrist([column], radian := _radian(commands)), _unwrapped(commands, radian)
        for key, episodes in states.items():
            for number in (n for n, name in enumerate(names[key]) if _YAW.search(name)):
                angles = [each[:, number] for each in episodes]
                headings = _unwrapped(angles, radian := _radian(angles))
                if gain := _gain(commands, headings):
                    yield Wrist([column], 1 / gain, (key, number, radian)), headings


def _headings(rotations: list[np.ndarray]) -> list[np.ndarray]:
    """From (T, 3, 3): how far each is turned about z from a typical one."""
    turns = (each @ rotations[0][len(rotations[0]) // 2].T for each in rotations)
    return [np.unwrap(np.arctan2(m[:, 1, 0] - m[:, 0, 1], m[:, 0, 0] + m[:, 1, 1])) for m in turns]


def _radian(angles: list[np.ndarray]) -> float:
    return 1.0 if np.abs(np.concatenate(angles)).max() < 7 else 180 / math.pi


def _unwrapped(angles: list[np.ndarray], radian: float) -> list[np.ndarray]:
    return [np.unwrap(each / radian) for each in angles]


def _gain(commands: list[np.ndarray], headings: list[np.ndarray]) -> float | None:
    """Radians in a step for a command of 1, if the commands are deltas."""
    sums = [np.cumsum(each) - each for each in commands]
    asked, made = (
        np.concatenate([e[_SPAN:] - e[:-_SPAN] for e in own]) for own in (sums, headings)
    )
    along = float(asked @ made)
    return (
        along / float(asked @ asked)
        if along > _FITS**0.5 * math.sqrt((asked @ asked) * (made @ made))
        else None
    )
