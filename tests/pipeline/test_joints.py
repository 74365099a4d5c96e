"""recipe=points for an arm that records its joints in degrees, and grips a bar at its heading."""

import numpy as np
import pytest

from support.bars import (
    HOME,
    NAMES,
    SCENES,
    WORDS,
    episode,
    frame_of,
    joints_at,
    pose_of,
    write_urdf_and_clicks,
)
from support.stores import ingest
from trackpolicy.pipeline import InputError, configure, train
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.onnx import write_onnx


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    write_urdf_and_clicks(folder := tmp_path_factory.mktemp("joints"))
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
