"""Cameras, contacts and warps, in a world whose geometry is known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from trackpolicy.datasets.errors import InputError
from trackpolicy.points.geometry.calibration import calibrate, met_places
from trackpolicy.points.geometry.contacts import Demonstration, find_contacts
from trackpolicy.points.geometry.control import find_control
from trackpolicy.points.geometry.hand_tracks import Moves
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.points.geometry.progress import progress_of
from trackpolicy.points.geometry.warping import Paths

SIZE, MEETS, RELEASES = (120, 160), 30, 70
OBJECT, GOAL, IDLE, WRIST = range(4)
ANYWHERE = np.array([[-99.0] * 3, [99.0] * 3])


def camera_at(azimuth):
    """A metre from the origin, and looking down at it."""
    rotation = Rotation.from_euler("ZX", [azimuth, -130], degrees=True).as_matrix().T
    return Pinhole(rotation, -100 * rotation[2], np.full(2, 150.0), np.array([79.5, 59.5]))


CAMERA = camera_at(30)


def demonstration(seed, camera=CAMERA, task="", goal=None):
    """A pick and a place, and where the object and the goal lie (2, 3)."""
    rng, steps = np.random.default_rng(seed), np.arange(80)
    thing, place, idle = rng.uniform(-6, 6, (3, 3)) * (1, 1, 0) + [
        (-12, -5, 0),
        (12, 8, 0),
        (0, -25, 0),
    ]
    place, up = place if goal is None else np.array(goal), np.array([0, 0, 12])
    stops = np.array([(0, 0, 20), thing + up, thing, thing + up, place + up, place, place + up])
    hand = np.column_stack([np.interp(steps, [0, 18, 30, 40, 60, 70, 79], s) for s in stops.T])
    world = np.broadcast_arrays(hand[steps.clip(MEETS, RELEASES)], place, idle, hand + up / 2)
    xy = camera.project(np.stack(world, 1)) + rng.normal(0, 0.1, (80, 4, 2))
    return Demonstration(hand, xy, np.ones((80, 4), bool), np.full(4, 160), task), (thing, place)


def tracks_of(demos, camera):
    """Three on the hand, and twice as many on a forearm that moves less."""
    rng, legs = np.random.default_rng(0), []
    for hand in (demo.hand[[n, n + 6]] for demo in demos for n in range(0, 72, 6)):
        arm = np.array([0.5, 0.7, 0.3]) * hand + (5, 25, 15)
        world = np.stack([hand] * 3 + [arm] * 6) + rng.uniform(-3, 3, (9, 1, 3))
        xy = camera.project(world) + rng.normal(0, 0.2, (9, 2, 2))
        legs.append(Moves(xy, np.tile(hand, (9, 1, 1)), np.zeros(9, int)))
    return Moves.joined(legs)


def paths_of(demos, workspace=ANYWHERE):
    return Paths(demos, find_contacts(demos), [CAMERA] * 4, workspace)


@pytest.mark.parametrize(("azimuth", "count"), [(30, 1), (200, 1), (-75, 5)])
def test_a_camera_is_fitted_to_the_hand_and_not_to_the_forearm(azimuth, count):
    true = camera_at(azimuth)
    demos = [demonstration(seed, true)[0] for seed in range(count)]
    met = met_places(demos, find_contacts(demos), OBJECT)

    fit = calibrate(tracks_of(demos, true), [met], SIZE)

    near = demos[0].hand[MEETS] + np.vstack([10 * np.eye(3), -10 * np.eye(3)])
    assert np.abs(fit.camera.project(near) - true.project(near)).max() < 1 and fit.residual < 0.6


def test_motion_that_does_not_determine_a_camera_is_refused():
    demos = [demonstration(0)[0]]
    tracks, met = tracks_of(demos, CAMERA), met_places(demos, find_contacts(demos), OBJECT)
    unrelated = tracks._replace(xy=np.random.default_rng(0).uniform(0, 120, tracks.xy.shape))
    line = np.linspace(0, 40, 9)[:, None] * [1, 0.3, 0]
    straight = np.stack([line[:-1], line[1:]], 1)
    along = Moves(CAMERA.project(straight), straight, np.arange(8))

    with pytest.raises(InputError, match="does not follow it"):
        calibrate(unrelated, [met], SIZE)
    with pytest.raises(InputError, match="one line only"):
        calibrate(
            along, [Moves(along.xy[-1:, [1, 1]], straight[-1:, [1, 1]], np.zeros(1, int))], SIZE
        )


@pytest.mark.parametrize("count", [1, 6])
def test_the_object_the_goal_and_the_robot_are_told_apart(count):
    demos = [demonstration(seed)[0] for seed in range(count)]

    for contact in find_contacts(demos):
        assert (contact.object, contact.robot) == ([OBJECT], [WRIST])
        assert (contact.step, contact.release) == pytest.approx((MEETS, RELEASES), abs=1)
    assert [each.tolist() for each in paths_of(demos).points_of(0)] == [[OBJECT], [GOAL]]


def test_a_warped_hand_meets_the_object_and_the_goal_where_their_points_show_them():
    demos, places = zip(*map(demonstration, range(4)), strict=True)
    paths, numbers, nothing = paths_of(demos), np.arange(200) % 4, np.zeros((200, 3))
    steps = np.tile([0, MEETS, 50, RELEASES], (200, 1))

    warps = paths.draw(numbers, np.random.default_rng(0))
    hands, xy = paths.hands(warps, steps), paths.points(warps, steps, nothing, nothing)

    moved = np.array(places)[numbers] + np.stack([warps.object, warps.goal], 1)
    assert np.allclose(hands[:, 0], (0, 0, 20)) and np.allclose(hands[:, [1, 3]], moved)
    assert np.abs(xy[:, 0, :2] - CAMERA.project(moved)).max() < 0.7
    assert np.abs(xy[:, 1:, OBJECT] - CAMERA.project(hands[:, 1:])).max() < 0.7
    assert warps.object[:, :2].std(axis=0).min() > 3 and not warps.object[:, 2].any()


def test_a_warp_stays_within_the_workspace_and_nearest_to_its_own_demonstration():
    demos, places = zip(*map(demonstration, range(5)), strict=True)
    box, numbers = np.array([[-20.0, -14, 0], [20, 16, 20]]), np.arange(500) % 5
    paths = paths_of(demos, box)

    warps = paths.draw(numbers, np.random.default_rng(0))

    hands = paths.hands(warps, np.tile(np.arange(80), (500, 1)))
    assert (hands >= box[0]).all() and (hands <= box[1]).all()
    gaps = np.square(hands[:, None, [MEETS, RELEASES]] - places).sum(axis=(2, 3))
    assert (gaps.argmin(axis=1) == numbers).mean() > 0.97


def test_a_goal_without_a_point_stays_where_it_always_was():
    demos = [demonstration(seed, goal=(12, 8, 0))[0] for seed in range(5)]
    for demo in demos:
        demo.visible[:, GOAL] = False

    warps = paths_of(demos).draw(np.arange(50) % 5, np.random.default_rng(0))

    assert not warps.goal.any() and np.abs(warps.object).max() > 5


def test_progress_is_equal_at_like_moments_of_slow_and_quick_demonstrations():
    signals = [np.repeat([[0.0], [1], [2]], counts, 0) for counts in ((20, 20, 20), (40, 10, 20))]

    quick, slow = progress_of(signals)

    assert (np.diff(quick) > 0).all() and (quick[0], quick[-1]) == (0, 1)
    assert slow[[40, 50]] == pytest.approx(quick[[20, 40]], abs=0.1)  # by the clock, 0.23 apart


@pytest.mark.parametrize(("unit", "centimetre"), [(0.01, 0.01), (10, 10)])
def test_the_hand_and_its_commands_are_found_in_any_column(unit, centimetre):
    hand = demonstration(0)[0].hand * unit
    other = np.random.default_rng(0).normal(size=(80, 2))
    states, names = {"state": [np.hstack([other, hand])]}, {"state": ["a", "b", "x", "y", "z"]}
    velocities = np.roll(np.gradient(hand, axis=0), -2, axis=0) / 4

    targets = find_control(states, names, [np.hstack([other[:, :1], np.roll(hand, -1, axis=0)])])
    deltas = find_control(states, names, [np.hstack([velocities, other])])

    assert targets == ("state", slice(2, 5), slice(1, 4), None, 0, centimetre)
    assert (deltas.action, deltas.gain) == (slice(0, 3), pytest.approx(4, rel=0.05))
    with pytest.raises(InputError, match="no input holds the hand's position"):
        find_control({"joint_positions": [hand]}, {}, [hand])
    with pytest.raises(InputError, match="no part of the action"):
        find_control(states, names, [np.hstack([other, other])])


def test_goals_at_heights_that_vary_are_known_to_be_in_the_air():
    low, high = ([demonstration(n, goal=(12, 8, step * n))[0] for n in range(5)] for step in (0, 4))

    assert paths_of(high).goal_is_in_the_air and not paths_of(low).goal_is_in_the_air
