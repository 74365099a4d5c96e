import cv2
import numpy as np
import pytest
import torch

from support.spots import COLOURS, RING, carrying, drawn, scene
from trackpolicy.datasets.errors import InputError
from trackpolicy.points import Points
from trackpolicy.points.finders.detector import DetectorFinder
from trackpolicy.points.finders.detector.following import Memory, follow_peaks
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
        nonlocal memory
        xy, heights = torch.zeros(1, 2, 2), torch.zeros(1, 2)
        xy[0, : len(places)], heights[0, : len(places)] = torch.tensor(places), 0.99
        _, seen, memory = follow_peaks(Peaks(xy, heights), Memory.unpacked(memory.packed()))
        return seen.item(), memory.xy[0].tolist()

    memory, twin = Memory.fresh(torch.tensor([[10.0, 10]]), 2), (90, 10)

    assert step(twin, (12, 10)) == (True, [12, 10])
    assert step(twin, (30, 10)) == (True, [30, 10])
    assert step(twin) == (False, [30, 10])
    assert step(twin, (60, 60)) == (True, [60, 60])


def test_a_point_at_the_edge_is_found(model):
    found = follow(model, [scene(cup=(1, 30), bowl=(40, 62))])
    assert found.visible.all() and np.abs(found.xy - [(1, 30), (40, 62)]).max() < 2


def test_twins_keep_their_names_and_a_thing_marked_as_no_point_is_not_taken_for_one():
    red, darker = COLOURS["cup"], (150, 40, 40)

    def discs(*things):
        return drawn([(colour, place + RING) for colour, place in things])

    both = discs((red, 15 + 20j), (red, 45 + 40j))
    clicks = [(both, Points.clicked({"left": (15, 20), "right": (45, 40)}))]
    clicks += [(discs((darker, 30 + 30j)), Points.clicked({"left": None, "right": None}))]
    finder = DetectorFinder(steps=150)

    learned = finder.learn(["left", "right"], clicks, [])

    def find(*things):
        return finder.follow(["left", "right"], learned, None)(discs(*things))

    found = find((red, 20 + 12j), (red, 50 + 33j))
    assert found.visible.all() and np.abs(found.xy - [(20, 12), (50, 33)]).max() < 0.3
    assert not find((darker, 18 + 22j)).visible.any()


def test_what_resembles_an_absent_object_is_not_learned_as_it():
    def episode(*things):
        return [
            drawn([(colour, z + t * move + RING) for colour, z, move in things]) for t in range(8)
        ]

    red, darker = COLOURS["cup"], (145, 35, 35)
    episodes = [
        episode((red, 12 + 20j, 3)),
        *(episode((darker, z, 0)) for z in (45 + 45j, 20 + 40j)),
    ]
    clicks = [(episodes[0][0], Points.clicked({"cup": (12, 20)}))]
    finder = DetectorFinder(steps=150)

    learned = finder.learn(["cup"], clicks, episodes)

    def find(*things):
        return finder.follow(["cup"], learned, None)(episode(*things)[0])["cup"]

    assert not find((darker, 33 + 15j, 0)).visible
    both = find((darker, 14 + 22j, 0), (red, 48 + 40j, 0))
    assert both.visible and both.xy == pytest.approx((48, 40), abs=0.3)


@pytest.mark.parametrize(("radius", "size"), [(6, (454, 806)), (32, (186, 330))])
def test_a_large_frame_is_shrunk_only_as_far_as_its_smallest_point_allows(radius, size):
    frame = cv2.circle(np.full((720, 1280, 3), 180, np.uint8), (900, 300), radius, (200, 0, 0), -1)
    clicks = [(frame, Points.clicked({"dot": (900, 300)}))]

    _, learned = next(DetectorFinder(steps=10).drafts(["dot"], clicks, []))

    assert tuple(learned["size"]) == size


def test_a_wrong_option_is_named():
    with pytest.raises(InputError, match=r"finder\.steps=0 does not fit"):
        DetectorFinder(steps=0)
