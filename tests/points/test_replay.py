"""Warped replay in closed loop, with an ideal arm and a finder that sees everything."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from support.geometry import (
    ANYWHERE,
    CAMERA,
    GOAL,
    OBJECT,
    TARGETS,
    VELOCITIES,
    camera_at,
    demonstration,
    tables_of,
)
from trackpolicy.points.geometry.contacts import find_contacts
from trackpolicy.points.geometry.memory import Memory, Sight
from trackpolicy.points.geometry.replay import Replay
from trackpolicy.points.geometry.tables import Commands, tabulate

THING, PLACE = (-20.0, 6, 0), (4.0, 20, 0)  # 9 cm and more from those of any demonstration
DEMOS = [demonstration(seed)[0] for seed in range(3)]


class World:
    """The gripper holds what is within 3 cm of it when it closes."""

    def __init__(self, demos=DEMOS, control=TARGETS, box=ANYWHERE, cameras=(CAMERA,) * 4):
        self.replay = Replay(*tables_of(demos, box, control, cameras), control)
        self.cameras, self.allowed = cameras, torch.ones(1, len(demos), dtype=bool)
        self.hand, self.thing, self.place = map(np.array, ((0.0, 0, 20), THING, PLACE))
        self.is_closed = self.is_held = False
        self.packed, self.path = torch.zeros(1, Memory.size(len(cameras))), [self.hand]

    @property
    def memory(self):
        return Memory.unpacked(self.packed)

    @property
    def miss(self):
        return np.linalg.norm(self.thing - self.place)

    def run(self, steps, until=lambda: False):
        for _ in range(steps):
            things = [self.thing, self.place, (0, -25, 0), np.add(self.hand, (0, 0, 6))] * 2
            xy = [c.project(np.array(at)) for c, at in zip(self.cameras, things, strict=False)]
            seen = (self.hand, [self.is_closed], xy)
            hand, grip, xy = (torch.tensor(np.array([each]), dtype=torch.float32) for each in seen)
            sight = Sight(hand, grip, xy, 0 * xy[..., 0], xy[..., 0] > -np.inf, self.allowed)
            actions, memories, self.positions, _ = self.replay(sight, self.memory, 1)
            self.packed = memories[:, 0]
            self.move(*np.split(actions[0, 0].numpy(), [3]))
            if until():
                break
        return self

    def move(self, command, grip):
        self.hand = command + (self.hand if self.replay.control.gain else 0)
        grasps = not self.is_closed and np.linalg.norm(self.hand - self.thing) < 3
        self.is_closed = bool(grip[0] > 0.5)
        self.is_held = self.is_closed and (self.is_held or grasps)
        self.thing = self.hand if self.is_held else self.thing * (1, 1, 0)
        self.path.append(self.hand)


@pytest.mark.parametrize("control", [TARGETS, VELOCITIES])
@pytest.mark.parametrize("count", [1, 3])
def test_it_brings_the_object_to_the_goal_and_then_rests(control, count):
    world = World(DEMOS[:count], control).run(150)

    assert world.miss < 1 and not world.is_held
    assert world.memory.progress == 1 and world.memory.retries == 0
    assert np.ptp(world.path[-10:], axis=0).max() < 0.02
    top = max(np.abs(np.diff(demo.hand, axis=0)).max() for demo in DEMOS[:count])
    assert np.abs(np.diff(world.path, axis=0)).max() < 1.1 * top


@pytest.mark.parametrize("moved", ["thing", "place"])
@pytest.mark.parametrize("step", [5, 22])
def test_it_follows_what_is_moved(moved, step):
    world = World().run(step)

    setattr(world, moved, np.add(getattr(world, moved), (6, -4, 0)))

    assert world.run(150).miss < 1 and world.memory.retries == 0


def test_it_tries_again_after_dropping_the_object():
    world = World(control=VELOCITIES)
    world.run(99, until=lambda: world.thing[2] > 6)

    world.is_held, world.thing = False, world.thing * (1, 1, 0) + (3, 0, 0)

    assert world.run(200).miss < 1 and world.memory.retries == 1


def test_it_goes_on_from_wherever_someone_has_taken_the_hand():
    world = World().run(5)

    world.hand = world.thing = np.add(PLACE, (-8, -6, 12))
    world.is_closed = world.is_held = True
    world.path = [world.hand]

    assert world.run(45).miss < 1
    assert np.abs(np.diff(world.path, axis=0)).max() < 2  # with no jump


def test_one_wrong_look_leaves_it_on_its_way():
    world, calm = World().run(10), World().run(12)

    world.thing += 2.5 * CAMERA.rotation[0]
    world.run(1).thing = np.array(THING)

    assert np.allclose(world.run(1).hand, calm.hand, atol=0.05)


@pytest.mark.parametrize("fault", ["blocked", "empty", "slipped"])
def test_a_motion_that_ends_unlike_the_demonstration_is_not_done(fault):
    world = World(DEMOS[:1], VELOCITIES).run(150)
    assert world.memory.progress == 1

    world.move = lambda command, grip: None
    world.hand = np.add(world.hand, (0, 0, 3 * (fault == "blocked")))
    world.thing = world.thing + 4 * (fault == "slipped") * CAMERA.rotation[0]
    world.is_closed = fault == "empty"

    assert world.run(1).memory.progress == pytest.approx(0.98)


@pytest.mark.parametrize("count", [2, 3])
def test_a_point_that_is_taken_for_something_far_away_is_outvoted(count):
    demo, own = DEMOS[0], [OBJECT] * count
    points = {name: getattr(demo, name)[:, own] for name in ("xy", "visible")}
    demo = replace(demo, **points, widths=demo.widths[own])
    landmarks = tables_of([demo], cameras=[CAMERA] * count)[1]
    moves = np.array([(20.0, 25, 0)] + [(4, -3, 0)] * (count - 1))
    xy = torch.tensor(CAMERA.project(landmarks.rest.numpy() + moves), dtype=torch.float32)

    found = landmarks.displacements(landmarks.rays(xy), 0 * xy[..., 0], xy[..., 0] < np.inf)

    assert found[0, 0, 0].tolist() == pytest.approx([4, -3, 0], abs=0.1)


def test_targets_go_no_faster_than_the_demonstrations_hand_did():
    shaken = np.hstack([DEMOS[0].hand + 2 * (np.arange(80) % 2)[:, None], DEMOS[0].grip])
    commands = Commands(TARGETS, [shaken], [], [3])

    routes, _ = tabulate(DEMOS[:1], find_contacts(DEMOS[:1]), [CAMERA] * 4, commands, ANYWHERE)

    assert routes.top_speed == pytest.approx(np.diff(DEMOS[0].travel).max())


def test_it_keeps_to_the_workspace():
    box = np.array([[-19.0, -30, 0], [30, 16, 20]])

    path = np.array(World(control=VELOCITIES, box=box).run(120).path)

    assert (path >= box[0] - 0.05).all() and (path <= box[1] + 0.05).all()
    assert path[:, 0].min() < -18.9


def test_it_follows_only_the_demonstrations_that_are_allowed():
    for number in range(3):
        world = World()
        world.allowed = torch.arange(3)[None] == number

        assert world.run(3).memory.demo == number


def test_one_camera_finds_a_goal_in_the_air_at_its_likeliest_height():
    demos = [demonstration(n, goal=(12, 8, 4 * n))[0] for n in range(5)]
    world = World(demos)
    world.place = np.array([12.0, 8, 10])

    positions = world.run(3).positions[0].numpy()

    assert positions[[OBJECT, GOAL]] == pytest.approx(np.array([THING, world.place]), abs=0.6)


def test_two_cameras_triangulate_a_height_that_no_demonstration_had():
    other = camera_at(120)
    views = (demonstration(0, camera)[0] for camera in (CAMERA, other))
    xy = np.hstack([view.xy for view in views])
    demo = replace(DEMOS[0], xy=xy, visible=xy[..., 0] < 999, widths=np.full(8, 160))
    world = World([demo], cameras=(CAMERA,) * 4 + (other,) * 4)
    world.place = np.array([10.0, 12, 8])

    assert world.run(3).positions[0, GOAL].numpy() == pytest.approx(world.place, abs=0.8)
