"""recipe=points, from one demonstration."""

import json
import shutil

import cv2
import numpy as np
import pytest

from support.runs import same_weights
from support.spots import COLOURS, handling, tabletop
from support.stores import ingest
from trackpolicy.pipeline import InputError, configure, train
from trackpolicy.policy import load_policy

EPISODE, PLACES = handling(0, length=46)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trains with further overrides, in a folder of that name."""
    folder = tmp_path_factory.mktemp("warping")
    points = dict(zip(COLOURS, PLACES.tolist(), strict=True))
    clicks = {"frames": [{"episode": 0, "step": 0, "camera": "top", "points": points}]}
    (folder / "points.json").write_text(json.dumps(clicks))
    base = ["recipe=points", "logger=csv", "trainer.accelerator=cpu", "preprocess.previews=0"]
    base += [f"store={ingest([EPISODE], folder / 'store').path}", f"points={folder}/points.json"]
    base += ["finder.steps=120", "inputs=[top,state]", "data.batch_size=128", "policy.width=96"]
    return lambda name, *words: train(configure(*base, f"run_dir={folder / name}", *words))


@pytest.fixture(scope="module")
def trained(run):
    return run("whole", "trainer.max_steps=900")


def nearest(policy, cup, bowl, moved_to=None, shift=0):
    """How near to the bowl an ideal hand brings the cup, which sticks to it from 4 pixels."""
    policy.reset()
    hand, is_held, distances = np.float32([64, 16]), False, []
    for step in range(70):
        cup = hand if is_held else moved_to if moved_to is not None and step >= 8 else cup
        frame = np.roll(tabletop(hand, cup, bowl), shift, axis=1)
        hand = policy.act({"top": frame[None], "state": hand[None]})[0]
        is_held |= np.hypot(*(hand - cup)) < 4
        distances.append(np.hypot(*np.subtract(cup, bowl)))
    return min(distances)


@pytest.mark.parametrize(
    "change",
    [{}, {"cup": (30, 62)}, {"bowl": (72, 100)}, {"moved_to": np.array([36, 61])}, {"shift": 8}],
)
def test_one_demonstration_serves_wherever_the_objects_and_the_camera_are(trained, change):
    policy = load_policy(trained.policy_path)

    assert nearest(policy, **dict(zip(COLOURS, PLACES, strict=True)) | change) < 5
    assert policy.progress[0] > 0.75


def test_the_run_draws_its_warps_and_limits_the_hand_to_the_workspace(run, trained, caplog):
    caplog.set_level("INFO", "trackpolicy")

    limited = run("box", "trainer.max_steps=1", "data.synthesis.workspace=[[20,5],[110,100]]")

    assert "the object is cup; the goal is bowl" in caplog.text
    assert cv2.imread(trained.run_dir / "warps.png").shape == (448, 896, 3)
    limits = load_policy(limited.policy_path).limits
    assert [*limits.low, *limits.high] == pytest.approx([20, 5, 110, 100])
    with pytest.raises(InputError, match="take in the demonstrations, which span"):
        run("small", "data.synthesis.workspace=[[50,5],[110,100]]")


def test_a_resumed_run_warps_as_an_unbroken_one_does(run):
    whole, broken = run("six", "trainer.max_steps=6"), run("three", "trainer.max_steps=3")
    shutil.rmtree(broken.policy_path)

    run("three", "trainer.max_steps=6")

    assert same_weights(whole.run_dir, broken.run_dir)
    assert np.array_equal(*(load_policy(each.policy_path).limits.low for each in (whole, broken)))


def test_a_run_that_cannot_warp_says_why_and_what_it_does(run, caplog):
    result = run("blind", "trainer.max_steps=1", "inputs=[top]")

    assert "since no input holds the hand's position as x, y and z. They are blended" in caplog.text
    assert load_policy(result.policy_path).progress is None
