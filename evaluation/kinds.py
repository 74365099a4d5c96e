"""The action's dimensions by kind, since metres, radians and a gripper cannot share one error."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trackpolicy.datasets.spec.envelope import GRIPPER_NAME, Envelope
from trackpolicy.datasets.spec.find_rotations import ROTATION_NAME
from trackpolicy.datasets.spec.rotations import Rotations, as_quaternions

POSITION, ROTATION, GRIPPER = "position", "rotation", "gripper"

_JOINT = re.compile(r"joint|shoulder|elbow|wrist|motor", re.IGNORECASE)
_POSE = re.compile(r"cartesian|pose|eef|tcp|(^|[^a-z])x$", re.IGNORECASE)
_LARGEST_METRES, _LARGEST_RADIANS = 3, 7


class Kind(NamedTuple):
    dimensions: list[int]
    unit: str  # empty where the data does not tell
    rotations: Rotations

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(T,) between actions (T, A). Quaternions and rotation vectors differ by an angle."""
        gaps = self.rotations.nearest(first, second) - second
        for own in (*self.rotations.quaternions, *self.rotations.vectors):
            a, b = (
                x[:, own] if len(own) == 4 else as_quaternions(x[:, own]) for x in (first, second)
            )
            cosines = np.abs((a * b).sum(axis=1)) / np.sqrt((a**2).sum(axis=1) * (b**2).sum(axis=1))
            gaps[:, own] = 0
            gaps[:, own[0]] = 2 * np.arccos(np.minimum(cosines, 1))
        return np.linalg.norm(gaps[:, self.dimensions], axis=1)


def kinds_of(names: Sequence[str], envelope: Envelope) -> dict[str, Kind]:
    """Joints count as position. Dimensions that never moved are left out, unless none did."""
    rotations, numbers = envelope.rotations, range(len(names))
    grippers = {*envelope.switches, *envelope.grippers}
    grippers |= {n for n in numbers if GRIPPER_NAME.search(names[n])}
    arm = [n for n in numbers if n not in grippers]
    labels = [*(names[n] for n in arm), *(f[0] for n in arm if (f := envelope.follows[n]))]
    turning, is_pose = {*rotations.joint}, any(map(_POSE.search, labels))
    if not any(map(_JOINT.search, labels)):
        turning |= {*rotations.wrapping, *(n for n in arm if ROTATION_NAME.search(names[n]))}
        if len(arm) == 6 and (is_pose or turning) and turning <= {*arm[3:]}:
            turning = {*arm[3:]}
    largest = np.maximum(np.abs(envelope.low), np.abs(envelope.high))
    groups = {
        POSITION: [n for n in arm if n not in turning],
        ROTATION: sorted(turning),
        GRIPPER: sorted(grippers),
    }
    kinds = {}
    for kind, own in groups.items():
        if moving := [
            n for n in own if n in turning or envelope.idle.all() or not envelope.idle[n]
        ]:
            unit, is_rate = "", bool({*own} & {*envelope.velocities})
            if kind == ROTATION and not is_rate:
                unit = "rad" if largest[own].max() < _LARGEST_RADIANS else "degrees"
            elif kind == POSITION and is_pose and not is_rate and len(own) == 3:
                unit = "m" * bool(largest[own].max() < _LARGEST_METRES)
            kinds[kind] = Kind(moving, unit, rotations)
    return kinds
