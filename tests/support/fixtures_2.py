"""What came after release 0.1.0: video, compact tracks, points, limits and the transformer.

`PYTHONPATH=tests python -m support.fixtures_2 NEW_FOLDER` writes a set.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from support.fixtures import CNN, DEMO, TINY, store_values
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.policy import load_policy

SMALL = [*DEMO, "store=store", "ingest.codec=video", "tracks.compact=true"]
CLICKED = ["store=clicked", "recipe=points", "points=points.json"]
POLICIES = {
    "points": CLICKED,
    "rigid": [*CLICKED, "rigid_points=true"],
    "transformer": ["store=clicked", "network=transformer", "network.token_width=8", *CNN],
    "arm": ["store=clicked", "recipe=arm", "encoder=cnn", *CNN],
}


def actions(path, seen):
    policy = load_policy(path)
    steps = range(len(seen[next(iter(seen))]))
    return np.concatenate([policy.act({key: seen[key][[step]] for key in seen}) for step in steps])


def write(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    assert main(["preprocess", *SMALL]) == 0
    assert (
        main(["preprocess", "task=demo", "reader.episodes=3", "store=clicked", "tracker=none"]) == 0
    )
    clicks = {"episode": 0, "step": 0, "camera": "image", "points": {"a": [9, 7], "b": [17, 15]}}
    Path("points.json").write_text(json.dumps({"frames": [clicks]}))
    episode = EpisodeStore("clicked")[1]
    seen = {"image": episode.frames("image")[:5], "agent_pos": episode.array("agent_pos")[:5]}
    for name, words in POLICIES.items():
        assert main(["train", *TINY, *words, "policy.tracks=none", f"run_dir={name}"]) == 0
        shutil.copytree(f"{name}/policy", f"policies/{name}")
    for made in ("clicked", *POLICIES, "store/reports"):
        shutil.rmtree(made)
    np.savez_compressed("store", **store_values("store"))
    np.savez_compressed("seen", **seen)
    np.savez("actions", **{name: actions(f"policies/{name}", seen) for name in POLICIES})


if __name__ == "__main__":
    write(Path(sys.argv[1]))
