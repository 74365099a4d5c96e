"""Work that a release left unfinished, at its default paths, for a later one to take up.

Under that release: `PYTHONPATH=tests python -m support.unfinished NEW_FOLDER`.
"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from lightning import Trainer

from support import cotracker
from support.fixtures import CNN, DEMO, RELATIVE, TINY, TRUTH, with_block_points
from support.stores import ingest
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError
from trackpolicy.demo.source import DemoSource

STOPPED_AT, LAST_STEP = 3, 6
_TRAIN = [
    *(word for word in TINY if not word.startswith(("task=", "store=", "trainer.max_steps="))),
    *(f"trainer.max_steps={LAST_STEP}", f"checkpoint.every_n_steps={STOPPED_AT}"),
]
RUNS = {
    "detector": [
        *(*DEMO, *_TRAIN, *CNN, *TRUTH, "policy.tracks=none", "policy.detect=[truth]"),
        *("policy.tokens=[truth]", "policy.detector.channels=4", "augment=strong"),
    ],
    "predictor": [*DEMO, *_TRAIN, *CNN, "policy=track_predictor"],
    "object": [
        *("task=custom", "store=points", *_TRAIN, "inputs=[block,agent_pos]", "encoder=none"),
        *(*RELATIVE, "policy.object=block", "policy.origin=agent_pos"),
    ],
}


def with_cotracker(kind):
    tracker = {"offline": "cotracker", "online": "cotracker_online"}[kind]
    options = cotracker.quick_overrides(cotracker.seeded_checkpoint(kind))
    return [*DEMO, "queries.every=32", f"tracker={tracker}", *options]


def weights(run_dir):
    state = torch.load(run_dir / "last.ckpt", weights_only=True)["state_dict"]
    return torch.cat([values.flatten().float() for values in state.values()]).numpy()


def write(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    demo, save = DemoSource(2), Trainer.save_checkpoint
    episodes = [with_block_points(demo.load(ref.id)) for ref in demo.episodes()]
    ingest([replace(episode, cameras={}, tracks={}) for episode in episodes], Path("points"))

    def save_and_stop(*arguments, **options):
        save(*arguments, **options)
        raise InputError("Stopped on purpose.")

    for name, words in RUNS.items():
        assert main(["train", *words, "run_dir=unbroken"]) == 0
        np.save(name, weights(Path("unbroken")))
        shutil.rmtree("unbroken")
        with mock.patch.object(Trainer, "save_checkpoint", save_and_stop):
            assert main(["train", *words]) == 2
    for kind in ("offline", "online"):
        assert main(["preprocess", *with_cotracker(kind)]) == 0
    for file in Path("outputs/runs").glob("*/*"):
        if file.name != "last.ckpt":  # config.yaml names the folder in which it was written
            file.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
