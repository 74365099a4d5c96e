import numpy as np
import pytest
import torch

from support.spots import carrying, scene
from trackpolicy.datasets.errors import InputError
from trackpolicy.points import Points
from trackpolicy.points.finders.detector import DetectorFinder
from trackpolicy.points.finders.detector.following import PeakFollower
from trackpolicy.points.finders.detector.network import HeatmapNetwork, Peaks
from trackpolicy.points.learning import finder_name
from trackpolicy.points.model import PointModel, load_models, save_models

NAMES = ["cup", "bowl"]
START = {"cup": (15.0, 20.0), "bowl": (45.0, 30.0)}


def learn(times=1, **options):
    def enlarged(frames):
        return [frame.repeat(times, 0).repeat(times, 1) for frame in frames]

    clicks = Points.clicked({name: np.add(xy, 0.5) * times - 0.5 for name, xy in START.items()})
    episodes = [enlarged(carrying(seed)[0].cameras["top"].frames()) for seed in range(3)]
    finder = DetectorFinder(**options)
    learned = finder.learn(NAMES, [(enlarged([scene(**START)])[0], clicks)], episodes)
    return PointModel(finder_name(finder), NAMES, learned)


@pytest.fixture(scope="module")
def model():
    """Its frames have twice the size that it works at."""
    return learn(2, steps=150, pixels=64 * 64)


def follow(model, frames):
    """In the pixels of the frames as given."""
    found = Points.stack(map(model.follow(), (f.repeat(2, 0).repeat(2, 1) for f in frames)))
    return Points(NAMES, (found.xy + 0.5) / 2 - 0.5, found.confidence, found.visible)


def noisy(frame):
    return (frame + np.random.default_rng(0).normal(0, 8, frame.shape)).clip(0, 255)


@pytest.mark.parametrize(
    ("change", "pixels"),
    [(np.asarray, 0.3), (lambda f: f * 0.6, 1), (lambda f: f * [1, 0.9, 0.8], 1), (noisy, 1)],
)
def test_one_click_holds_in_new_episodes_whatever_the_light(model, change, pixels):
    for episode, true in map(carrying, range(10, 14)):
        found = follow(model, [np.uint8(change(f)) for f in episode.cameras["top"].frames()])

        assert found.visible.all() and np.abs(found.xy - true).max() < pixels


def test_a_hidden_point_stays_put_and_is_found_again_elsewhere(model):
    frames = [scene(**START), scene(bowl=START["bowl"]), scene(**START | {"cup": (30, 52)})]

    xy, confidence, visible = follow(model, frames)["cup"]

    assert visible.tolist() == [True, False, True] and confidence[1] < 0.5 < confidence[2]
    assert xy == pytest.approx(np.array([(15, 20), (15, 20), (30, 52)]), abs=0.3)


def test_a_saved_model_finds_the_same_points(model, tmp_path):
    save_models(tmp_path / "points.npz", {"top": model})
    frames = [*carrying(20)[0].cameras["top"].frames()]

    loaded = load_models(tmp_path / "points.npz", ())["top"]

    assert np.array_equal(follow(loaded, frames).xy, follow(model, frames).xy)


def test_learning_follows_from_its_seed_and_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()

    first, again, other = (learn(steps=10, seed=seed).arrays() for seed in (0, 0, 1))

    assert torch.equal(torch.get_rng_state(), before)
    assert all(np.array_equal(first[key], again[key]) for key in first)
    assert not np.array_equal(first["weights.head.weight"], other["weights.head.weight"])


def test_folding_the_batch_normalization_changes_no_heatmap():
    network, frames = HeatmapNetwork(2), 255 * torch.rand(4, 24, 32, 3)
    network(frames)  # which moves its running statistics

    folded = network.folded()

    torch.testing.assert_close(folded(frames), network.eval()(frames), atol=1e-4, rtol=0)


def test_a_point_never_jumps_to_a_twin_that_was_seen_beside_it():
    def step(*places):
        peaks = Peaks(np.reshape(places, (-1, 2)), np.linspace(0.99, 0.95, len(places)))
        return follower(peaks)[1], follower.xy.tolist()

    follower, twin = PeakFollower(np.array([10.0, 10])), (90, 10)

    assert step(twin, (12, 10)) == (True, [12, 10])
    assert step(twin, (30, 10)) == (True, [30, 10])
    assert step(twin) == (False, [30, 10])
    assert step(twin, (60, 60)) == (True, [60, 60])


def test_a_wrong_option_is_named():
    with pytest.raises(InputError, match=r"finder\.steps=0 does not fit"):
        DetectorFinder(steps=0)
