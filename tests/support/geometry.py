"""Picks and places in a world whose geometry is known. Lengths are in centimetres."""

import numpy as np
from scipy.spatial.transform import Rotation

from trackpolicy.points.geometry.contacts import Demonstration, find_contacts
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.points.geometry.tables import Commands, tabulate

SIZE, MEETS, RELEASES = (120, 160), 30, 70
OBJECT, GOAL, IDLE, WRIST = range(4)
CLOSED = 1.0 * np.isin(range(80), range(MEETS - 2, RELEASES))[:, None]  # the gripper's command
ANYWHERE = np.array([[-99.0] * 3, [99.0] * 3])


def camera_at(azimuth):
    """A metre from the origin, and looking down at it."""
    rotation = Rotation.from_euler("ZX", [azimuth, -130], degrees=True).as_matrix().T
    return Pinhole(rotation, -100 * rotation[2], np.full(2, 150.0), np.array([79.5, 59.5]))


CAMERA = camera_at(30)
TARGETS = Control("state", slice(0, 3), slice(0, 3), None, 0, 1.0)
VELOCITIES = TARGETS._replace(gain=1.0)


def demonstration(seed, camera=CAMERA, task="", goal=None, start=None):
    """A pick and a place, and where the object and the goal lie (2, 3)."""
    rng, steps = np.random.default_rng(seed), np.arange(80)
    thing, place, idle = rng.uniform(-6, 6, (3, 3)) * (1, 1, 0) + [
        (-12, -5, 0),
        (12, 8, 0),
        (0, -25, 0),
    ]
    place, up = place if goal is None else np.array(goal), np.array([0, 0, 12])
    thing = thing if start is None else np.array(start)
    stops = np.array([(0, 0, 20), thing + up, thing, thing + up, place + up, place, place + up])
    hand = np.column_stack([np.interp(steps, [0, 18, 30, 40, 60, 70, 79], s) for s in stops.T])
    world = np.broadcast_arrays(hand[steps.clip(MEETS, RELEASES)], place, idle, hand + up / 2)
    xy = camera.project(np.stack(world, 1)) + rng.normal(0, 0.1, (80, 4, 2))
    grip, visible = np.roll(CLOSED, 1), np.ones((80, 4), bool)
    return Demonstration(hand, grip, xy, visible, np.full(4, 160), task), (thing, place)


def tables_of(demos, workspace=ANYWHERE, control=TARGETS, cameras=(CAMERA,) * 4):
    actions = []
    for demo in demos:
        ahead = np.vstack([demo.hand[1:], demo.hand[-1]])
        actions.append(np.hstack([ahead - demo.hand if control.gain else ahead, CLOSED]))
    commands = Commands(control, actions, [0, 1, 2] if control.gain else [], [3])
    return tabulate(demos, find_contacts(demos), cameras, commands, workspace)
