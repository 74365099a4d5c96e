"""The example in docs/extending.md, run as it is written, from a folder outside the checkout."""

import json
import re
import shlex
import shutil
import sys

import cv2
import numpy as np
import pytest

from support.commands import ROOT, TRACKPOLICY, run
from support.spots import carrying, clicked
from support.stores import ingest
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.demo.source import DemoSource
from trackpolicy.pipeline import configure, train
from trackpolicy.policy import load_policy

PAGE = (ROOT / "docs/extending.md").read_text("utf-8")
SHORT = [
    *("trainer.max_steps=40", "trainer.accelerator=cpu", "optimizer.warmup_steps=5", "logger=csv"),
    *("data.batch_size=8", "data.image_size=24", "preprocess.previews=0", "eval.videos=0"),
]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def write_takes(folder, count):
    source = DemoSource(count)
    episodes = [source.load(ref.id) for ref in source.episodes()]
    for number, episode in enumerate(episodes):
        take = folder / f"take_{number}"
        take.mkdir(parents=True)
        rows = np.hstack([episode.arrays["agent_pos"], episode.arrays["action"]])
        np.savetxt(take / "steps.csv", rows, delimiter=",")
        for step, frame in enumerate(episode.cameras["image"].frames()):
            cv2.imwrite(str(take / f"{step:04d}.png"), frame[..., ::-1])
    return episodes


def test_a_reader_a_tracker_a_head_and_a_network_from_outside_make_a_policy(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    recorded = write_takes(tmp_path / "PATH", 3)
    setting, *command = shlex.split(blocks("sh")[0].replace("\\\n", ""))
    assert command[:2] == ["trackpolicy", "train"]

    run([*TRACKPOLICY, *command[1:], *SHORT], cwd=tmp_path, env=dict([setting.split("=")]))

    store = EpisodeStore(next(tmp_path.glob("outputs/stores/*")))
    assert [episode.id for episode in store] == ["take_0", "take_1", "take_2"]
    frames, state = store[1].frames("image"), store[1].array("state")
    np.testing.assert_array_equal(frames, list(recorded[1].cameras["image"].frames()))
    np.testing.assert_array_equal(store[1].array("action"), recorded[1].arrays["action"])
    assert store.track_sets["dense_flow"]["tracker"] == {"window": 9}
    xy = store[1].tracks("image").xy
    on_gripper = np.linalg.norm(xy[0] - state[0], axis=1) < 7
    moved, followed = state[2] - state[0], np.median((xy[2] - xy[0])[on_gripper], axis=0)
    assert np.linalg.norm(followed - moved) < np.linalg.norm(moved) / 2
    assert json.loads((tmp_path / "RUN_DIR/eval.json").read_text())["open_loop"]["action_error"] > 0

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "examples")
    with pytest.raises(InputError, match=r"allow_targets=\['my_lab.network.GruNetwork'\]"):
        load_policy("RUN_DIR/policy")
    assert "my_lab.network" not in sys.modules
    exec(blocks("python")[0], loaded := {})
    action = loaded["policy"].act({"image": frames[:2], "state": state[:2]})
    assert action.shape == (2, 2) and np.isfinite(action).all() and (action[0] != action[1]).all()


def test_a_finder_from_outside_serves_preparation_and_the_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    store = ingest([carrying(seed)[0] for seed in range(4)], tmp_path / "STORE").path
    clicked(tmp_path / "points.json")
    folder, *words = shlex.split(blocks("sh")[1].replace("\\\n", ""))[4:]
    words += SHORT[:4]

    train(configure(*words, config_dir=ROOT / folder))

    episode = EpisodeStore(store)[3]
    assert np.abs(episode.tracks("top").xy - carrying(3)[1]).max() < 0.5
    with pytest.raises(InputError, match=r"allow_targets=\['my_lab.finder.ColourFinder'\]"):
        load_policy("RUN_DIR/policy")
    policy = load_policy("RUN_DIR/policy", allow_targets=["my_lab.finder.ColourFinder"])
    policy.act({"top": episode.frames("top", [0]), "state": episode.array("state")[:1]})
    assert np.array_equal(policy.points["top"].xy[0], episode.tracks("top").xy[0])
    with pytest.raises(InputError, match="trained on other points"):
        train(configure(*words, "finder.tolerance=20", config_dir=ROOT / folder))
    with pytest.raises(InputError, match="finder= and rigid_points=true both find"):
        train(configure(*words, "rigid_points=true", config_dir=ROOT / folder))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("encoder=resnet18", "does not read policy.encoder"),
        ("policy.origin=agent_pos", "does not read policy.origin"),
        ("policy.tracks=auxiliary", "has no auxiliary loss"),
        ("network._target_=torch.nn.Identity", "must subclass"),
    ],
)
def test_a_setting_that_a_network_would_ignore_is_refused(tmp_path, monkeypatch, word, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    words = ("network=gru", "reader.episodes=2", "tracker=none", word)
    with pytest.raises(InputError, match=message):
        train(configure(*words, config_dir=ROOT / "examples/configs"))
