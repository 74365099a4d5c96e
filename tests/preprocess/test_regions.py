import cv2
import numpy as np
import pytest

from support.footage import texture
from trackpolicy.preprocess.trackers.hybrid import HybridTracker
from trackpolicy.preprocess.trackers.klt import KltTracker
from trackpolicy.preprocess.trackers.regions import RegionFlow


def test_it_follows_a_patch_and_keeps_what_that_passes_over_in_place():
    noise = np.random.default_rng(0).integers(0, 256, (2, 12, 24, 3), np.uint8)
    wall, cloth = (cv2.resize(one, (96, 48), interpolation=cv2.INTER_CUBIC) for one in noise)
    frames = np.stack([wall // 3] * 30)
    for step, frame in enumerate(frames):
        frame[14:34, 4 + 2 * step :][:, :20] = cloth[:20, :20] // 2 + 120
    queries = [[0, 14, 24], [0, 50, 24], [5, 80, 5], [0, -3, 5]]

    tracks = KltTracker().track(frames, queries)

    np.testing.assert_allclose(tracks.xy[:, 0], [[14 + 2 * t, 24] for t in range(30)], atol=1)
    assert tracks.visible[:, 0].all() and not tracks.visible[:, 3].any()
    assert tracks.visible[[0, 18, 29], 1].tolist() == [True, False, True]
    assert tracks.xy[-1, 1].tolist() == [50, 24]
    assert tracks.visible[:, 2].tolist() == [False] * 5 + [True] * 25


def test_hybrid_is_klt_with_a_strict_check():
    assert HybridTracker().settings() == KltTracker(max_error=0.1).settings() | {"name": "hybrid"}


def test_a_passing_bar_carries_off_next_to_none_of_the_background():
    table, bar = texture(96, 186), texture(96, 24, 1) // 2
    frames = np.stack([table] * 45)
    for step, frame in enumerate(frames):
        frame[:, 3 * step :][:, :24] = bar
    places = np.mgrid[8:96:12, 8:96:12].reshape(2, -1).T

    tracks = KltTracker().track(frames[:, :, 30:126], np.pad(places, ((0, 0), (1, 0))))

    is_wrong = tracks.visible & (np.linalg.norm(tracks.xy - places, axis=2) > 4)
    assert is_wrong.any(axis=0).mean() < 0.1 and tracks.visible[-1].mean() > 0.9


def test_no_queries_give_empty_tracks():
    tracks = KltTracker().track(np.zeros((3, 8, 8, 3), np.uint8), np.zeros((0, 3)))
    assert tracks.xy.shape == (3, 0, 2)


def test_the_middle_of_a_blank_object_is_not_taken_for_background():
    noise = np.random.default_rng(0).integers(0, 90, (16, 32, 3), np.uint8)
    frames = np.stack([cv2.resize(noise, (128, 64), interpolation=cv2.INTER_CUBIC)] * 16)
    for step, frame in enumerate(frames):
        frame[16 + step :][:16, 32 + step :][:, :16] = 220, 40, 30

    tracks = KltTracker().track(frames, [[0, 40, 24]])

    np.testing.assert_allclose(tracks.xy[-1, 0], [55, 39], atol=1)


@pytest.mark.parametrize("size", [(2, 3), (9, 200), (64, 48), (480, 640)])
def test_frames_of_any_size_give_finite_tracks(size):
    frames = np.random.default_rng(0).integers(0, 256, (3, *size, 3), np.uint8)
    assert np.isfinite(KltTracker().track(frames, [[0, 1, 1]]).xy).all()


@pytest.mark.parametrize("size", [(90, 120), (480, 640)])
def test_a_regions_motion_is_in_pixels_of_the_given_frames(size):
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    before = cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC)
    flow = RegionFlow(before, np.roll(before, (-2, 3), (0, 1)))

    shift, warp = flow.at(np.array([[60.0, 45.0]]), before[45, 60][None])

    assert abs(shift[0] - (3 - 2j)) < size[0] / 1000 and abs(warp[0] - 1) < 0.01
