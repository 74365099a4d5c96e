import cv2
import numpy as np
import pytest

from trackpolicy.preprocess.trackers.hybrid import HybridTracker
from trackpolicy.preprocess.trackers.regions import RegionFlow


def test_it_follows_a_patch_and_keeps_what_that_passes_over_in_place():
    noise = np.random.default_rng(0).integers(0, 256, (2, 12, 24, 3), np.uint8)
    wall, cloth = (cv2.resize(one, (96, 48), interpolation=cv2.INTER_CUBIC) for one in noise)
    frames = np.stack([wall // 3] * 30)
    for step, frame in enumerate(frames):
        frame[14:34, 4 + 2 * step :][:, :20] = cloth[:20, :20] // 2 + 120
    queries = [[0, 14, 24], [0, 50, 24], [5, 80, 5], [0, -3, 5]]

    tracks = HybridTracker().track(frames, queries)

    np.testing.assert_allclose(tracks.xy[:, 0], [[14 + 2 * t, 24] for t in range(30)], atol=1)
    assert tracks.visible[:, 0].all() and not tracks.visible[:, 3].any()
    assert tracks.visible[[0, 18, 29], 1].tolist() == [True, False, True]
    assert tracks.xy[-1, 1].tolist() == [50, 24]
    assert tracks.visible[:, 2].tolist() == [False] * 5 + [True] * 25


def test_its_recorded_settings_are_those_that_stores_hold():
    klt = {"version": 1, "window": 21, "max_error": 0.1}
    assert HybridTracker().settings() == {"name": "hybrid", "hybrid_version": 2, **klt}


def test_no_queries_give_empty_tracks():
    tracks = HybridTracker().track(np.zeros((3, 8, 8, 3), np.uint8), np.zeros((0, 3)))
    assert tracks.xy.shape == (3, 0, 2)


def test_the_middle_of_a_blank_object_is_not_taken_for_background():
    noise = np.random.default_rng(0).integers(0, 90, (16, 32, 3), np.uint8)
    frames = np.stack([cv2.resize(noise, (128, 64), interpolation=cv2.INTER_CUBIC)] * 16)
    for step, frame in enumerate(frames):
        frame[16 + step :][:16, 32 + step :][:, :16] = 220, 40, 30

    tracks = HybridTracker().track(frames, [[0, 40, 24]])

    np.testing.assert_allclose(tracks.xy[-1, 0], [55, 39], atol=1)


@pytest.mark.parametrize("size", [(2, 3), (9, 200), (64, 48), (480, 640)])
def test_frames_of_any_size_give_finite_tracks(size):
    frames = np.random.default_rng(0).integers(0, 256, (3, *size, 3), np.uint8)
    assert np.isfinite(HybridTracker().track(frames, [[0, 1, 1]]).xy).all()


@pytest.mark.parametrize("size", [(90, 120), (480, 640)])
def test_a_regions_motion_is_in_pixels_of_the_given_frames(size):
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    before = cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC)
    flow = RegionFlow(before, np.roll(before, (-2, 3), (0, 1)))

    shift, warp = flow.at(np.array([[60.0, 45.0]]), before[45, 60][None])

    assert abs(shift[0] - (3 - 2j)) < size[0] / 1000 and abs(warp[0] - 1) < 0.01
