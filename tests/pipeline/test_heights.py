"""recipe=points on a goal in the air, with a depth map and a source's own calibration."""

import json

import cv2
import numpy as np
import pytest

from support.geometry import CAMERA, GOAL, OBJECT, SIZE, demonstration
from support.stores import camera, ingest
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.pipeline import configure, train
from trackpolicy.policy import load_policy

COLOURS = {"cup": (220, 40, 40), "hook": (30, 60, 220)}


def seen(*places):
    """A frame that never shows the hand, and a depth map of half its size, in millimetres."""
    frame, depth = np.full((*SIZE, 3), 170, np.uint8), np.zeros(SIZE, np.uint16)
    for place, colour in reversed([*zip(np.array(places), COLOURS.values(), strict=True)]):
        centre = np.rint(16 * CAMERA.project(place)).astype(int)
        cv2.circle(frame, centre, 64, colour, -1, cv2.LINE_AA, 4)
        cv2.circle(depth, centre, 80, 10 * (place - CAMERA.position) @ CAMERA.rotation[2], -1, 8, 4)
    return frame, depth[::2, ::2]


def episode(seed):
    goal = np.random.default_rng(seed).uniform(-6, 6, 3) * (1, 1, 0) + (12, 8, 4 * seed)
    hand = demonstration(seed, goal=goal)[0].hand
    frames, depths = zip(*(seen(at, goal) for at in hand[np.arange(80).clip(30, 70)]), strict=True)
    xy = np.float32(CAMERA.project(hand[:, None] + 2 * np.eye(3)))
    gripper = {"front": [Segment.whole(Tracks(xy, xy[..., 0] > 0), "gripper")]}
    state = np.float32(hand / 100)
    arrays = {"state": state, "action": np.vstack([state[1:], state[-1]])}
    arrays |= {"other_depth": np.full_like(depths, 900), "front_depth": np.array(depths)}
    cameras = {"front": camera(np.array(frames))}
    return SourceEpisode(80, cameras, arrays, fps=10, tracks={"gripper": gripper})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heights")
    store = ingest([*map(episode, range(4))], folder / "store")
    first = demonstration(
        0, goal=np.random.default_rng(0).uniform(-6, 6, 3) * (1, 1, 0) + (12, 8, 0)
    )
    points = dict(zip(COLOURS, first[0].xy[0, [OBJECT, GOAL]].tolist(), strict=True))
    clicks = {"frames": [{"episode": 0, "step": 0, "camera": "front", "points": points}]}
    (folder / "points.json").write_text(json.dumps(clicks))
    base = ["recipe=points", "logger=csv", "preprocess.previews=0", "finder=patches"]
    base += [f"store={store.path}", f"points={folder}/points.json", "data.split.val_ratio=0"]
    return lambda name, *words: train(configure(*base, f"run_dir={folder / name}", *words))


def position_of(hook, policy, hole=False):
    """In centimetres, where the policy takes it to be."""
    frame, depth = seen((-12, -5, 0), hook)
    depth = np.full(depth.shape, np.nan) if hole else depth
    policy.reset()
    policy.act({"front": frame[None], "front_depth": depth[None], "state": [[0, 0, 0.2]]})
    return 100 * policy.positions["front"]["hook"][0]


def test_depth_tells_apart_two_goals_on_one_ray(run):
    policy, far = load_policy(run("depth").policy_path), np.array([10.0, 12, 2])
    near = far - 12 * CAMERA.rays(CAMERA.project(far))

    assert [*policy.inputs] == ["front", "state", "front_depth"]
    assert position_of(far, policy) == pytest.approx(far, abs=1.5)
    assert position_of(near, policy) == pytest.approx(near, abs=1.5)
    guesses = [position_of(each, policy, hole=True) for each in (far, near)]
    assert guesses[0] == pytest.approx(guesses[1], abs=0.3)


def test_without_depth_the_run_says_that_it_must_guess(run, caplog):
    policy = load_policy(run("plain", "inputs=[front,state]").policy_path)

    assert "heights that vary, which one camera cannot see" in caplog.text
    assert [*policy.inputs] == ["front", "state"]
