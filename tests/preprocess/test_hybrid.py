import cv2
import numpy as np

from trackpolicy.preprocess.trackers.hybrid import HybridTracker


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
