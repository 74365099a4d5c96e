"""Whole runs at format 3: warped replay, a network that it teaches, joints, crops and limits.

Under release 0.3.0: `PYTHONPATH=tests python -m support.fixtures_3 NEW_FOLDER`.
"""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from support import bars
from support.fixtures import CNN
from support.spots import COLOURS, handling
from support.stores import ingest
from support.unfinished import weights
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.policy import load_policy

LONGER = "trainer.max_steps=6"
_CLICKED = ["store=cups", "recipe=points", "points=cups.json", "finder.steps=120"]
_TINY = [
    *("trainer.precision=32-true", "trainer.max_steps=3", "data.batch_size=4", "policy.width=8"),
    *("policy.head.width=8", "policy.head.depth=1", "optimizer.warmup_steps=1"),
]
REPLAYS = {
    "replay": _CLICKED,
    "joints": [
        *("store=bars", "recipe=points", "points=points.json", "finder.steps=120"),
        *("robot.urdf=arm.urdf", "robot.hand=3", "robot.units=degrees", "policy.language=words"),
    ],
}
NETWORKS = {
    "taught": [*_CLICKED, *_TINY],
    "pixels": ["store=cups", "recipe=pixels", *_TINY, *CNN],
    "plain": ["store=bars", "data.image_size=[32,32]", *_TINY, *CNN],
}
RUNS = REPLAYS | NETWORKS


def command(name, *more):
    usual = ["task=custom", "logger=csv", "trainer.accelerator=cpu", "preprocess.previews=0"]
    return ["train", *usual, "data.split.val_ratio=0", *RUNS[name], f"run_dir={name}", *more]


def actions(name):
    """What a run's export does through an episode of its store."""
    store = dict(word.split("=") for word in RUNS[name])["store"]
    policy, episode = load_policy(f"{name}/policy"), EpisodeStore(store)[1]
    seen = {key: episode.array(key) for key in episode.keys}
    seen |= {"top": episode.frames("top"), "instruction": [episode.instruction] * len(episode)}
    steps = ({key: seen[key][n : n + 1] for key in policy.inputs} for n in range(len(episode)))
    return np.concatenate([policy.act(step) for step in steps])


def write(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    cups, places = zip(*(handling(seed, length=24) for seed in range(2)), strict=True)
    cups = [replace(each, cameras={"top": each.cameras["top"]}) for each in cups]
    ingest(cups, Path("cups"), encoder=FrameEncoder("jpeg", 70))
    points = dict(zip(COLOURS, places[0].tolist(), strict=True))
    clicks = {"episode": 0, "step": 0, "camera": "top", "points": points}
    Path("cups.json").write_text(json.dumps({"frames": [clicks]}))
    ingest([bars.episode(*s) for s in bars.SCENES], Path("bars"), encoder=FrameEncoder("jpeg", 70))
    bars.write_urdf_and_clicks(Path())
    expected = {}
    for name in RUNS:
        assert main(command(name)) == 0
        expected[name] = actions(name)
        if name in NETWORKS:
            shutil.copytree(name, "stopped")
            assert main(command(name, LONGER)) == 0
            expected[f"{name} weights"] = weights(Path(name))
            shutil.rmtree(name)
            Path("stopped").rename(name)
        for unread in [*Path(name).glob("*.png"), *Path(name).glob("best.ckpt")]:
            unread.unlink()
        config = Path(name, "config.yaml")  # it names the folder in which it was written
        config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
    np.savez_compressed("expected", **expected)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
