import json
from pathlib import Path

import numpy as np
import pytest
from hydra import compose, initialize_config_module
from hydra.utils import instantiate
from hypothesis import given
from hypothesis import strategies as st

from support.footage import filmed, on_square, sliding_square, store_of
from support.stores import camera, counting_episode, ingest
from trackpolicy import configs
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.tracks import Segment, Tracks, inside
from trackpolicy.preprocess.queries import (
    Along,
    Around,
    Changing,
    Combine,
    Corners,
    Grid,
    Keypoints,
    Moving,
    PerCamera,
    Reseed,
    Uniform,
    View,
    WhenVisible,
)
from trackpolicy.preprocess.trackers.klt import KltTracker
from trackpolicy.preprocess.tracking import EpisodeTracker

GRIPPER = Keypoints("gripper")
CONFIGS = sorted(path.stem for path in (Path(configs.__path__[0]) / "queries").glob("*.yaml"))


@pytest.fixture(scope="module")
def episode(tmp_path_factory):
    """Four gripper points: on the square, off the frame, still, and hidden until step 5."""
    xy = np.array([[(20 + 2 * t, 30), (-9, 30), (80, 2), (50, 50)] for t in range(12)], np.float32)
    visible = inside(xy, (64, 96))
    visible[:5, 3] = False
    cameras = {
        "top": sliding_square(),
        "left_wrist": np.zeros((12, 5, 3, 3), np.uint8),
        "large": sliding_square().repeat(4, axis=1).repeat(4, axis=2),
    }
    source = filmed(
        cameras,
        arrays={"marks": np.full((12, 2, 2), 99.5), "action": np.zeros((12, 7))},
        tracks={"gripper": {"top": [Segment.whole(Tracks(xy, visible), "gripper")]}},
    )
    return store_of(tmp_path_factory.mktemp("store"), {"one": source})[0]


def view(episode, camera="top", span=range(12)):
    return View(episode, camera, span, np.random.default_rng(0), KltTracker())


def xy_of(strategy, *arguments):
    return strategy.choose(view(*arguments)).points[:, 1:]


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_tracks_an_episode(episode, name):
    with initialize_config_module("trackpolicy.configs", version_base=None):
        strategy = instantiate(compose(f"queries/{name}").queries)
    tracking = EpisodeTracker(KltTracker(), strategy, ["top"])

    segments, metrics = tracking(episode)

    assert [len(segment) for segment in segments["top"]] == [12]
    assert metrics["top/visible_share"] > 0.5
    assert json.loads(json.dumps(tracking.settings())) == tracking.settings()


@given(st.integers(1, 40), st.sampled_from(["top", "left_wrist"]), st.sampled_from([1, 12]))
def test_a_count_is_exact_on_any_clip(episode, count, camera, length):
    kinds = (Grid, Uniform, Corners, Changing, lambda n: Moving(Uniform(n)))
    for kind in kinds:
        queries = kind(count).choose(view(episode, camera, range(length)))
        assert queries.points.shape == (count, 3)
        assert queries.groups.shape == (count,)
        assert inside(queries.points[:, 1:], episode.frame_size(camera)).all()


def test_a_grid_lies_on_the_centres_of_square_cells(episode):
    expected = [[x, y] for y in (15.5, 47.5) for x in (15.5, 47.5, 79.5)]
    assert xy_of(Grid(6), episode).tolist() == expected


@pytest.mark.parametrize("kind", [Grid, Uniform, Corners])
def test_points_fill_their_region(episode, kind):
    xy = xy_of(kind(200, region=[0.5, 0.75, 1, 1]), episode)
    assert (xy >= (47.5, 47.5)).all()
    np.testing.assert_allclose([xy.min(axis=0), xy.max(axis=0)], [(48, 48), (95, 63)], atol=2.5)


def test_corners_are_found_and_a_shortfall_is_named(tmp_path):
    frames = np.zeros((1, 64, 96, 3), np.uint8)
    frames[:, 10:40, 20:70] = 255
    queries = Corners(6).choose(
        view(store_of(tmp_path, {"a": filmed({"top": frames})})[0], span=range(1))
    )

    assert queries.groups.tolist() == ["corners"] * 4 + ["uniform"] * 2
    expected = [(20, 10), (20, 39), (69, 10), (69, 39)]
    np.testing.assert_allclose(sorted(queries.points[:4, 1:].tolist()), expected, atol=1)


@pytest.mark.parametrize(("camera", "scale"), [("top", 1), ("large", 4)])
def test_changing_points_favour_what_moves_away(episode, camera, scale):
    assert on_square(xy_of(Changing(50), episode, camera) / scale, margin=2).mean() > 0.7


def test_moving_points_gather_on_what_moves(episode):
    shares = [
        on_square(xy_of(strategy, episode), margin=5).mean()
        for strategy in (Uniform(100), Moving(Uniform(100)))
    ]
    assert shares[0] < 0.25
    assert shares[1] > 0.5


def test_where_nothing_moves_the_candidates_stay(episode):
    queries = Moving(Grid(4)).choose(view(episode, "left_wrist"))
    assert queries.groups.tolist() == ["grid"] * 4


