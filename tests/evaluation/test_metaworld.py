import sys

import numpy as np
import pytest

from support.commands import run
from trackpolicy.evaluation.metaworld import MetaWorld, MetaWorldSource
from trackpolicy.evaluation.metaworld.camera import project
from trackpolicy.pipeline import InputError, configure, train


def test_a_start_follows_from_its_seed_and_shows_only_camera_and_hand():
    env = MetaWorld("basketball")
    first = env.reset(seed=7)[0]
    other = env.reset(seed=8)[0]
    env.step(np.ones(4))
    again = env.reset(seed=7)[0]

    assert {key: value.shape for key, value in first.items()} == {
        "image": (128, 128, 3),
        "hand": (4,),
    }
    assert np.array_equal(first["image"], again["image"])
    assert not np.array_equal(first["image"], other["image"])


def test_an_episode_may_outlast_the_simulators_own_500_steps(monkeypatch):
    monkeypatch.setattr(MetaWorld, "render", lambda _: None)
    env = MetaWorld("reach", max_steps=502)
    env.reset(seed=0)
    assert [env.step(np.zeros(4))[3] for _ in range(502)] == [False] * 501 + [True]


def test_a_nudge_moves_the_object_by_its_length():
    places = []
    for nudge in (0.0, 0.05):
        env = MetaWorld("pick-place", nudge=nudge, nudge_step=2)
        env.reset(seed=0)
        for _ in range(2):
            env.step(np.zeros(4))
        places.append(env.state[4:7])
    assert np.linalg.norm(places[1] - places[0]) == pytest.approx(0.05, abs=0.002)


def test_a_demonstration_succeeds_when_replayed_and_its_tracks_are_exact():
    episode = MetaWorldSource("pick-place", 1, truth=True).load("episode_000000")
    env, (truth,) = MetaWorld("pick-place"), episode.tracks["truth"]["image"]
    env.reset(seed=episode.metadata["seed"])
    puck = []
    for action in episode.arrays["action"]:
        puck.append(project(env.simulator.model, env.simulator.data, env.state[4:7]))
        info = env.step(action)[-1]

    assert info["is_success"]
    x, y = np.rint(puck[0]).astype(int)
    red, green, _ = next(episode.cameras["image"].frames())[y, x].astype(int)
    assert red > green + 60
    on_puck = np.linalg.norm(truth.xy[0] - puck[0], axis=1).argmin()
    assert np.linalg.norm(puck[-1] - puck[0]) > 10 and truth.groups[on_puck] == "moving"
    assert np.linalg.norm(truth.xy[:, on_puck] - puck, axis=1).max() < 4
    assert truth.visible[0].all() and not truth.visible.all()


def test_a_suite_in_workers_has_a_result_for_each_task(tmp_path):
    words = ["task=metaworld", "task.env.name=reach", "reader.episodes=1", "recipe=pixels"]
    words += ["logger=csv", "trainer.max_steps=1", "eval.episodes=2", "eval.batch_size=1"]
    words += ["eval.suite={reach: {max_steps: 3}, push: {name: push, max_steps: 5}}"]
    words += [f"store={tmp_path}/store", f"run_dir={tmp_path}/run", "eval.workers=1"]

    metrics = train(configure(*words)).metrics

    assert {name: part["steps"] for name, part in metrics["suite"].items()} == {
        "reach": [3, 3],
        "push": [5, 5],
    }
    assert metrics["episodes"] == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MetaWorld("asembly"), "no task 'asembly'.*assembly"),
        (lambda: MetaWorld("door-open", nudge=0.05), "no loose object"),
        (lambda: MetaWorldSource("reach", first=2499), "kept for evaluation"),
    ],
)
def test_bad_settings_are_explained(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_renderer_that_cannot_start_names_the_fix():
    program = "from trackpolicy.evaluation.metaworld import *; MetaWorld('reach').reset()"
    assert "MUJOCO_GL=osmesa" in run([sys.executable, "-c", program], 1, env={"MUJOCO_GL": "off"})
