"""The SO-100's kinematics, against Pinocchio's, and the ways in which its joints are recorded."""

import json
from importlib.resources import files

import numpy as np
import pinocchio
import pytest
import torch

from trackpolicy.common.errors import InputError
from trackpolicy.points.geometry.robot import Robot
from trackpolicy.points.geometry.urdf import read_arm

URDF = str(files("trackpolicy.configs") / "task/so100.urdf")
NAMES = [f"right_arm_{n}" for n in ("rotation", "pitch", "elbow", "wrist_pitch", "wrist_roll")]
JOINTS = np.random.default_rng(0).uniform(-0.3, 0.3, (40, 5)) + np.array([0, -1.5, 1.5, 0.9, 0])


def arm_of(values=JOINTS, names=NAMES, actions=None, **robot):
    robot = Robot(**{"urdf": URDF, "hand": "fingertips"} | robot)
    states = {"speeds": 0 * values, "state": values}
    actions = values if actions is None else actions
    key, arm = read_arm(robot, states, actions, dict.fromkeys(states, names), names)
    assert key == "state"
    return arm


def test_forward_kinematics_agree_with_pinocchio(tmp_path):
    text = files("trackpolicy.configs").joinpath("task/so100.urdf").read_text()
    (urdf := tmp_path / "slides.urdf").write_text(
        text.replace('rotation" type="revolute"', 'rotation" type="prismatic"')
    )
    for file in (URDF, str(urdf)):
        model, arm = pinocchio.buildModelFromUrdf(file), arm_of(urdf=file)
        data, hand = model.createData(), model.getFrameId("fingertips")
        for joints, place, axes in zip(
            JOINTS, arm.positions(JOINTS), arm.axes(JOINTS), strict=True
        ):
            pinocchio.framesForwardKinematics(model, data, joints)
            assert place == pytest.approx(100 * data.oMf[hand].translation)
            assert pytest.approx(data.oMf[hand].rotation) == axes.T


def test_inverse_kinematics_reach_the_place_on_the_same_branch():
    arm, joints = arm_of(), torch.tensor(JOINTS).float()
    shifts = np.random.default_rng(1).uniform(-6, 6, (40, 3))
    places = torch.tensor(arm.positions(JOINTS) + shifts).float()

    moved, short = arm.reach(joints, places, torch.zeros(40))

    assert (
        arm.positions(moved.numpy()) == pytest.approx(places.numpy(), abs=0.05)
        and short.max() < 0.05
    )
    for pose in map(arm.pose, (joints, moved)):  # the elbow stays bent to one side
        bends = torch.linalg.cross(pose.moves[:, 1], pose.moves[:, 2]) * pose.turns[:, 2]
        assert (bends.sum(dim=1) > 0).all()
    tilts = arm.axes(moved.numpy())[:, 1, 2] - arm.axes(JOINTS)[:, 1, 2]
    assert np.quantile(np.abs(tilts), 0.75) < 0.03  # near full stretch, the position comes first
    assert torch.allclose(arm.reach(joints, arm.pose(joints).position, torch.zeros(40))[0], joints)


def test_a_place_beyond_reach_is_reported_and_the_joints_keep_their_limits():
    arm, joints = arm_of(), torch.tensor(JOINTS).float()
    ways = np.random.default_rng(2).normal(size=(40, 3))
    places = torch.tensor(100 * ways / np.linalg.norm(ways, axis=1)[:, None] + (36, 60, 0)).float()

    moved, short = arm.reach(joints, places, torch.zeros(40))

    assert moved.numpy() == pytest.approx(moved.numpy().clip(*arm.limits)) and short.min() > 40


def test_joints_are_matched_by_name_in_degrees_and_in_lerobots_range(tmp_path):
    true, order = arm_of().positions(JOINTS), [4, 2, 0, 1, 3]
    motors = {
        n: {"range_min": 500, "range_max": 3500, "drive_mode": k == 2} for k, n in enumerate(NAMES)
    }
    (tmp_path / "arm.json").write_text(json.dumps(motors))
    normalized = JOINTS / (2 * np.pi) * 4095 / 3000 * 200 * [1, 1, -1, 1, 1]

    for values, pattern, options in (
        (np.degrees(JOINTS), "main_{}", {"units": "degrees"}),
        (normalized, "{}.pos", {"calibration": str(tmp_path / "arm.json")}),
    ):
        arm = arm_of(values[:, order], [pattern.format(NAMES[n]) for n in order], **options)

        assert arm.positions(values[:, order][:, arm.state]) == pytest.approx(true)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": np.degrees(JOINTS)}, r"as radians is beyond its limits.*robot\.units=degrees"),
        ({"names": [*NAMES[:4], "twist"]}, "No input has one column for each of the joints"),
        ({"actions": 0 * JOINTS + 9}, "needs actions that are targets"),
        ({"hand": "fingertip"}, "fingertips"),
        ({"hand": "shoulder"}, "three or more joints"),
        ({"urdf": "nowhere.urdf"}, "is missing, or is no valid URDF"),
        ({"units": "ticks"}, "Use radians or degrees"),
        ({"calibration": URDF}, "must be the JSON file of lerobot-calibrate"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        arm_of(**options)
