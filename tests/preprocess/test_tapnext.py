import json

import numpy as np
import pytest
import torch

from support.tapnext import clicked_run, use_stand_in
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.migrations import older_point_set_name
from trackpolicy.pipeline import configure, prepare, train
from trackpolicy.points.finders.tapnext import load_network
from trackpolicy.points.points import Points
from trackpolicy.policy import load_policy
from trackpolicy.preprocess.trackers.tapnext import TapNext


def test_its_conventions_hold_on_frames_that_are_not_square(tmp_path, monkeypatch):
    use_stand_in(monkeypatch)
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


@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({}, (256, False)),
        ({"resolution": 512}, (512, False)),
        ({"precision": "fp16"}, (256, torch.float16)),
    ],
)
def test_resolution_and_precision_reach_the_network_and_tell_tracks_apart(
    options, given, tmp_path, monkeypatch
):
    use_stand_in(monkeypatch)
    torch.save({"gain": torch.ones(())}, tmp_path / "w.pt")
    frames = np.zeros((2, 32, 128, 3), np.uint8)
    frames[0, 10, 100, 0] = frames[1, 20, 30, 0] = 255
    tracker = TapNext(tmp_path / "w.pt", "cpu", **options)
    network = load_network(tracker.weights)

    tracks = tracker.track(frames, [[0, 100, 10]])
    assert vars(network).pop("given") == given
    click = Points(["spot"], np.float32([[100, 10]]), np.ones(1), np.ones(1, bool))
    learned = tracker.learn(["spot"], [(frames[0], click)], [])
    live = TapNext.follow(["spot"], learned, "cpu")(frames[1])
    assert network.given == given

    np.testing.assert_allclose([tracks.xy[1], live.xy], [[[30, 20]]] * 2, atol=0.02)
    settings, finder = tracker.settings(), "trackpolicy.points.finders.tapnext.TapNextFinder"
    assert settings.keys() - {"name", "checkpoint_sha256", "options"} == options.keys()
    assert (older_point_set_name([], finder, settings) is None) == bool(options)


@pytest.mark.parametrize(
    "option", [{"device": "cuda:99"}, {"device": "gpu"}, {"resolution": 250}, {"precision": "int8"}]
)
def test_bad_options_are_named(option, tmp_path):
    (tmp_path / "w.pt").touch()
    with pytest.raises(InputError, match=f"tracker.{next(iter(option))}="):
        TapNext(tmp_path / "w.pt", **option).settings()


def test_it_finds_clicked_points_in_preparation_and_live(tmp_path, monkeypatch):
    use_stand_in(monkeypatch)
    words, frames, places, clicks = clicked_run(tmp_path)
    file, state = tmp_path / "points.json", np.ones((1, 2), np.float32)

    train(configure(*words))

    store = EpisodeStore(tmp_path / "store")
    (stored,) = store[2].segments("top", *{*store.track_sets} - {"tapnext"})
    np.testing.assert_allclose(stored.xy[:, 0], places[2], atol=0.1)
    file.write_text(json.dumps({"frames": [clicks[1], clicks[1] | {"step": 1}]}))
    with pytest.raises(InputError, match="'mark' has several clicks"):
        prepare(configure(*words))
    (tmp_path / "w.pt").unlink()
    moved = (tmp_path / "run/policy").rename(tmp_path / "robot")
    policy = load_policy(moved)
    for frame, place in zip(frames[2], places[2], strict=True):
        policy.act({"top": frame[None], "state": state})
        np.testing.assert_allclose(policy.points["top"]["spot"].xy[0], place, atol=0.02)
        np.testing.assert_allclose(policy.points["top"]["mark"].xy[0], [90, 5], atol=1e-4)

    damaged = moved.rename(tmp_path / "damaged")
    torch.save({"gain": torch.zeros(())}, next(damaged.glob("tapnext-*.pt")))
    with pytest.raises(InputError, match=r"^\S+\.pt is damaged or missing"):
        load_policy(damaged)
