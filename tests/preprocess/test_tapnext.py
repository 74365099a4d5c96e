import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline import configure, prepare, train
from trackpolicy.policy import load_policy
from trackpolicy.preprocess.trackers.tapnext import TapNext


class Bright(torch.nn.Module):
    """With upstream's conventions: its first point is the red spot, and the others stand still."""

    def __init__(self, image_size):
        super().__init__()
        self.size, self.gain = image_size, torch.nn.Parameter(torch.zeros(()))

    def forward(self, video, query_points=None, state=None):
        assert video.shape == (1, 1, *self.size, 3) and video.min() == -1
        queries = query_points if state is None else state
        red = video[0, 0, ..., 0] + 1
        axes = torch.cartesian_prod(*(torch.arange(side) + 0.5 for side in self.size))
        yx = queries[:, None, :, 1:].clone()
        yx[0, 0, 0] = self.gain * red.flatten() @ axes / red.sum()
        return yx, None, torch.ones(1, 1, queries.shape[1], 1), queries


def test_its_conventions_hold_on_frames_that_are_not_square(tmp_path, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "tapnet.tapnext.tapnext_torch", SimpleNamespace(TAPNext=Bright)
    )
    torch.save({"state_dict": {"tapnext.gain": torch.ones(())}}, tmp_path / "w.pt")
    frames = np.zeros((4, 32, 128, 3), np.uint8)
    for step, frame in enumerate(frames):
        frame[10 + step, 100 - 7 * step, 0] = 255

    tracks = TapNext(tmp_path / "w.pt", "cpu").track(frames, [[0, 100, 10], [2, 90, 5]])

    np.testing.assert_allclose(
        tracks.xy[:, 0], [[100 - 7 * t, 10 + t] for t in range(4)], atol=0.02
    )
    np.testing.assert_allclose(tracks.xy[:, 1], [[90, 5]] * 4, atol=1e-4)
    assert tracks.visible[:, 1].tolist() == [False, False, True, True]
    with pytest.raises(InputError, match=r"tracker\.checkpoint"):
        TapNext().settings()


def test_it_finds_clicked_points_in_preparation_and_live(tmp_path, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "tapnet.tapnext.tapnext_torch", SimpleNamespace(TAPNext=Bright)
    )
    torch.save({"gain": torch.ones(())}, weights := tmp_path / "w.pt")
    places = np.random.default_rng(0).integers([4, 4], [124, 28], (3, 6, 2))
    frames, state = np.zeros((3, 6, 32, 128, 3), np.uint8), np.ones((6, 2), np.float32)
    for episode, step in np.ndindex(3, 6):
        frames[episode, step, *places[episode, step, ::-1], 0] = 255
    for number, clip in enumerate(frames):
        (tmp_path / "takes").mkdir(exist_ok=True)
        np.savez(tmp_path / f"takes/{number}.npz", top=clip, state=state, action=places[number])
    clicks = [
        {"episode": 1, "step": 2, "camera": "top", "points": {"spot": places[1, 2].tolist()}},
        {"episode": 0, "step": 0, "camera": "top", "points": {"mark": [90, 5]}},
    ]
    (file := tmp_path / "points.json").write_text(json.dumps({"frames": clicks}))
    words = [f"source={tmp_path}/takes", f"store={tmp_path}/store", f"run_dir={tmp_path}/run"]
    words += ["recipe=points", f"points={file}", "tracker=tapnext", f"tracker.checkpoint={weights}"]
    words += ["logger=csv", "trainer.max_steps=2", "trainer.accelerator=cpu", "tracker.device=cpu"]
    words += ["queries=grid", "preprocess.devices=1"]

    train(configure(*words, "preprocess.previews=0", "eval.episodes=0"))

    store = EpisodeStore(tmp_path / "store")
    (stored,) = store[2].segments("top", *{*store.track_sets} - {"tapnext"})
    np.testing.assert_allclose(stored.xy[:, 0], places[2], atol=0.1)
    file.write_text(json.dumps({"frames": [clicks[1], clicks[1] | {"step": 1}]}))
    with pytest.raises(InputError, match="'mark' has several clicks"):
        prepare(configure(*words))
    weights.unlink()
    moved = (tmp_path / "run/policy").rename(tmp_path / "robot")
    policy = load_policy(moved)
    for frame, place in zip(frames[2], places[2], strict=True):
        policy.act({"top": frame[None], "state": state[:1]})
        np.testing.assert_allclose(policy.points["top"]["spot"].xy[0], place, atol=0.02)
        np.testing.assert_allclose(policy.points["top"]["mark"].xy[0], [90, 5], atol=1e-4)

    damaged = moved.rename(tmp_path / "damaged")
    torch.save({"gain": torch.zeros(())}, next(damaged.glob("tapnext-*.pt")))
    with pytest.raises(InputError, match="damaged or missing"):
        load_policy(damaged).act({"top": frames[0, :1], "state": state[:1]})
