import numpy as np
import pytest

from support.footage import filmed, sliding_square, store_of, with_tracks
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.preprocess.queries import Combine, Grid, Keypoints, Reseed, Uniform
from trackpolicy.preprocess.trackers.klt import KltTracker
from trackpolicy.preprocess.tracking import EpisodeTracker


class Drifter:
    """Moves every point right by `speed` pixels a frame, and claims to see it."""

    def __init__(self, speed):
        self.speed = speed

    def track(self, frames, queries):
        xy = queries[:, 1:] + np.arange(len(frames))[:, None, None] * (self.speed, 0)
        self.last_run = {"window": len(frames), "retries": int(len(frames) == 2)}
        return Tracks(xy.astype(np.float32), np.ones(xy.shape[:2], bool))


@pytest.fixture
def store(tmp_path):
    xy = np.array([[(20 + 2 * step, 30), (-2, 30)] for step in range(12)], np.float32)
    gripper = Segment.whole(Tracks(xy, xy[..., 0] > 0), "gripper")
    cameras = {"top": sliding_square(), "side": sliding_square()}
    source = filmed(cameras, tracks={"gripper": {"top": [gripper]}})
    return store_of(tmp_path, {"a": source, "b": source})


def test_queries_follow_from_the_seed_the_episode_and_the_camera_alone(store):
    def queries(seed, episode, camera, cameras=None):
        segments, _ = EpisodeTracker(Drifter(0), Uniform(3), cameras, seed)(store[episode])
        return segments[camera][0].queries.tobytes()

    cases = [(0, 0, "side"), (1, 0, "side"), (0, 1, "side"), (0, 0, "top")]
    assert len({queries(*case) for case in cases}) == 4
    assert queries(0, 0, "side") == queries(0, 0, "side", cameras=["side"])


def test_each_setting_is_recorded():
    variants = [
        EpisodeTracker(KltTracker(), Combine([Grid(4)])),
        EpisodeTracker(KltTracker(window=9), Combine([Grid(4)])),
        EpisodeTracker(KltTracker(), Combine([Grid(5)])),
        EpisodeTracker(KltTracker(), Combine([Uniform(4, group="grid")])),
        EpisodeTracker(KltTracker(), Combine([Grid(4)]), cameras=["top"]),
        EpisodeTracker(KltTracker(), Combine([Grid(4)]), seed=1),
    ]
    assert len({str(variant.settings()) for variant in variants}) == len(variants)


def test_the_order_of_named_parts_is_a_setting():
    parts = {"a": Grid(4), "b": Uniform(4)}
    assert Combine(parts).settings() != Combine(dict(reversed(parts.items()))).settings()


def test_reseeded_tracks_line_up_with_the_episode(store):
    tracking = EpisodeTracker(KltTracker(), Reseed(Keypoints("gripper"), every=4), ["top"])

    episode = with_tracks(store, "klt", tracking)[0]

    segments = episode.segments("top")
    assert [(segment.start, len(segment)) for segment in segments] == [(0, 8), (4, 8)]
    np.testing.assert_allclose(segments[1].xy[:, 0, 0], 20 + 2 * np.arange(4, 12), atol=0.2)
    assert episode.track_metrics()["top/gripper_error_px"] < 0.2


def test_the_distance_from_known_points_is_recorded(store):
    queries = Combine([Grid(3), Keypoints("gripper", optional=True)])

    _, metrics = EpisodeTracker(Drifter(0), queries)(store[0])

    assert metrics["top/gripper_error_px"] == pytest.approx(np.mean(2 * np.arange(1, 12)))
    assert [name for name in metrics if "error" in name] == ["top/gripper_error_px"]


def test_a_group_that_only_shares_the_name_is_not_measured(store):
    _, metrics = EpisodeTracker(Drifter(0), Grid(2, group="gripper"))(store[0])
    assert "top/gripper_error_px" not in metrics


def test_points_off_the_image_are_never_visible(store):
    segments, metrics = EpisodeTracker(Drifter(10), Keypoints("gripper"), ["top"])(store[0])

    leaves, starts_outside = segments["top"][0].visible.T
    assert leaves.tolist() == [True] * 8 + [False] * 4
    assert not starts_outside.any()
    assert metrics["top/visible_share"] == pytest.approx(8 / 24)


def test_a_retry_in_any_segment_is_recorded(store):
    _, metrics = EpisodeTracker(Drifter(0), Reseed(Grid(1), 5, length=5))(store[0])
    assert (metrics["top/retries"], metrics["top/window"]) == (1, 2)


def test_a_camera_that_an_episode_lacks_is_explained(store):
    with pytest.raises(InputError, match=r"no camera 'wrist'.*top, side"):
        EpisodeTracker(KltTracker(), Grid(1), ["wrist"])(store[0])
    with pytest.raises(InputError, match=r"\[top\]"):
        EpisodeTracker(KltTracker(), Grid(1), "top")


def test_a_tracker_that_stops_early_is_refused(store):
    class Hasty(Drifter):
        def track(self, frames, queries):
            return super().track(frames[:5], queries)

    with pytest.raises(InputError, match=r"shape \(5, 4, 2\) for 12 frames"):
        EpisodeTracker(Hasty(1), Grid(4))(store[0])


def test_the_forward_backward_error_is_the_way_that_a_round_trip_misses(store):
    _, drifting = EpisodeTracker(Drifter(0.5), Grid(count=4), round_trip=4)(store[0])
    _, true = EpisodeTracker(KltTracker(), Keypoints("gripper"), ["top"], round_trip=4)(store[0])

    assert drifting["top/forward_backward_px"] == pytest.approx(4)  # 2 px there, and 2 further
    assert true["top/forward_backward_px"] < 0.2