def test_keypoints_keep_their_order_and_hidden_ones_leave_the_frame(episode):
    assert xy_of(GRIPPER, episode).tolist() == [[20, 30], [-9, 30], [80, 2], [-1, -1]]
    later = xy_of(GRIPPER, episode, "top", range(5, 9))
    assert later.tolist() == [[30, 30], [-9, 30], [80, 2], [50, 50]]


def test_an_array_is_scaled_about_pixel_centres(episode):
    assert xy_of(Keypoints("marks", scale=0.25), episode).tolist() == [[24.5, 24.5]] * 2


def test_clouds_surround_visible_keypoints_and_are_clipped(episode):
    free, clipped = xy_of(Around(GRIPPER, 2000, sigma=4), episode).reshape(2, 2000, 2)
    np.testing.assert_allclose([free.mean(axis=0), free.std(axis=0)], [(20, 30), (4, 4)], atol=0.3)
    assert clipped[:, 1].min() == 0


def test_lines_join_consecutive_visible_keypoints(episode):
    assert xy_of(Along(GRIPPER, 3), episode).tolist() == [[35, 23], [50, 16], [65, 9]]


def test_a_total_tops_up_or_cuts_off(episode):
    def groups(total):
        return Combine([GRIPPER, Along(GRIPPER, 1)], total).choose(view(episode)).groups.tolist()

    assert groups(None) == ["gripper"] * 4 + ["along"]
    assert groups(7) == ["gripper"] * 4 + ["along"] + ["uniform"] * 2
    assert groups(2) == ["gripper"] * 2


def test_optional_keypoints_give_way_to_uniform_points(episode):
    known = Keypoints("gripper", optional=True)
    strategy = WhenVisible(Combine([known, Around(known, 5, 1), Along(known, 5)], 3), known)

    assert strategy.spans(view(episode, "large")) == [range(12)]
    assert strategy.choose(view(episode, "large")).groups.tolist() == ["uniform"] * 3


def test_cameras_go_by_name_then_pattern_then_default(episode):
    strategy = PerCamera({"l*": Grid(1), "large": Grid(2)}, default=Grid(3))
    counts = [len(xy_of(strategy, episode, camera)) for camera in ("left_wrist", "large", "top")]
    assert counts == [1, 2, 3]


def test_a_late_start_composes_with_reseeding(episode):
    strategy = Reseed(WhenVisible(GRIPPER, GRIPPER, at_least=3), every=3, length=4)
    assert strategy.spans(view(episode)) == [range(5, 9), range(8, 12)]


@given(st.integers(1, 200), st.integers(1, 20), st.integers(0, 20))
def test_reseeding_gives_each_step_its_future_at_bounded_cost(steps, every, extra):
    spans = Reseed(Grid(1), every, every + extra).spans(view(None, span=range(steps)))

    assert [span.start for span in spans] == list(range(0, every * len(spans), every))
    assert all(0 < len(span) <= every + extra for span in spans)
    assert [span.stop for span in spans].count(steps) == 1
    for step in range(steps):
        assert any(step in span and min(step + extra, steps - 1) in span for span in spans)


def test_a_later_segment_sees_its_own_frames(episode):
    frames = view(episode, span=range(4, 9)).frames
    assert frames.shape == (5, 64, 96, 3)
    for index in (0, -1, slice(1, None), [3, 0]):
        np.testing.assert_array_equal(frames[index], sliding_square()[4:9][index])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Grid(0), "count=0"),
        (lambda: Uniform("many"), "count='many'"),
        (lambda: Uniform(1, region=[0, 60, 96, 96]), "from 0 to 1"),
        (lambda: Corners(1, region="bottom"), "from 0 to 1"),
        (lambda: Around(GRIPPER, 1, sigma=0), "sigma=0"),
        (lambda: Moving(Grid(1), min_travel="far"), "min_travel='far'"),
        (lambda: Reseed(Grid(1), every=8, length=4), "length=4.*at least 8"),
        (lambda: Combine([]), "no parts"),
        (lambda: Combine({"grid": {"count": 4}}), "_target_"),
        (lambda: Combine([Reseed(Grid(1), 2), Grid(1)]), "around Combine"),
        (lambda: PerCamera({"*wrist*": Grid(1)}), "camera 'top'"),
        (lambda: Keypoints("hand"), r"no keypoints 'hand'.*\(gripper\).*marks"),
        (lambda: Keypoints("marks", scale=0), "scale=0"),
        (lambda: Keypoints("action", scale=1), r"shape \(12, 7\)"),
        (lambda: Keypoints("hand", optional=True), "chose no points"),
        (lambda: WhenVisible(GRIPPER, GRIPPER, at_least=4), "No frame"),
    ],
)
def test_bad_strategies_are_explained(episode, build, message):
    with pytest.raises(InputError, match=message):
        EpisodeTracker(KltTracker(), build(), ["top"])(episode)


@pytest.mark.parametrize("strategy", [Grid(30), Uniform(30)])
def test_points_avoid_letterbox_bars(strategy, tmp_path):
    frames = np.pad(np.full((3, 20, 60, 3), 99, np.uint8), ((0, 0), (20, 20), (0, 0), (0, 0)))
    (boxed,) = ingest([counting_episode(3, cameras={"c": camera(frames)})], tmp_path)

    x, y = strategy.choose(View(boxed, "c", range(3), np.random.default_rng(0), None)).points.T[1:]
    assert 19.5 <= y.min() < 25 < 35 < y.max() <= 39.5 and np.ptp(x) > 45
