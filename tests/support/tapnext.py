"""A stand-in for TAPNext, and recordings of a spot that it can follow."""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support.fixtures_2 import actions
from trackpolicy.pipeline import configure, train


class Bright(torch.nn.Module):
    """With upstream's conventions: its first point is the red spot, and the others stand still."""

    def __init__(self, image_size):
        super().__init__()
        self.size, self.gain = image_size, torch.nn.Parameter(torch.zeros(()))

    def forward(self, video, query_points=None, state=None):
        side = video.shape[2]  # any, while coordinates stay those of `size`
        assert video.shape == (1, 1, side, side, 3) and video.min() == -1
        self.given = side, torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        queries = query_points if state is None else state
        red = video[0, 0, ..., 0] + 1
        axes = torch.cartesian_prod(*((torch.arange(side) + 0.5) * own / side for own in self.size))
        yx = queries[:, None, :, 1:].clone()
        yx[0, 0, 0] = self.gain * (red.view(-1, 1) * axes).sum(dim=0) / red.sum()
        return yx, None, torch.ones(1, 1, queries.shape[1], 1), queries


def use_stand_in(monkeypatch):
    module = SimpleNamespace(TAPNext=Bright)
    monkeypatch.setitem(sys.modules, "tapnet.tapnext.tapnext_torch", module)


def clicked_run(folder):
    """The words of a run in `folder`, its frames (3, 6, H, W, 3), the spot's places, the clicks."""
    torch.save({"gain": torch.ones(())}, weights := folder / "w.pt")
    places = np.random.default_rng(0).integers([4, 4], [124, 28], (3, 6, 2))
    frames, state = np.zeros((3, 6, 32, 128, 3), np.uint8), np.ones((6, 2), np.float32)
    for episode, step in np.ndindex(3, 6):
        frames[episode, step, *places[episode, step, ::-1], 0] = 255
    for number, clip in enumerate(frames):
        (folder / "takes").mkdir(exist_ok=True)
        np.savez(folder / f"takes/{number}.npz", top=clip, state=state, action=places[number])
    clicks = [
        {"episode": 1, "step": 2, "camera": "top", "points": {"spot": places[1, 2].tolist()}},
        {"episode": 0, "step": 0, "camera": "top", "points": {"mark": [90, 5]}},
    ]
    (file := folder / "points.json").write_text(json.dumps({"frames": clicks}))
    words = [f"source={folder}/takes", f"store={folder}/store", f"run_dir={folder}/run"]
    words += ["recipe=points", f"points={file}", "tracker=tapnext", f"tracker.checkpoint={weights}"]
    words += ["logger=csv", "trainer.max_steps=2", "trainer.accelerator=cpu", "tracker.device=cpu"]
    words += ["queries=grid", "preprocess.devices=1"]
    return [*words, "preprocess.previews=0", "eval.episodes=0"], frames, places, clicks


def write_fixture(folder):
    """An export, with what it saw and did: `PYTHONPATH=tests python -m support.tapnext FOLDER`."""
    use_stand_in(pytest.MonkeyPatch())
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        words, frames, *_ = clicked_run(Path())
        shutil.copytree(train(configure(*words, "policy.width=8")).policy_path, folder / "policy")
    seen = {"top": frames[2], "state": np.ones((6, 2), np.float32)}
    np.savez_compressed(folder / "seen", **seen)
    np.save(folder / "actions", actions(folder / "policy", seen))


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]).resolve())
