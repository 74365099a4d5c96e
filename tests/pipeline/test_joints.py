"""recipe=points for an arm that records its joints in degrees, and grips a bar at its heading."""

import json

import cv2
import numpy as np
import pytest

from support.spots import COLOURS, wallpaper
from support.stores import camera, ingest
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.pipeline import InputError, configure, train
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.onnx import write_onnx

# Places are complex pixels. The arm lies in the picture's plane, with its base above the frame.
BASE, LINK, METRE, HOME, PLACE = 64 - 40j, 75, 250, 64 + 22j, 88 + 85j
NAMES, WORDS = ["shoulder.pos", "elbow.pos", "wrist.pos"], "Carry the bar."
SCENES = [(40 + 60j, 0.0), (46 + 70j, 0.7), (36 + 74j, -0.6), (50 + 58j, 0.35)]


def joints_at(hand, heading):
    elbow = 2 * np.arccos(abs(hand - BASE) / 2 / LINK)
    shoulder = np.angle(hand - BASE) - elbow / 2
    return np.degrees([shoulder, elbow, heading - shoulder - elbow]).astype(np.float32)


def pose_of(joints):
    angles = np.radians(joints).cumsum()
    return BASE + LINK * np.exp(1j * angles[:2]).sum(), angles[2]


def frame_of(hand, bar, heading):
    frame, end = wallpaper(), 8 * np.exp(1j * heading)
    frame[30:118, 10:112] = (200, 190, 160)
    for at, colour in zip(
        (bar + end, bar - end, hand), [*COLOURS.values(), (20,) * 3], strict=True
    ):
        cv2.circle(frame, np.rint([16 * at.real, 16 * at.imag]).astype(int), 64, colour, -1, 16, 4)
    return frame


def episode(bar, heading):
    times, stops = np.arange(34), [0, 12, 14, 30, 33]
    hands = np.interp(times, stops, [HOME, bar, bar, PLACE, PLACE])
    turns, held = np.interp(times, stops, [0, heading, heading, 0, 0]), times.clip(14)
    frames = np.array([*map(frame_of, hands, hands[held], turns[held])])
    joints = np.array([*map(joints_at, hands, turns)])
    arrays = {"joints": joints, "action": np.vstack([joints[1:], joints[-1]])}
    columns = dict.fromkeys(arrays, NAMES)
    return SourceEpisode(
        34, {"top": camera(frames)}, arrays, columns=columns, fps=10, instruction=WORDS
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, urdf = tmp_path_factory.mktemp("joints"), '<robot name="arm"><link name="0"/>'
    for n, name in enumerate(("shoulder", "elbow", "wrist")):
        urdf += f"""<link name="{n + 1}"/><joint name="{name}" type="revolute"><axis xyz="0 0 1"/>
        <parent link="{n}"/><child link="{n + 1}"/><origin xyz="{LINK / METRE * bool(n)} 0 0"/>
        <limit lower="-4" upper="4" effort="1" velocity="1"/></joint>"""
    (folder / "arm.urdf").write_text(f"{urdf}</robot>")
    click = {
        "episode": 0,
        "step": 0,
        "camera": "top",
        "points": {"red": [48, 60], "blue": [32, 60]},
    }
    (folder / "points.json").write_text(json.dumps({"frames": [click]}))
    store = ingest([episode(*scene) for scene in SCENES], folder / "store").path
    words = f"""recipe=points logger=csv preprocess.previews=0 store={store} finder.steps=120
    points={folder}/points.json run_dir={folder}/run robot.urdf={folder}/arm.urdf robot.hand=3
    data.split.val_ratio=0 policy.language=words eval.episodes=0""".split()
    return lambda *more: train(configure(*words, *more))


@pytest.fixture(scope="module")
def policy(run):
    return load_policy(run("robot.units=degrees").policy_path)


def seen(joints, bar, heading, words=WORDS):
    frame = frame_of(pose_of(joints)[0], bar, heading)
    return {"top": frame[None], "joints": joints[None], "instruction": [words]}


def grasp(policy, bar, heading):
    """The hand's place and heading when it comes nearest to the bar, which stays."""
    policy.reset()
    joints, poses = joints_at(HOME, 0), []
    for _ in range(30):
        joints = policy.act(seen(joints, bar, heading))[0]
        poses.append(pose_of(joints))
    return min(poses, key=lambda pose: abs(pose[0] - bar))


@pytest.mark.parametrize(("bar", "heading"), [(28 + 56j, 0.5), (62 + 72j, -0.3)])
def test_the_joints_take_the_hand_to_the_bar_at_its_heading(policy, bar, heading):
    hand, turn = grasp(policy, bar, heading)

    assert abs(hand - bar) < 2 and turn == pytest.approx(heading, abs=0.12)
    assert policy.columns["action"] == NAMES


def test_it_waits_before_a_bar_that_it_cannot_reach(policy):
    grasp(policy, 20 + 112j, 0.0)

    assert policy.progress[0] < 0.3


def test_only_a_demonstrated_instruction_is_followed(policy):
    history = seen(joints_at(HOME, 0), *SCENES[0])
    history = {key: np.array(value)[:, None] for key, value in history.items()}

    politely = policy.predict(history | {"instruction": ["please CARRY a bar"]})

    assert np.array_equal(politely, policy.predict(history))
    for other in ("make me a coffee", "drop the bar", "do not carry the bar"):
        with pytest.raises(InputError, match="is none of those that were demonstrated"):
            policy.predict(history | {"instruction": [other]})


def test_onnx_is_refused_at_once(policy, tmp_path):
    with pytest.raises(InputError, match="solves for its joints"):
        write_onnx(policy, tmp_path / "arm.onnx", instruction=WORDS)


def test_degrees_are_not_guessed_and_a_network_has_no_use_for_the_urdf(run, policy):
    with pytest.raises(InputError, match=r"robot\.units=degrees"):
        run()
    with pytest.raises(InputError, match="with no network"):
        run("network=mlp")
