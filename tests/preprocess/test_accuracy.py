import numpy as np
import pytest

from support.footage import filmed, sliding_square, store_of
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.preprocess.accuracy import tapvid_metrics, tracker_accuracy
from trackpolicy.preprocess.queries import Keypoints
from trackpolicy.preprocess.trackers.klt import KltTracker


def one_point(x, visible):
    return Tracks(np.array([[[value, 0.0]] for value in x]), np.array(visible, bool)[:, None])


def test_a_worked_example():
    truth = one_point([0, 0, 0, 0, 0], [1, 1, 1, 1, 0])
    tracks = one_point([99, 0.5, 4, 0, 0], [0, 1, 1, 0, 1])

    metrics = tapvid_metrics(tracks, truth, np.array([0]), (256, 256))

    # Frame 0 is the query. An error of exactly 4 misses that threshold.
    assert [metrics[f"within_{n}px"] for n in (1, 2, 4, 8, 16)] == [2 / 3, 2 / 3, 2 / 3, 1, 1]
    assert metrics["position_accuracy"] == pytest.approx(0.8)
    assert metrics["occlusion_accuracy"] == 0.5
    assert metrics["average_jaccard"] == pytest.approx((3 * 1 / 5 + 2 * 2 / 4) / 5)


@pytest.mark.parametrize(("size", "expected"), [((64, 256), 0.8), ((256, 64), 0.4)])
def test_errors_are_measured_on_frames_stretched_to_256(size, expected):
    truth, tracks = one_point([0, 0], [1, 1]), one_point([0, 1.5], [1, 1])
    metrics = tapvid_metrics(tracks, truth, np.array([0]), size)
    assert metrics["position_accuracy"] == pytest.approx(expected)


def test_frames_before_the_query_do_not_count():
    truth, tracks = one_point([0, 0, 0, 0], [1] * 4), one_point([50, 50, 0, 0], [0, 0, 1, 1])
    assert set(tapvid_metrics(tracks, truth, np.array([2]), (256, 256)).values()) == {1}


def test_what_cannot_be_scored_is_explained():
    truth = one_point([0, 0], [1, 0])
    with pytest.raises(InputError, match="No true point is visible"):
        tapvid_metrics(truth, truth, np.array([0]), (9, 9))
    with pytest.raises(InputError, match="cannot be scored"):
        tapvid_metrics(one_point([0], [1]), truth, np.array([0]), (9, 9))


def test_points_are_queried_where_they_first_show(tmp_path):
    def episode(first_visible):
        xy = np.array([[(19.5 + 2 * step, 29.5)] for step in range(12)], np.float32)
        xy[:first_visible] = -1
        known = Segment.whole(Tracks(xy, np.arange(12)[:, None] >= first_visible), "truth")
        return filmed({"top": sliding_square()}, tracks={"truth": {"top": [known]}})

    store = store_of(tmp_path, {"late": episode(4), "never": episode(12)})

    scores = tracker_accuracy(KltTracker(), store, "top", Keypoints("truth"))
    assert (scores["average_jaccard"], scores["episodes"]) == (1, 1)
    with pytest.raises(InputError, match="No episode shows"):
        tracker_accuracy(KltTracker(), [store[1]], "top", Keypoints("truth"))
