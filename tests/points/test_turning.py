"""A bar at any heading, which a hand grips from either side."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from support.blocks import Blocks, tables_of
from support.geometry import CAMERA, TARGETS
from trackpolicy.points.geometry.contacts import find_contacts
from trackpolicy.points.geometry.replay import Replay
from trackpolicy.points.geometry.turning import object_headings, symmetry
from trackpolicy.points.geometry.wrist import Wrist, possible_wrists

PLACE = np.array([10.0, 12, 0])
HEADINGS = np.radians([0, 50, 140, 200, 290])
GRIPS = (HEADINGS + np.pi / 2) % np.pi - np.pi / 2


def demonstrations():
    places = np.random.default_rng(0).uniform(-5, 5, (5, 1, 3)) * (1, 1, 0) + (-12, -6, 0)
    worlds = (Blocks(p, [heading], ends=True) for p, heading in zip(places, HEADINGS, strict=True))
    pairs = zip(worlds, GRIPS, strict=True)
    return zip(*(world.demonstrate([(0, PLACE)], heading=h) for world, h in pairs), strict=True)


def test_two_points_give_the_heading_and_the_hand_shows_the_symmetry():
    demos, _ = demonstrations()

    headings = object_headings(demos, find_contacts(demos), [CAMERA] * 2)

    assert np.exp(1j * headings) == pytest.approx(np.exp(1j * HEADINGS), abs=0.05)
    assert [symmetry(headings, hand) for hand in (HEADINGS + 1, GRIPS, 0 * GRIPS)] == [1, 2, 0]
    assert symmetry(headings[:3], HEADINGS[:3]) == 0  # too few to rule out chance


@pytest.mark.parametrize("takes_deltas", [False, True])
@pytest.mark.parametrize("degrees", [25, 95, 170, 255])
def test_the_hand_turns_the_short_way_and_puts_the_bar_down_as_shown(degrees, takes_deltas):
    demos, actions = demonstrations()
    headings = [np.append(0, own[:-1, 3]) for own in actions]
    for own, heading in zip(actions, headings, strict=True):
        own[:, 3] -= heading * takes_deltas
    control = TARGETS._replace(wrist=Wrist([3], 1.0, ("state", 3, 1.0) if takes_deltas else None))
    turning = {"headings": headings, "symmetries": [2] * 5, "velocities": [3] * takes_deltas}
    replay = Replay(*tables_of(demos, actions, control=control, **turning), control)
    world, turns = Blocks([(-20, 4, 0)], [np.radians(degrees)], ends=True), []

    world.run(replay, 130, until=lambda: turns.append(world.heading))

    assert world.taken == [0] and world.memory.retries == 0 and world.memory.progress == 1
    assert world.places[0] == pytest.approx(PLACE, abs=1) and abs(np.sin(world.headings[0])) < 0.1
    assert np.abs(turns).max() < np.radians(100)


@pytest.mark.parametrize("scalar_first", [False, True])
def test_a_quaternion_in_either_order_turns_about_the_vertical(scalar_first):
    angles = np.linspace(0, 2, 9)
    down = Rotation.from_rotvec(angles[:, None] * [0, 0, 1]) * Rotation.from_rotvec([3, 0.3, 0.1])
    actions = down.as_quat()[:, [3, 0, 1, 2] if scalar_first else ...].reshape(9, 4)

    found = possible_wrists({}, {}, [actions], ["qx", "qy", "qz", "qw"], None)
    (wrist,) = (wrist for wrist, (own,) in found if np.allclose(np.diff(own), 0.25))

    turned = wrist.turned(torch.tensor(actions[:-1]), torch.full((8,), 0.25).double())
    assert np.abs((turned.numpy() * actions[1:]).sum(axis=1)) == pytest.approx(1)


def test_deltas_are_known_by_the_angle_that_adds_them_up():
    commands = np.random.default_rng(0).normal(size=(60, 1))
    degrees = (20 * (commands.cumsum(axis=0) - commands) + 180) % 360 - 180

    *_, (wrist, _) = possible_wrists({"s": [degrees]}, {"s": ["yaw"]}, [commands], ["dyaw"], None)

    assert wrist.radian == pytest.approx(1 / np.radians(20))
    assert wrist.reading == ("s", 0, pytest.approx(np.degrees(1)))
