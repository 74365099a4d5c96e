"""Cameras that are not where, or not as, they were in the demonstrations."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from support.commands import train
from support.spots import handling, wallpaper
from support.stores import camera, ingest
from trackpolicy.datasets.errors import InputError
from trackpolicy.points.auto import choose_clicks
from trackpolicy.policy import load_policy
from trackpolicy.tools.check import check

SHIFTS = (0, 0, 5, 0, -3)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    episodes = [handling(seed, shift)[0] for seed, shift in enumerate(SHIFTS)]
    for episode in episodes:
        episode.cameras["side"] = camera([wallpaper(1) // 2 + f // 8 for f in frames_of(episode)])
    return ingest(episodes, tmp_path_factory.mktemp("cameras") / "store")


@pytest.fixture(scope="module")
def policy(store):
    run_dir = store.path.with_name("run")
    assert train("trainer.max_steps=1", "eval.episodes=0", store=store.path, run_dir=run_dir) == 0
    return load_policy(run_dir / "policy")


def frames_of(episode):
    return np.array([*episode.cameras["top"].frames()])


def moves(store):
    return {f.episode: (f.key, f.message) for f in check(store.path) if f.kind == "moved_camera"}


def test_check_says_how_far_a_fixed_camera_has_moved(store):
    assert moves(store) == {
        name: ("top", f"The camera has moved by {far} of the width) from where it is in e0.")
        for name, far in (("e2", "5 pixels (3.9%"), ("e4", "3 pixels (2.3%"))
    }


def test_check_notices_a_bump_during_an_episode(tmp_path):
    episodes = [handling(seed)[0] for seed in range(3)]
    frames = frames_of(episodes[1])
    frames[12:] = np.roll(frames[12:], 7, axis=1)
    episodes[1] = replace(episodes[1], cameras=episodes[1].cameras | {"top": camera(frames)})

    ((name, (_, message)),) = moves(ingest(episodes, tmp_path / "store")).items()

    assert name == "e1" and "7 pixels (5.5% of the width) between its first frame" in message


def test_auto_gives_each_task_points_of_its_own(store):
    tasks = [[store[0], store[1]], [store[3]]]

    clicks = choose_clicks(tasks, ["top"])

    own = [[n for c in clicks for n in c.points if c.episode in {e.id for e in t}] for t in tasks]
    assert [*map(sorted, own)] == [["point_0", "point_1"], ["point_2", "point_3"]]


def test_auto_sees_through_shifted_cameras_and_leaves_out_a_moving_one(store):
    clicks = choose_clicks([[*store]], ["top", "wrist"])

    true = [handling(seed, shift)[1] for seed, shift in enumerate(SHIFTS)]
    gaps = [np.hypot(*(true[int(c.episode[1])] - xy).T) for c in clicks for xy in c.points.values()]
    assert {each.camera for each in clicks} == {"top"}
    assert sorted(map(np.argmin, gaps)) == [0, 1] and np.min(gaps, axis=1).max() < 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda top, side: np.roll(top, 10, axis=2), None),
        (lambda top, side: top // 2, None),
        (lambda top, side: wallpaper(2)[None], None),
        (lambda top, side: np.roll(top, 26, axis=2), "has moved: its picture is 20% of its width"),
        (lambda top, side: top[..., ::-1], "has red and blue exchanged"),
        (lambda top, side: top[:, ::-1, ::-1], "is upside down"),
        (lambda top, side: top[:, :, ::-1], "is mirrored"),
        (lambda top, side: side, "shows what 'side' showed"),
    ],
)
def test_a_camera_that_is_plainly_wrong_is_a_fault(store, policy, change, message):
    step = {name: store[0].frames(name, [0]) for name in store[0].cameras}
    step["state"] = store[0].array("state")[:1]
    changed = step | {"top": change(step["top"], step["side"])}
    policy.reset()
    policy.act(step)

    if message:
        with pytest.raises(InputError, match=f"Camera 'top' {message}"):
            policy.act(changed)
    policy.act(step if message else changed)

    assert not policy.faults


def plain_views(seed, table=(190, 140, 80), floor=(60, 60, 60)):
    """Two cameras with no landmarks, and a red block that moves in both."""
    noise = np.random.default_rng(seed).integers(0, 6, (2, 12, 32, 32, 3))
    frames = np.uint8(noise + np.reshape([table, floor], (2, 1, 1, 1, 3)))
    for t in range(12):
        frames[:, t, 8:14, 2 * t : 2 * t + 6] = 220, 30, 30
    return dict(zip(("top", "side"), frames, strict=True))


@pytest.fixture(scope="module")
def plain_policy(tmp_path_factory):
    folder, episodes = tmp_path_factory.mktemp("plain"), []
    for seed in range(3):
        episode, views = handling(seed)[0], plain_views(seed)
        arrays = {key: values[:12] for key, values in episode.arrays.items()}
        cameras = {name: camera(frames) for name, frames in views.items()}
        episodes.append(replace(episode, length=12, arrays=arrays, cameras=cameras))
    store = ingest(episodes, folder / "store")
    assert train("trainer.max_steps=1", "eval.episodes=0", store=store.path, run_dir=folder) == 0
    return load_policy(folder / "policy"), store[0].array("state")[:1]


@pytest.mark.parametrize(
    ("colours", "message"),
    [
        (((190, 140, 80), (60, 60, 60)), None),
        (((90, 70, 40), (30, 30, 30)), None),  # dim, so that one camera is like the other
        (((40, 180, 60), (60, 60, 60)), None),  # a new tablecloth
        (((80, 140, 190), (60, 60, 60)), "has red and blue exchanged"),
        (((60, 60, 60), (190, 140, 80)), "shows what 'side' showed"),
    ],
)
def test_colours_tell_a_wrong_camera_where_there_are_no_landmarks(plain_policy, colours, message):
    (policy, state), views = plain_policy, plain_views(9, *colours)
    step = {name: frames[:1] for name, frames in views.items()} | {"state": state}
    policy.reset()

    with pytest.raises(InputError, match=f"'top' {message}") if message else nullcontext():
        policy.act(step)

    assert bool(policy.faults) == bool(message)
