import tracemalloc

import cv2
import numpy as np
import pytest
from hydra.utils import instantiate
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from support.footage import filmed, first_kept, sliding_square, store_of, texture
from support.plain_lk import PlainLucasKanade
from trackpolicy import configs
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.tracks import inside
from trackpolicy.demo.source import DemoSource
from trackpolicy.preprocess.accuracy import tracker_accuracy
from trackpolicy.preprocess.droid import DroidSource
from trackpolicy.preprocess.queries import Keypoints
from trackpolicy.preprocess.trackers.klt import KltTracker

ON_SQUARE, ON_BACKGROUND = (0, 19.5, 29.5), (0, 70, 54)


def track(frames, queries, **options):
    return KltTracker(**options).track(frames, np.array(queries, np.float32).reshape(-1, 3))


def warped(matrices, points, gains=None):
    """A texture under each of the affine `matrices`, and where its `points` go."""
    image, gains = texture(96, 96), np.ones(len(matrices)) if gains is None else gains
    frames = [
        cv2.convertScaleAbs(cv2.warpAffine(image, m, (96, 96), None, cv2.INTER_CUBIC, 2), None, g)
        for m, g in zip(matrices, gains, strict=True)
    ]
    return np.stack(frames), np.stack([points @ m[:, :2].T + m[:, 2] for m in matrices])


def test_the_config_builds_the_default_tracker():
    assert instantiate(OmegaConf.load(f"{configs.__path__[0]}/tracker/klt.yaml")) == KltTracker()


def test_follows_an_object_and_leaves_the_background():
    tracks = track(sliding_square(), [ON_SQUARE, ON_BACKGROUND])

    expected = np.array([[(19.5 + 2 * step, 29.5), (70, 54)] for step in range(12)])
    np.testing.assert_allclose(tracks.xy, expected, atol=0.2)
    assert tracks.visible.all()
    assert (tracks.xy.dtype, tracks.visible.dtype) == (np.float32, bool)


@pytest.mark.parametrize(("degrees", "zoom", "gain"), [(180, 1, 1), (0, 1.6, 1), (40, 1, 0.6)])
def test_does_not_drift_under_rotation_zoom_or_dimming(degrees, zoom, gain):
    shares = np.linspace(0, 1, 60)
    matrices = [cv2.getRotationMatrix2D((48, 48), degrees * s, zoom**s) for s in shares]
    points = np.random.default_rng(0).uniform(32, 64, (12, 2))
    frames, truth = warped(matrices, points, gain**shares)

    tracks = track(frames, np.pad(points, ((0, 0), (1, 0))))

    assert np.linalg.norm(tracks.xy - truth, axis=-1).max() < 0.4
    assert tracks.visible.all()


def test_slow_motion_adds_up():
    matrices = [np.array([[1, 0, 0.02 * step], [0, 1, 0]]) for step in range(100)]
    frames, truth = warped(matrices, np.array([[40.0, 40.0]]))
    np.testing.assert_allclose(track(frames, [0, 40, 40]).xy, truth, atol=0.25)


def test_a_covered_point_is_hidden_and_then_found_again():
    frames = np.repeat(texture(64, 64)[None], 9, axis=0)
    frames[3:6, 28:37, 28:37] = 255

    tracks = track(frames, [0, 32, 32])

    assert tracks.visible[:, 0].tolist() == [True] * 3 + [False] * 3 + [True] * 3
    np.testing.assert_allclose(tracks.xy[:, 0], np.full((9, 2), 32), atol=0.3)


def test_a_cut_to_another_scene_hides_points():
    frames = np.stack([texture(96, 96, seed) for seed in (0, 0, 1, 1)])
    points = np.random.default_rng(0).uniform(10, 86, (100, 2))
    queries = np.pad(points, ((0, 0), (1, 0)))

    share = track(frames, queries).visible.mean(axis=1)

    assert share[1] == 1
    assert share[2] == share[3] < 0.4
    assert track(frames, queries, max_error=100).visible[2].mean() > 0.8


def test_a_point_that_leaves_the_frame_is_hidden():
    wide = texture(64, 160)
    frames = np.stack([wide[:, 3 * step : 3 * step + 64] for step in range(20)])
    visible = track(frames, [0, 20, 30]).visible[:, 0]
    assert visible[:6].all()
    assert not visible[8:].any()


def test_a_late_query_is_not_visible_before_its_frame():
    tracks = track(sliding_square(14), [10, 39.5, 29.5])

    assert tracks.visible[:, 0].tolist() == [False] * 10 + [True] * 4
    np.testing.assert_allclose(tracks.xy[10:, 0, 0], [39.5, 41.5, 43.5, 45.5], atol=0.2)


