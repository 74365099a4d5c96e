import cv2
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from trackpolicy.datasets.errors import InputError
from trackpolicy.demo.drawing import PAD, Layout, draw, true_tracks
from trackpolicy.demo.scene import MAX_STEPS, SPEED, DemoScene
from trackpolicy.demo.source import DemoSource


def play(seed, script):
    """Run `script(scene)`, a generator of actions. Returns the last step's results."""
    scene = DemoScene()
    scene.reset(seed=seed)
    for action in script(scene):
        _, reward, terminated, truncated, info = scene.step(action)
        if terminated or truncated:
            return reward, terminated, truncated, info["is_success"]
    raise AssertionError("the script ended before the episode")


def visit(scene, place):
    while np.linalg.norm(scene.layout.gripper - place) > 1e-6:
        yield place
    yield from [place, place]


@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|alternative render modes)")
def test_follows_gymnasiums_interface():
    check_env(DemoScene(), skip_close_check=True)


def test_carrying_the_red_block_to_the_pad_succeeds():
    def fetch(scene):
        yield from visit(scene, scene.layout.block)
        yield from visit(scene, PAD)

    assert play(0, fetch) == (1, True, False, True)


def test_grabbing_the_distractor_spoils_the_episode():
    assert play(0, lambda scene: visit(scene, scene.layout.distractor)) == (0, True, False, False)


def test_passing_over_the_block_picks_nothing_up():
    def pace(scene):
        while True:
            yield from [scene.layout.block + np.array([40 * side, 0]) for side in (1, -1)]

    def cross(scene):
        scene.layout = scene.layout._replace(block=np.full(2, 40.0), gripper=np.full(2, 40.0))
        yield from pace(scene)

    assert play(0, cross) == (0, False, True, False)


def test_speed_is_limited():
    scene = DemoScene()
    before = scene.reset(seed=1)[0]["agent_pos"]
    after = scene.step(np.array([-500.0, 900.0]))[0]["agent_pos"]
    assert np.linalg.norm(after - before) == pytest.approx(SPEED, abs=1e-4)
    with pytest.raises(ValueError, match="finite"):
        scene.step(np.array([np.nan, 0]))


def test_policies_without_pixels_rarely_succeed():
    def random(scene):
        while not scene.layout.holding:
            yield scene.np_random.uniform(0, 95, size=2)
        yield from visit(scene, PAD)

    def creep(scene):  # slowly, so that the magnet grabs all along the way
        while not scene.layout.holding:
            towards = np.array([48, 10]) - scene.layout.gripper
            yield scene.layout.gripper + 1.9 * towards / np.linalg.norm(towards)
        yield from visit(scene, PAD)

    def guess(scene):
        for place in np.array([(48, 48), (48, 36), (48, 24)]):
            yield from visit(scene, PAD if scene.layout.holding else place)
        yield from visit(scene, PAD)

    for script in (random, creep, guess):
        assert np.mean([play(seed, script)[3] for seed in range(120)]) < 0.08, script.__name__


def test_demonstrations_succeed_and_depend_only_on_their_seeds():
    source = DemoSource(episodes=30)
    episodes = [source.load(ref.id) for ref in source.episodes()]
    assert all(episode.metadata["success"] and episode.length < MAX_STEPS for episode in episodes)

    again, other = (DemoSource(4, seed).load("episode_000003") for seed in (0, 1))
    np.testing.assert_array_equal(again.arrays["action"], episodes[3].arrays["action"])
    assert not np.array_equal(other.arrays["action"][:9], again.arrays["action"][:9])

    start = DemoScene().reset(seed=3)[0]
    frames = list(again.cameras["image"].frames())
    assert len(frames) == again.length == len(again.tracks["truth"]["image"][0])
    np.testing.assert_array_equal(frames[0], start["image"])
    np.testing.assert_array_equal(again.arrays["agent_pos"][0], start["agent_pos"])


@pytest.mark.parametrize("episodes", [0, 2.5, 100_001])
def test_impossible_episode_counts_are_refused(episodes):
    with pytest.raises(InputError, match="1 to 100000 episodes"):
        DemoSource(episodes)


def test_true_tracks_agree_with_optical_flow_to_a_fraction_of_a_pixel():
    first = Layout(np.array([20.3, 20.6]), np.array([60.2, 30.7]), np.array([30.5, 60.1]))
    second = first._replace(block=first.block + np.array([1.4, -0.7]))
    points = np.array([(60.0, 31.0), (20.0, 21.0), (80.0, 70.0)], np.float32)
    truth = true_tracks([first, second], np.pad(points, ((0, 0), (1, 0))))

    grey = [cv2.cvtColor(draw(layout), cv2.COLOR_RGB2GRAY) for layout in (first, second)]
    flowed, *_ = cv2.calcOpticalFlowPyrLK(*grey, points, None, winSize=(7, 7), maxLevel=1)
    np.testing.assert_allclose(truth.xy[1], flowed, atol=0.15)
    np.testing.assert_allclose(truth.xy[1] - points, [(1.4, -0.7), (0, 0), (0, 0)], atol=1e-4)


def test_points_are_occluded_exactly_where_their_pixel_is_covered():
    def with_gripper_at(x):
        return Layout(np.array([15.0, 80.0]), np.array([48.0, 30.0]), np.array([x, 30.0]))

    layouts = [with_gripper_at(x) for x in (10.0, 40.5, 48.0, 55.5)]
    tracks = true_tracks(layouts, np.array([[0, 48.0, 30.0]]))
    uncovered = [(draw(layout) == draw(layouts[0]))[30, 48].all() for layout in layouts]
    assert tracks.visible[:, 0].tolist() == uncovered == [True, False, True, False]


def test_known_tracks_stay_on_their_objects():
    episode = DemoSource(1).load("episode_000000")
    truth = episode.tracks["truth"]["image"][0]
    moved = np.abs(truth.xy[-1] - truth.xy[0]).max(axis=1) > 0
    assert set(truth.groups[moved]) == {"block", "gripper"}
    assert set(truth.groups[~moved]) == {"table", "distractor"}
    centres = truth.xy[:, truth.groups == "gripper"].mean(axis=1)
    np.testing.assert_allclose(centres, episode.arrays["agent_pos"], atol=1e-3)
