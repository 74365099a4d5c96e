"""An arm from its URDF, which Pinocchio reads, matched to the columns that were recorded."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.common.files import as_path
from trackpolicy.common.names import suggest
from trackpolicy.points.geometry.arm import Arm
from trackpolicy.points.geometry.robot import Robot

_UNITS = {"radians": 1.0, "degrees": math.pi / 180}
_TICK = 2 * math.pi / 4095  # radians, of the servos whose ranges LeRobot calibrates
_LEEWAY = 0.3  # radians by which a real joint may read beyond its limit
_FOLLOWS = 0.6  # the share of the joints' motion that their commands must explain


def read_arm(
    robot: Robot,
    states: Mapping[str, np.ndarray],
    actions: np.ndarray,
    names: Mapping[str, Sequence[str]],
    action_names: Sequence[str],
) -> tuple[str, Arm]:
    """The arm, and the key of its state. `states` (T, S) and `actions` (T, A) are all steps."""
    joints, limits, twists, frames = _chain(robot)
    matches = {key: _columns(joints, names[key]) for key in states}
    if not (keys := [key for key, columns in matches.items() if columns]):
        raise InputError(
            f"No input has one column for each of the joints {joints} of {robot.urdf}. The inputs "
            f"have {dict(names)}. Rename the joints in the URDF, or name the columns with "
            "mapping.arrays."
        )
    # Of several, such as positions and velocities, it is the one that the action commands.
    columns = _columns(joints, action_names)
    errors = {k: np.square(states[k][:, matches[k]] - actions[:, columns or [0]]) for k in keys}
    key = min(keys, key=lambda key: errors[key].sum())
    values, turns = states[key][:, matches[key]], twists[:, 3:].any(axis=1)
    if not columns or errors[key].mean(axis=0).sum() > (1 - _FOLLOWS) * values.var(axis=0).sum():
        raise InputError(
            f"robot.urdf needs actions that are targets for the joints {joints}, under those names "
            f"and in the units of {key!r}. The action has {[*action_names] or 'no names'}."
        )
    units = np.where(turns, _units(robot, joints), 100)
    beyond = np.abs(values * units - (values * units).clip(*limits)).max(axis=0)
    for n in np.flatnonzero(beyond > np.where(turns, _LEEWAY, 1)).tolist():
        raise InputError(
            f"{joints[n]} was recorded from {values[:, n].min():.4g} to {values[:, n].max():.4g}, "
            f"which as {'a normalized range' if robot.calibration else robot.units} is beyond its "
            f"limits in {robot.urdf}. Give robot.units=degrees for degrees, or for LeRobot's -100 "
            "to 100 its robot.calibration=FILE. The URDF's zero must be the robot's too."
        )
    tables = units, np.sort(limits / units, axis=0), twists, frames
    return key, Arm(matches[key], columns, *(each.tolist() for each in tables))


def _chain(robot: Robot) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """The names, and the `limits`, `twists` and `frames` of an arm, in radians and centimetres."""
    pin, file = import_extra("pinocchio", "urdf"), as_path(str(robot.urdf))
    try:
        model = pin.buildModelFromUrdf(str(file))
    except ValueError as error:
        raise InputError(f"robot.urdf={file} is missing, or is no valid URDF.") from error
    links = [frame.name for frame in model.frames if frame.type == pin.FrameType.BODY]
    if robot.hand not in links:
        raise InputError(
            f"robot.hand={robot.hand} must name the link of {file} that lies between the "
            f"fingertips. {suggest(str(robot.hand), links)}"
        )
    hand = model.frames[model.getFrameId(robot.hand, pin.FrameType.BODY)]
    numbers, data = [*model.supports[hand.parentJoint]][1:], model.createData()
    joints = [model.joints[number] for number in numbers]
    if len(joints) < 3 or any(joint.nv != 1 for joint in joints):
        raise InputError(f"{robot.hand} must hang on three or more joints that turn or slide.")
    jacobians = (pin.computeJointJacobian(model, data, pin.neutral(model), n) for n in numbers)
    twists = np.array([own[:, joint.idx_v] for own, joint in zip(jacobians, joints, strict=True)])
    ends = np.array([model.lowerPositionLimit, model.upperPositionLimit])
    # A joint without limits is stored as its cosine and sine.
    limits = np.transpose([ends[:, j.idx_q] if j.nq == 1 else (-99, 99) for j in joints])
    frames = [*(model.jointPlacements[number] for number in numbers), hand.placement]
    matrices = np.array([frame.homogeneous for frame in frames])
    matrices[:, :3, 3] *= 100
    limits = limits * np.where(twists[:, 3:].any(axis=1), 1, 100)
    return [model.names[number] for number in numbers], limits, twists, matrices


def _columns(joints: Sequence[str], names: Sequence[str]) -> list[int]:
    """Empty unless each joint has one. LeRobot has written both elbow.pos and main_elbow."""

    def words(name: str) -> str:
        return " ".join(["", *re.findall(r"[^\W_]+", name.casefold().removesuffix(".pos"))])

    columns = []
    for joint in map(words, joints):
        own = [number for number, name in enumerate(names) if words(name) == joint]
        own = own or [number for number, name in enumerate(names) if words(name).endswith(joint)]
        if len(own) != 1:
            return []
        columns += own
    return columns


def _units(robot: Robot, joints: list[str]) -> Any:
    """Radians to a recorded unit, for each joint or for all."""
    if not robot.calibration:
        if robot.units not in _UNITS:
            raise InputError(f"robot.units={robot.units} is unknown. Use radians or degrees.")
        return _UNITS[robot.units]
    if robot.units != Robot.units:
        raise InputError("robot.calibration is for joints from -100 to 100. Leave out robot.units.")
    try:
        motors = json.loads(as_path(robot.calibration).read_bytes())
        own = [[*motors.values()][number] for number in _columns(joints, [*motors])]
        spans = [(m["range_max"] - m["range_min"]) * (-1 if m["drive_mode"] else 1) for m in own]
        return np.reshape(spans, len(joints)) * _TICK / 200
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"robot.calibration={robot.calibration} must be the JSON file of lerobot-calibrate, "
            f"with range_min, range_max and drive_mode for each of {joints} ({error})."
        ) from error
