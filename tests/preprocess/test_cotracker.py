"""Our CoTracker3 against upstream's predictor."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from support.cotracker import (
    drifting_clip,
    random_queries,
    seeded_checkpoint,
    upstream_predictor,
    use_upstream,
)
from trackpolicy.datasets.errors import InputError
from trackpolicy.preprocess.trackers.cotracker import CoTracker, CoTrackerOnline
from trackpolicy.preprocess.trackers.cotracker.layers import align

pytestmark = pytest.mark.usefixtures("weights_read_once")

TRACKERS = {"offline": CoTracker, "online": CoTrackerOnline}
SMALL = {"resolution": (64, 96), "iterations": 2}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def exact(kind="offline", device="cpu", **options):
    return TRACKERS[kind](seeded_checkpoint(kind), precision="fp32", device=device, **options)


def begun(frames, queries):
    return np.arange(len(frames))[:, None] >= queries[:, 0]


def assert_same(tracks, xy, visible):
    assert (tracks.xy.dtype, tracks.visible.dtype) == (np.float32, bool)
    assert np.linalg.norm(tracks.xy - xy, axis=-1).max() < 0.01
    np.testing.assert_array_equal(tracks.visible, visible)


def assert_lively(xy, visible, queries):
    """Agreement means something only if points move and their visibility varies."""
    assert np.median(np.linalg.norm(xy - queries[:, 1:], axis=-1)) > 2
    assert 0.1 < visible[np.arange(len(xy))[:, None] > queries[:, 0]].mean() < 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_offline_equals_upstream_at_its_own_settings(device):
    frames = drifting_clip(3, (180, 320))
    queries = random_queries(16, frames)
    queries[:2, 1:] = [[0, 0], [319, 179]]

    xy, visible = upstream_predictor("offline", seeded_checkpoint())(frames, queries)

    assert_lively(xy, visible, queries)
    assert_same(exact(device=device).track(frames, queries), xy, visible)


@pytest.mark.parametrize("backward", [False, True])
def test_offline_equals_upstream_with_later_queries(backward):
    frames = drifting_clip(11)
    queries = random_queries(12, frames, latest=10)
    predict = upstream_predictor("offline", seeded_checkpoint(), **SMALL)

    xy, visible = predict(frames, queries, backward_tracking=backward)
    tracks = exact(backward=backward, **SMALL).track(frames, queries)

    assert_lively(xy, visible, queries)
    assert visible[~begun(frames, queries)].any()  # upstream claims these either way
    assert_same(tracks, xy, visible if backward else visible & begun(frames, queries))


@pytest.mark.parametrize("device", DEVICES)
def test_online_equals_upstream_over_three_windows(device):
    frames = drifting_clip(27)
    queries = random_queries(14, frames, latest=26)

    xy, visible = upstream_predictor("online", seeded_checkpoint("online"), **SMALL)(
        frames, queries
    )
    tracks = exact("online", device, **SMALL).track(frames, queries)

    assert_lively(xy, visible, queries)
    assert_same(tracks, xy, visible & begun(frames, queries))


@pytest.mark.parametrize(("kind", "length"), [("offline", 1), ("online", 1), ("online", 5)])
def test_short_clips_equal_upstream(kind, length):
    frames, options = drifting_clip(length), SMALL | {"iterations": 1}
    queries = random_queries(3, frames)
    grid = {"add_support_grid": True} if length == 5 else {}

    xy, visible = upstream_predictor(kind, seeded_checkpoint(kind), **options)(
        frames, queries, **grid
    )
    tracker = exact(kind, support_grid=kind == "offline" or bool(grid), **options)

    assert_same(tracker.track(frames, queries), xy, visible)


def test_a_query_off_the_image_is_tracked_but_not_called_visible():
    frames = drifting_clip(2)
    queries = np.array([[0, -30, 10], [0, 500, 500], [0, 10, 10]], np.float32)

    xy, visible = upstream_predictor("offline", seeded_checkpoint(), **SMALL)(frames, queries)
    visible[0] = [False, False, True]

    assert_same(exact(**SMALL).track(frames, queries), xy, visible)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_stays_close_to_fp32(device):
    frames = drifting_clip(4)
    frames[3] = 0  # no variance for the normalization to divide by
    queries = random_queries(12, frames)

    reference = exact(**SMALL).track(frames, queries)
    halved = CoTracker(seeded_checkpoint(), precision="bf16", device=device, **SMALL)
    tuned = halved.track(frames, queries)

    error = np.linalg.norm(tuned.xy - reference.xy, axis=-1)
    assert np.isfinite(tuned.xy).all()
    assert 0 < np.median(error) < 0.2
    assert (tuned.visible == reference.visible).mean() > 0.95


def test_points_beyond_a_batch_are_interleaved_and_chunks_change_nothing(monkeypatch):
    frames = drifting_clip(3)
    queries = random_queries(7, frames)
    alone = exact(support_grid=False, **SMALL).track(frames, queries[1::2])
    monkeypatch.setattr("trackpolicy.preprocess.trackers.cotracker.tracker._CHUNK", {"cpu": 8})
    tracker = exact(support_grid=False, point_batch=5, **SMALL)

    tracks = tracker.track(frames, queries)

    assert_same(alone, tracks.xy[:, 1::2], tracks.visible[:, 1::2])
    assert tracker.last_run == {"window": 3, "point_batch": 4, "retries": 0}


def test_the_callers_precision_settings_neither_leak_in_nor_change():
    frames = drifting_clip(2)
    queries, tracker = random_queries(3, frames), exact(support_grid=False, **SMALL)
    plain = tracker.track(frames, queries)

    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            np.testing.assert_array_equal(tracker.track(frames, queries).xy, plain.xy)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_no_queries_give_empty_tracks():
    assert CoTracker().track(drifting_clip(4), np.zeros((0, 3))).xy.shape == (4, 0, 2)


@pytest.mark.parametrize("query", [[2, 5, 5], [-1, 5, 5], [0.5, 5, 5], [0, np.nan, 5], [5, 5]])
def test_bad_queries_are_refused(query):
    with pytest.raises(InputError, match=r"[Qq]uer"):
        CoTracker().track(drifting_clip(2), np.array([query]))


def test_frames_that_are_not_uint8_rgb_are_refused():
    frames, tracker = drifting_clip(2), exact(**SMALL)
    with pytest.raises(InputError, match="uint8 RGB, from 0 to 255"):
        tracker.track(frames / 255, random_queries(1, frames))
    with pytest.raises(InputError, match=r"\(T, H, W, 3\)"):
        tracker.track(frames.transpose(0, 3, 1, 2), random_queries(1, frames))


@pytest.mark.parametrize("kind", TRACKERS)
def test_released_weights_follow_a_moving_scene(kind):
    hub = pytest.importorskip("huggingface_hub")
    home = Path(os.environ.get("HF_HOME", Path.home() / ".cache" / "huggingface"))
    cache = os.environ.get("HF_HUB_CACHE", home / "hub")
    path = hub.try_to_load_from_cache("facebook/cotracker3", f"scaled_{kind}.pth", cache_dir=cache)
    if not isinstance(path, str):
        pytest.skip(f"scaled_{kind}.pth of facebook/cotracker3 is not in the Hugging Face cache")
    use_upstream()
    frames = drifting_clip(12, (180, 320))
    queries = random_queries(20, frames[:, :140, :250]) + np.float32([0, 20, 20])
    truth = queries[:, 1:] + np.arange(12)[:, None, None] * [2, 0]

    xy, visible = upstream_predictor(kind, path)(frames, queries)

    assert_same(TRACKERS[kind](path, precision="fp32").track(frames, queries), xy, visible)
    for options in [{}, {"window": 6}] if kind == "offline" else [{}]:
        tracks = TRACKERS[kind](path, **options).track(frames, queries)
        assert np.median(np.linalg.norm(tracks.xy - truth, axis=-1)) < 1
        assert tracks.visible.mean() > 0.8


def test_overlapping_segments_encode_each_frame_once():
    frames, tracker, encoded = drifting_clip(14), exact(**SMALL), []
    queries = random_queries(6, frames)
    tracker._network.model.fnet.register_forward_hook(lambda _, x, y: encoded.append(len(y)))

    tracker.track(frames[:10], queries)
    second = tracker.track(frames[4:], queries)

    assert sum(encoded) == 14
    alone = exact(**SMALL).track(frames[4:], queries)
    assert_same(second, alone.xy, alone.visible)


def test_aligned_products_give_the_same_tracks():
    frames, tracker = drifting_clip(4), exact(**SMALL)
    queries = random_queries(6, frames)
    plain = tracker.track(frames, queries)

    align(model := tracker._network.model)

    assert model.corr_mlp.fc1.weight.shape[1] == 49 * 56
    assert model.updateformer.input_transform.weight.shape[1] == 1112
    assert_same(tracker.track(frames, queries), plain.xy, plain.visible)


@pytest.mark.gpu
def test_the_fused_and_compiled_path_gives_the_same_tracks():
    tuned = exact(device="cuda", fused=True, compile=True, **SMALL)
    for frames in (drifting_clip(5), drifting_clip(9)):
        queries = random_queries(6, frames)
        plain = exact(device="cuda", **SMALL).track(frames, queries)
        assert_same(tuned.track(frames, queries), plain.xy, plain.visible)
