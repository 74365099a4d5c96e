"""Whole runs that release 0.2.0 made on its defaults, for a later one to resume and evaluate.

Under that release: `PYTHONPATH=tests python -m support.fixtures_runs NEW_FOLDER`.
"""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from support.arms import arm_episode
from support.fixtures import CNN
from support.stores import camera, ingest
from support.unfinished import weights
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.policy import load_policy

LONGER = "trainer.max_steps=6"
_TINY = [
    *("task=custom", "logger=csv", "trainer.accelerator=cpu", "trainer.precision=32-true"),
    *("trainer.max_steps=3", "data.batch_size=4", "policy.width=8", "policy.head.width=8"),
    *("policy.head.depth=1", "optimizer.warmup_steps=1", "eval.videos=0"),
]
RUNS = {
    "plain": [*_TINY, "store=arms", *CNN],
    "arm": [*_TINY, "store=arms", "recipe=arm", "encoder=cnn", *CNN],
    "points": [*_TINY, "store=clicked", "recipe=points", "points=points.json"],
}


def actions(name):
    """What a run's export does through an episode of its store."""
    policy = load_policy(f"{name}/policy")
    episode = EpisodeStore("clicked" if name == "points" else "arms")[0]
    seen = {
        key: episode.frames(key) if key in episode.cameras else episode.array(key)
        for key in policy.inputs
    }
    steps = ({key: values[[step]] for key, values in seen.items()} for step in range(len(episode)))
    return np.concatenate([policy.act(step) for step in steps])


def _episode(seed):
    """With two instructions, a roll that wraps, a smooth gripper and a speed above zero."""
    episode = arm_episode(seed, 12)
    episode.arrays["action"][:, 3] = np.linspace(0, 1, 12)
    episode.arrays["action"][:, 4] += 2
    frames = np.random.default_rng(seed).integers(256, size=(12, 3, 4, 3), dtype=np.uint8)
    front = camera(frames.repeat(4, axis=1).repeat(4, axis=2))
    return replace(episode, cameras={"front": front}, instruction=("left", "right")[seed % 2])


def write(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    ingest([*map(_episode, range(4))], Path("arms"))
    demo = ["task=demo", "reader.episodes=4", "mapping.size=[48,48]", "tracker=none"]
    assert main(["preprocess", *demo, "store=clicked", "preprocess.previews=0"]) == 0
    block = EpisodeStore("clicked")[0].tracks("image", "truth").xy[0, :4].mean(axis=0)
    clicks = {"episode": 0, "step": 0, "camera": "image", "points": {"block": block.tolist()}}
    Path("points.json").write_text(json.dumps({"frames": [clicks]}))
    expected = {}
    for name, words in RUNS.items():
        words = ["train", *words, "preprocess.previews=0", f"run_dir={name}"]
        assert main(words) == 0
        expected[name] = actions(name)
        shutil.copytree(name, "stopped")
        assert main([*words, LONGER]) == 0
        expected |= {f"{name} longer": actions(name), f"{name} weights": weights(Path(name))}
        shutil.rmtree(name)
        Path("stopped").rename(name)
        Path(name, "best.ckpt").unlink()
        config = Path(name, "config.yaml")  # it names the folder in which it was written
        config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
    np.savez_compressed("expected", **expected)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