def test_a_query_off_the_frame_is_never_visible():
    tracks = track(sliding_square(), [(0, -3, 30), (0, 1e9, 1e9), ON_SQUARE])
    assert tracks.visible.any(axis=0).tolist() == [False, False, True]


def test_points_do_not_affect_each_other_however_many():
    frames = sliding_square(3)
    crowd = np.tile(np.array([ON_SQUARE, ON_BACKGROUND]), (1100, 1))

    together, alone = track(frames, crowd), track(frames, [ON_SQUARE])

    np.testing.assert_allclose(together.xy[:, ::2], np.repeat(alone.xy, 1100, axis=1), atol=1e-3)


def test_the_window_has_an_effect():
    queries = [0, 32, 30]  # background beside the square
    narrow, wide = (track(sliding_square(), queries, window=window).xy for window in (7, 41))
    assert not np.array_equal(narrow, wide)


@given(st.integers(1, 4), st.integers(1, 40), st.integers(1, 40), st.integers(0, 5), st.booleans())
def test_any_clip_gives_finite_repeatable_tracks(length, height, width, count, blank):
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 1 if blank else 256, (length, height, width, 3), np.uint8)
    starts = rng.integers(0, length, count)
    queries = np.column_stack([starts, rng.uniform(0, (width - 1, height - 1), (count, 2))])
    given_queries = queries.astype(np.float32)

    tracks, again = KltTracker().track(frames, given_queries), track(frames, queries)

    assert tracks.xy.shape == (length, count, 2)
    assert np.isfinite(tracks.xy).all()
    assert inside(tracks.xy[tracks.visible], (height, width)).all()
    assert tracks.visible[starts, np.arange(count)].all()
    np.testing.assert_array_equal(tracks.xy[starts, np.arange(count)], given_queries[:, 1:])
    np.testing.assert_array_equal(given_queries, queries.astype(np.float32))
    np.testing.assert_array_equal(tracks.xy, again.xy)


def test_memory_does_not_grow_with_a_stored_clip(tmp_path):
    frame = texture(96, 96)
    episodes = {str(n): filmed({"top": np.broadcast_to(frame, (n, 96, 96, 3))}) for n in (20, 600)}

    def peak(episode):
        tracemalloc.start()
        track(episode.clip("top"), [0, 40, 40])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    short, long = map(peak, store_of(tmp_path, episodes))
    assert long < short + 10 * frame.nbytes


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([[1, 2]], r"shape \(1, 2\)"),
        ([[0, np.nan, 2]], "NaN"),
        ([[0, 1, 1], [12, 1, 1]], "frame 12"),
        ([[-1, 1, 1]], "frame -1"),
        ([[0.5, 1, 1]], "frame 0.5"),
    ],
)
def test_bad_queries_are_explained(queries, message):
    with pytest.raises(InputError, match=message):
        KltTracker().track(sliding_square(), np.array(queries))


@pytest.mark.parametrize(
    "spoil", [lambda f: f[:0], lambda f: f[0], lambda f: f / 255, lambda f: f.transpose(0, 3, 1, 2)]
)
def test_bad_frames_are_explained(spoil):
    with pytest.raises(InputError, match="uint8"):
        track(spoil(sliding_square()), [0, 1, 1])


@pytest.mark.parametrize("options", [{"window": 3}, {"window": 9.5}, {"max_error": 0}])
def test_bad_settings_are_explained(options):
    with pytest.raises(InputError, match=f"tracker.{next(iter(options))}"):
        KltTracker(**options)


def gain_over_plain(source, episodes, camera, truth, folder):
    store = store_of(folder, first_kept(source, episodes))
    ours, *plain = (
        tracker_accuracy(tracker, store, camera, truth)["position_accuracy"]
        for tracker in [KltTracker(), *map(PlainLucasKanade, (7, 11, 13))]
    )
    return ours / max(plain)


def test_beats_plain_lucas_kanade_on_the_demo(tmp_path):
    assert gain_over_plain(DemoSource(), 5, "image", Keypoints("truth"), tmp_path) > 1.1


def test_beats_plain_lucas_kanade_on_push_t(real_data, tmp_path):
    source = open_source(real_data / "pusht/pusht_cchi_v7_replay.zarr")
    assert gain_over_plain(source, 20, "img", Keypoints("keypoint", 96 / 512), tmp_path) >= 1.3


def test_is_no_worse_than_plain_lucas_kanade_on_the_droid_gripper(real_data, tmp_path):
    source = DroidSource(real_data / "droid/rlds/1.0.0", real_data / "droid/cameras", min_visible=0)
    assert gain_over_plain(source, 3, "exterior_image_1_left", Keypoints("gripper"), tmp_path) >= 1
