"""Recognising the rotations in an action or a state, from how its numbers behave."""

import re
from collections.abc import Sequence

import numpy as np

from trackpolicy.datasets.spec.rotations import Angle, Rotations

ROTATION_NAME = re.compile(
    r"roll|pitch|yaw|euler|rpy|rot|quat|orient|angular|axis_?angle|(^|[^a-z])d?[rqw]_?[xyzw]$",
    re.IGNORECASE,
)

_QUATERNION_NAME = re.compile(r"quat|(^|[^a-z])q_?[xyzw]$", re.IGNORECASE)
_RANGES = ((-np.pi, 2 * np.pi), (0.0, 2 * np.pi), (-180.0, 360.0), (0.0, 360.0))
_SEAM = 0.08  # of a turn: how near to the end of its range an angle must come
_ROUNDING = 1e-4  # of a turn


def find_rotations(
    episodes: Sequence[np.ndarray], names: Sequence[str], by_name: bool = False
) -> Rotations:
    """In episodes (T, D). An angle is one that is seen to wrap, as a joint may go on past π.

    With `by_name`, so is one that is named as an angle and comes near to wrapping.
    """
    values = np.vstack(episodes)
    quaternions = find_quaternions(values, names)
    free = [n for n in range(values.shape[1]) if n not in np.ravel(quaternions)]
    angles = {}
    for number in free:
        is_named = by_name and bool(ROTATION_NAME.search(names[number]))
        if angle := _angle([each[:, number] for each in episodes], number, is_named):
            angles[number] = angle
    gains = {
        first: _gain_as_vector([each[:, first : first + 3] for each in episodes])
        for first in free
        if {first + 1, first + 2} <= {*free}
    }
    vectors: list[list[int]] = []
    for first in sorted(gains, key=lambda first: -gains[first]):
        if gains[first] > 0 and all(abs(first - own[0]) > 2 for own in vectors):
            vectors.append([first, first + 1, first + 2])
    others = [angle for number, angle in angles.items() if number not in np.ravel(vectors)]
    return Rotations(others, quaternions, sorted(vectors))


def declared_angle(values: np.ndarray, dimension: int) -> Angle:
    """The range of a column (T,) that is known to wrap: the first usual one that holds it."""
    holding = (each for each in _RANGES if _holds((values - each[0]) / each[1]))
    return Angle(dimension, *next(holding, _RANGES[0 if np.abs(values).max() < 7 else 2]))


def find_quaternions(values: np.ndarray, names: Sequence[str]) -> list[list[int]]:
    """In (T, D). Unless four are named so, no three may have length 1, as a matrix's row has."""
    found: list[list[int]] = []
    for first in range(values.shape[1] - 3):
        squares = values[:, first : first + 4] ** 2
        error = np.abs(squares.sum(axis=1) - 1).max()
        if not error <= 0.01 or (found and first <= found[-1][-1]):
            continue
        varies = all(len(np.unique(column)) > 2 for column in squares.T)
        is_plain = varies and error < 1e-3 and squares.max(axis=0).min() > 10 * error
        if is_plain or all(map(_QUATERNION_NAME.search, names[first : first + 4])):
            found.append(list(range(first, first + 4)))
    return found


def _angle(episodes: list[np.ndarray], dimension: int, is_named: bool) -> Angle | None:
    values, steps = np.concatenate(episodes), np.concatenate([np.diff(e) for e in episodes])
    for low, turn in _RANGES:
        shares, moves = (values - low) / turn, np.abs(steps) / turn
        if not _holds(shares) or (np.minimum(moves, 1 - moves) > 0.25).any():
            continue
        at_start, at_end = shares.min() < _SEAM, shares.max() > 1 - _SEAM
        crosses = (moves > 1 - 2 * _SEAM).any() or (np.abs(shares - 0.5) > 0.25).all()
        # A gripper may take two values that lie a turn apart, such as -3 and 3.
        is_switch = len(np.unique(values)) == 2 and np.ptp(shares) < 0.99
        wraps = at_start and at_end and crosses and not is_switch
        if wraps or (is_named and np.ptp(shares) < 0.5 and (at_end or (at_start and low < 0))):
            return Angle(dimension, low, turn)
    return None


def _holds(shares: np.ndarray) -> bool:
    return bool(shares.min() >= -_ROUNDING and shares.max() <= 1 + _ROUNDING)


def _gain_as_vector(episodes: list[np.ndarray]) -> float:
    """By how much (T, 3) is smoother as a rotation vector that flips than as three angles."""
    lengths = np.linalg.norm(np.vstack(episodes), axis=1)
    if not np.pi * (1 - 2 * _SEAM) < lengths.max() < 2 * np.pi:
        return 0.0
    vector, angles = Rotations(vectors=[[0, 1, 2]]), Rotations([*map(Angle, range(3))])
    steps = np.vstack([vector.steps(each) for each in episodes])
    if np.linalg.norm(steps, axis=1).max(initial=0) > np.pi / 2:
        return 0.0
    # Whole episodes may lie on either side, so the way from one start to the next counts too.
    paths, gain = [*episodes, np.array([each[0] for each in episodes])], 0.0
    for path in paths:
        own, theirs = vector.steps(path), angles.steps(path)
        flips = (np.abs(own - np.diff(path, axis=0)) > 1).any(axis=1)
        gain += np.sum(theirs[flips] ** 2) - np.sum(own[flips] ** 2)
        if (np.linalg.norm(own[flips], axis=1) > np.pi / 2).any():
            return 0.0
    return float(gain)
