"""An ideal hand among blocks, for replay in closed loop. Lengths are in centimetres."""

import numpy as np
import torch

from support.geometry import ANYWHERE, CAMERA, TARGETS
from trackpolicy.points.geometry.contacts import Demonstration, find_contacts
from trackpolicy.points.geometry.memory import Memory, Sight
from trackpolicy.points.geometry.tables import Commands, tabulate

HOME, UP = np.array([0.0, 0, 20]), np.array([0, 0, 12])


class Blocks:
    """Each block has a point at its middle, or with `ends` one at each end.

    An action is a place, a heading and a grip. The hand holds a block that is within 2 cm when it
    closes, if it lies along the fingers.
    """

    def __init__(self, places, headings=None, ends=False):
        self.places, self.ends = np.array(places, float), ends
        self.headings = np.zeros(len(places)) if headings is None else np.array(headings, float)
        self.hand, self.heading, self.is_closed, self.held = HOME, 0.0, False, None
        self.taken, self.packed = [], None

    def pixels(self):
        along = 4 * np.column_stack(
            [np.cos(self.headings), np.sin(self.headings), 0 * self.headings]
        )
        points = np.vstack([self.places + along, self.places - along]) if self.ends else self.places
        return CAMERA.project(points)

    def move(self, action):
        turn, closes = action[3] - self.heading, action[4] > 0.5
        self.hand, self.heading = np.array(action[:3], float), float(action[3])
        gaps = np.linalg.norm(self.places - self.hand, axis=1)
        is_along = abs(np.sin(self.headings[gaps.argmin()] - self.heading)) < 0.25 or not self.ends
        if closes and not self.is_closed and gaps.min() < 2 and is_along:
            self.held = int(gaps.argmin())
            self.taken.append(self.held)
        self.is_closed, self.held = closes, self.held if closes else None
        if self.held is not None:
            self.places[self.held] = self.hand
            self.headings[self.held] += turn

    def demonstrate(self, carries, instruction="", heading=0.0):
        """`carries` pairs each block with its place. Also returns the actions (T, 5)."""
        stops = [(*HOME, 0, 0)]
        for block, place in carries:
            own = self.places[block]
            stops += [(*own + UP, heading, 0), (*own, heading, 0), (*own, heading, 1)]
            stops += [(*own + UP, heading, 1), (*place + UP, 0, 1), (*place, 0, 1), (*place, 0, 0)]
            stops += [(*place + UP, 0, 0)]
        stops.append(stops[-1])
        times = np.arange(8 * len(stops) - 7) / 8
        actions = np.column_stack([np.interp(times, range(len(s)), s) for s in np.transpose(stops)])
        actions[:, 4], steps = actions[:, 4].round(), []
        for action in actions:
            steps.append((self.hand, [1.0 * self.is_closed], self.pixels()))
            self.move(action)
        hand, grip, xy = map(np.array, zip(*steps, strict=True))
        widths = np.full(xy.shape[1], 160)
        return Demonstration(hand, grip, xy, xy[..., 0] < np.inf, widths, instruction), actions

    @property
    def memory(self):
        return Memory.unpacked(self.packed)

    def run(self, replay, steps, until=lambda: False, allowed=None):
        allowed = [True] * len(replay.routes.last) if allowed is None else allowed
        wrist = replay.control.wrist
        takes_deltas = bool(wrist and wrist.reading)
        for _ in range(steps):
            seen = self.hand, [self.is_closed], self.pixels(), self.heading
            hand, grip, xy, heading = (
                torch.tensor(np.array([e]), dtype=torch.float32) for e in seen
            )
            sight = Sight(
                hand, grip, xy, 0 * xy[..., 0], xy[..., 0] < np.inf, torch.tensor([allowed])
            )
            if self.packed is None:
                self.packed = torch.zeros(1, Memory.size(xy.shape[1]))
            sight = sight._replace(heading=heading if takes_deltas else None)
            actions, memories, *_ = replay(sight, self.memory, 1)
            self.packed, action = memories[:, 0], actions[0, 0].numpy()
            self.move(action + np.eye(5)[3] * self.heading * takes_deltas)
            if until():
                break
        return self


def tables_of(demos, actions, **commands):
    commands = Commands(TARGETS, actions, [], [4])._replace(**commands)
    cameras = [CAMERA] * demos[0].xy.shape[1]
    return tabulate(demos, find_contacts(demos), cameras, commands, ANYWHERE)
