"""Statistics and limits that allow warped motion, where the demonstrations' own would not."""

import logging
from dataclasses import replace

import numpy as np

from trackpolicy.common.statistics import Summary
from trackpolicy.common.terminal import some
from trackpolicy.datasets.loading.statistics import figures
from trackpolicy.datasets.spec.data_spec import DataSpec, Embodiment
from trackpolicy.datasets.spec.envelope import GRIPPER_NAME, Envelope
from trackpolicy.datasets.spec.fields import ACTION, Window
from trackpolicy.datasets.spec.rotations import Rotations
from trackpolicy.datasets.spec.states import StateSpace
from trackpolicy.pipeline.warping import Warping
from trackpolicy.points.geometry.arm import Arm
from trackpolicy.points.geometry.control import Control

log = logging.getLogger(__name__)

_POSE_WIDTH = 10  # a position, a rotation and a gripper. A wider state holds joints too
_SWING = 0.3  # radians


def widened_spec(spec: DataSpec, warping: Warping) -> DataSpec:
    """The hand may be anywhere in the workspace."""
    (robot,), control = spec.embodiments, warping.control
    if arm := control.arm:
        return replace(spec, embodiments=[_with_free_joints(robot, control.key, arm)])
    keys = spec.fields.arrays.keys() - spec.image_points.keys()
    hand = {control.key: range(control.hand.start, control.hand.stop)}
    states = {key: _state_space(robot, key, hand.get(key, range(0))) for key in sorted(keys)}
    low, high = warping.workspace.tolist()
    robot = _with_figures(
        replace(robot, states=states), control.key, control.hand, {"min": low, "max": high}
    )
    return replace(spec, embodiments=[robot])


def taught_spec(spec: DataSpec, control: Control, sample: Window) -> DataSpec:
    """With the statistics of a `sample` of the teacher's windows."""
    (robot,) = spec.embodiments
    obs = robot.unwrap(sample["obs"])
    state = spec.actions.state_of({key: values[:, -1] for key, values in obs.items()})
    obs[ACTION] = spec.actions.encode(sample["action"], sample["previous_action"], state)
    for key, own in ((control.key, control.hand), (ACTION, control.action)):
        summary = Summary(own.stop - own.start)
        summary.add(obs[key][..., own].reshape(-1, own.stop - own.start).astype(float))
        robot = _with_figures(robot, key, own, figures(summary))
    return replace(spec, embodiments=[robot], has_progress=True)


def _with_free_joints(robot: Embodiment, key: str, arm: Arm) -> Embodiment:
    """They are read even where they never moved, and may lie a little beyond what was seen."""
    if space := robot.states.get(key):
        space = replace(space, parked=sorted({*space.parked} - {*arm.state}))
        robot = replace(robot, states=robot.states | {key: space})
    low, high = (np.array(robot.statistics[key][end]) for end in ("min", "max"))
    swing = _SWING / np.abs(arm.units)
    low[arm.state], high[arm.state] = low[arm.state] - swing, high[arm.state] + swing
    return _with_figures(
        robot, key, slice(0, len(low)), {"min": low.tolist(), "max": high.tolist()}
    )


def _with_figures(
    robot: Embodiment, key: str, own: slice, new: dict[str, list[float]]
) -> Embodiment:
    old = robot.statistics[key]
    new = {name: [*old[name][: own.start], *new[name], *old[name][own.stop :]] for name in new}
    return replace(robot, statistics=robot.statistics | {key: old | new})


def _state_space(robot: Embodiment, key: str, hand: range) -> StateSpace:
    """The hand is read even where it never moved. Joints are not, as they would contradict it."""
    centre, names = robot.statistics[key]["mean"], robot.schema.arrays[key].columns or ()
    space, unread = robot.states.get(key, StateSpace(centre, Rotations(), [])), []
    if len(centre) > (_POSE_WIDTH if hand else 2) and not GRIPPER_NAME.search(key):
        grippers = [number for number, name in enumerate(names) if GRIPPER_NAME.search(name)]
        unread = sorted({*range(len(centre))} - {*hand, *grippers})
        log.info(f"Not read, since they cannot be warped: columns {some(unread)} of {key}")
    return replace(space, parked=sorted({*space.parked, *unread} - {*hand}))


def widened_envelope(envelope: Envelope, warping: Warping, margin: float) -> Envelope:
    """The hand's axes share their limits. With their `margin`, targets fill the workspace."""
    control, top, own = warping.control, float(warping.routes.top_speed), warping.control.action
    limits = {key: np.array(getattr(envelope, key)) for key in ("low", "high", "max_step", "lead")}
    low, high, step, lead = limits.values()
    axes = {*range(own.start, own.stop)}
    if arm := control.arm:  # the hand keeps to the workspace, and so the joints need only their own
        joints, units, ends = arm.action, np.abs(arm.units), np.array(arm.limits)
        axes, ends = {*joints}, ends.mean(axis=0) + (ends - ends.mean(axis=0)) / (1 + 2 * margin)
        low[joints], high[joints] = (
            np.minimum(low[joints], ends[0]),
            np.maximum(high[joints], ends[1]),
        )
        step[joints], lead[joints] = ((each[joints] * units).max() / units for each in (step, lead))
    elif control.gain:
        low[own], high[own], step[own] = -top, top, max(step[own].max(), top / 2)
    else:
        box = warping.workspace
        box = box.mean(axis=0) + (box - box.mean(axis=0)) / (1 + 2 * margin)
        low[own], high[own] = np.minimum(low[own], box[0]), np.maximum(high[own], box[1])
        step[own], lead[own] = step[own].max(), lead[own].max()
    return replace(
        envelope,
        velocities=sorted({*envelope.velocities, *(axes if control.gain else ())}),
        switches=sorted({*envelope.switches} - axes),
        **{key: values.tolist() for key, values in limits.items()},
    )
