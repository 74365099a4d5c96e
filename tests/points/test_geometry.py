"""Cameras, contacts and warps, in a world whose geometry is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from support.geometry import (
    CAMERA,
    GOAL,
    MEETS,
    OBJECT,
    RELEASES,
    SIZE,
    VELOCITIES,
    WRIST,
    camera_at,
    demonstration,
    tables_of,
)
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.calibration import calibrate, met_places
from trackpolicy.points.geometry.contacts import find_contacts
from trackpolicy.points.geometry.control import Control, find_control
from trackpolicy.points.geometry.corrections import spliced
from trackpolicy.points.geometry.hand_tracks import Moves
from trackpolicy.points.geometry.placing import Placing
from trackpolicy.points.geometry.progress import progress_of
from trackpolicy.points.geometry.warping import draw_warps


def tracks_of(demos, camera):
    """Three on the hand, and twice as many on a forearm that moves less."""
    rng, legs = np.random.default_rng(0), []
    for hand in (demo.hand[[n, n + 6]] for demo in demos for n in range(0, 72, 6)):
        arm = np.array([0.5, 0.7, 0.3]) * hand + (5, 25, 15)
        world = np.stack([hand] * 3 + [arm] * 6) + rng.uniform(-3, 3, (9, 1, 3))
        xy = camera.project(world) + rng.normal(0, 0.2, (9, 2, 2))
        legs.append(Moves.of(xy, hand))
    return Moves.joined(legs)


def drawn(tables, numbers):
    return draw_warps(*tables, np.zeros(numbers.max() + 1, int), numbers, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("azimuth", "count", "across"),
    [(30, 1, 1), (200, 1, 1), (-75, 5, 1), (30, 1, -1), (110, 5, -1)],
)
def test_a_camera_is_fitted_to_the_hand_and_not_to_the_forearm(azimuth, count, across):
    """A mirrored picture is nearly what a camera under the table would give."""
    true = camera_at(azimuth)
    true = true._replace(rotation=true.rotation * [[across], [1], [1]])
    demos = [demonstration(seed, true)[0] for seed in range(count)]
    met = met_places(demos, find_contacts(demos), OBJECT)

    fit = calibrate(tracks_of(demos, true), [met], SIZE)

    near = demos[0].hand[MEETS] + np.vstack([10 * np.eye(3), -10 * np.eye(3)])
    assert np.abs(fit.camera.project(near) - true.project(near)).max() < 1 and fit.residual < 0.6
    assert np.linalg.norm(fit.camera.position - true.position) < 12


def test_motion_that_does_not_determine_a_camera_is_refused():
    demos = [demonstration(0)[0]]
    tracks, met = tracks_of(demos, CAMERA), met_places(demos, find_contacts(demos), OBJECT)
    unrelated = tracks._replace(xy=np.random.default_rng(0).uniform(0, 120, tracks.xy.shape))
    line = np.linspace(0, 40, 9)[:, None] * [1, 0.3, 0]
    straight = np.stack([line[:-1], line[1:]], 1)
    along = Moves.of(CAMERA.project(straight), straight)._replace(leg=np.arange(8))

    with pytest.raises(CannotWarp, match="does not follow it"):
        calibrate(unrelated, [met], SIZE)
    with pytest.raises(CannotWarp, match="one line only"):
        calibrate(along, [Moves.of(along.xy[-1:, [1, 1]], straight[-1:, [1, 1]])], SIZE)


@pytest.mark.parametrize("count", [1, 6])
def test_the_object_the_goal_and_the_robot_are_told_apart(count):
    demos = [demonstration(seed)[0] for seed in range(count)]

    for contact in find_contacts(demos):
        assert (contact.object, contact.idle) == ([OBJECT], [WRIST])
        assert (contact.step, contact.release) == pytest.approx((MEETS, RELEASES), abs=1)
    assert tables_of(demos)[1].marks[0].nonzero().tolist() == [[0, OBJECT], [1, GOAL]]


def test_what_lies_beside_the_object_is_not_taken_for_a_goal_that_has_no_point():
    demo, (thing, _) = demonstration(0, start=(0, 0, 0), goal=(12, 4, 0))
    demo.xy[:, GOAL] = CAMERA.project(thing + np.array([3, 1, 0]))

    assert tables_of([demo])[1].marks[0].nonzero().tolist() == [[0, OBJECT]]


def test_a_warped_hand_meets_the_object_and_the_goal_where_their_points_show_them():
    demos, places = zip(*map(demonstration, range(4)), strict=True)
    (routes, marks), numbers = tables_of(demos), np.arange(200) % 4
    steps = torch.tensor([[0, MEETS, 50, RELEASES]]).expand(200, -1)

    warps = drawn((routes, marks), numbers)
    hands = routes.hands(warps, steps.float()).numpy()
    xy = CAMERA.project(Placing(routes, marks).places(warps, steps).numpy())

    moves = warps.moves[:, 1:].numpy()
    moved = np.array(places)[numbers] + moves
    assert np.allclose(hands[:, 0], (0, 0, 20), atol=1e-4)
    assert np.allclose(hands[:, [1, 3]], moved, atol=1e-4)
    assert np.abs(xy[:, 0, :2] - CAMERA.project(moved)).max() < 0.7
    assert np.abs(xy[:, 1:, OBJECT] - CAMERA.project(hands[:, 1:])).max() < 0.7
    assert moves[:, 0, :2].std(axis=0).min() > 3 and not moves[..., 2].any()


def test_a_warp_stays_within_the_workspace_and_nearest_to_its_own_demonstration():
    demos, places = zip(*map(demonstration, range(5)), strict=True)
    box, numbers = np.array([[-20.0, -14, 0], [20, 16, 20]]), np.arange(500) % 5
    tables = tables_of(demos, box)

    hands = tables[0].hands(drawn(tables, numbers), torch.arange(80.0)[None]).numpy()

    assert (hands >= box[0] - 1e-4).all() and (hands <= box[1] + 1e-4).all()
    gaps = np.square(hands[:, None, [MEETS, RELEASES]] - places).sum(axis=(2, 3))
    assert (gaps.argmin(axis=1) == numbers).mean() > 0.97


def test_a_goal_without_a_point_stays_where_it_always_was():
    demos = [demonstration(seed, goal=(12, 8, 0))[0] for seed in range(5)]
    for demo in demos:
        demo.visible[:, GOAL] = False

    moves = drawn(tables_of(demos), np.arange(50) % 5).moves

    assert not moves[:, 2].any() and moves[:, 1].abs().max() > 5


def test_a_finder_that_goes_astray_does_not_move_the_contact():
    demos = [replace(demonstration(seed)[0], grip=np.zeros((80, 0))) for seed in range(5)]
    demos[2].xy[10:, OBJECT] += 25

    assert find_contacts(demos)[2].step < 12
    assert tables_of(demos)[0].contact.tolist() == pytest.approx([MEETS] * 5, abs=1)


def test_an_object_is_not_met_before_the_gripper_has_closed_on_it():
    demo = demonstration(0)[0]
    demo.xy[15:, OBJECT] += 8  # as when the hand begins to cover it

    assert find_contacts([demo])[0].step == pytest.approx(MEETS, abs=1)


def test_points_that_disagree_on_the_contact_give_the_step_of_one_of_them():
    demos = [replace(demonstration(seed)[0], grip=np.zeros((80, 0))) for seed in range(3)]
    for demo in demos:
        demo.xy[:, WRIST] = demo.xy[:, OBJECT]
    demos[0].xy[10:, WRIST] += 25  # as when a missed grasp has shifted it

    assert find_contacts(demos)[0].step == pytest.approx(MEETS, abs=1)


def test_a_point_that_comes_into_view_in_hand_has_no_place_of_rest():
    demos = [demonstration(seed)[0] for seed in range(4)]
    demos[0].visible[:45, [OBJECT, GOAL]] = False

    routes, landmarks = tables_of(demos)

    assert landmarks.marks[:, 0, OBJECT].tolist() == [False, True, True, True]
    assert landmarks.marks[:, 1, GOAL].all()
    assert routes.contact[1:].tolist() == pytest.approx([MEETS] * 3, abs=1)


def test_a_point_that_strays_in_a_few_demonstrations_is_not_the_object():
    demos = [demonstration(seed, start=(-12, 0, 0))[0] for seed in range(6)]
    demos[0].xy[35:, GOAL] += 25

    assert [each.object for each in find_contacts(demos)] == [[OBJECT]] * 6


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

    assert targets == Control("state", slice(2, 5), slice(1, 4), None, 0, centimetre, 1)
    assert (deltas.action, deltas.gain) == (slice(0, 3), pytest.approx(4, rel=0.05))
    with pytest.raises(CannotWarp, match="no input holds the hand's position"):
        find_control({"joint_positions": [hand]}, {}, [hand])
    with pytest.raises(CannotWarp, match="no part of the action"):
        find_control(states, names, [np.hstack([other, other])])


@pytest.mark.parametrize("takeover", [8, 55])
def test_a_corrected_rollout_keeps_the_persons_steps_and_a_grasp_that_held(takeover):
    demo, steps = demonstration(0)[0], np.arange(80)
    demo.visible[:, WRIST] = False
    is_astray = (steps >= takeover - 6) & (steps < takeover)
    shifted = demo.hand + is_astray[:, None] * (0, 0, 30)
    rollout, marks = replace(demo, hand=shifted), steps >= takeover
    actions = np.column_stack([np.diff(shifted, axis=0, append=shifted[-1:]), steps])

    edited, commands, kept = spliced(
        rollout, find_contacts([rollout])[0], marks, actions, VELOCITIES
    )

    assert edited.hand[:, 2].max() <= 20 and not is_astray[kept].any()
    assert {0, MEETS, *steps[60:]} <= {*kept}
    assert np.allclose(edited.hand[0] + commands[:-1, :3].cumsum(axis=0), edited.hand[1:])
    assert kept[find_contacts([edited])[0].step] == pytest.approx(MEETS, abs=1)


def test_points_that_do_not_show_where_the_object_is_are_not_warped_to():
    demos = [demonstration(seed)[0] for seed in range(6)]
    for demo, wrong in zip(demos, [(-50, 0), (0, 50), (-50, -50)], strict=False):
        demo.xy[:, OBJECT] += wrong  # the finder has taken something else for it

    with pytest.raises(CannotWarp, match="do not show where the hand meets it"):
        tables_of(demos)
