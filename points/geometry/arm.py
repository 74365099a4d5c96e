"""The kinematics of a chain of joints. They are part of a policy, so a robot needs no URDF.

Lengths are in centimetres, and angles in radians, except for joints as they were recorded.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trackpolicy.points.geometry.algebra import cross, length, solved, swing

REACHED_CM = 1.0

_ROUNDS, _LAST_ROUNDS = 10, 2  # of inverse kinematics. The last see only to the position
_DAMPING_CM, _DAMPING = 0.5, 0.2  # of the position, and of the orientation


class Pose(NamedTuple):
    """Of the hand, with the J joints at (...,)."""

    position: Tensor  # (..., 3)
    axes: Tensor  # (..., 3, 3): rows for its own x, y and z
    moves: Tensor  # (..., J, 3): how each joint changes its position
    turns: Tensor  # (..., J, 3): and its orientation


class Arm(NamedTuple):
    """J joints, from the base to the hand."""

    state: list[int]  # the column of each
    action: list[int]
    units: list[float]  # radians, or centimetres, to one of each joint's recorded units
    limits: list[list[float]]  # (2, J): the lowest and the highest, in those recorded units
    twists: list[list[float]]  # (J, 6): each joint's axis, first if it slides, and last if it turns
    frames: list[list[list[float]]]  # (J + 1, 4, 4): from one joint to the next, and to the hand

    def positions(self, joints: np.ndarray) -> np.ndarray:
        """From (..., J) as recorded, the hand's (..., 3)."""
        return self.pose(torch.tensor(joints, dtype=torch.float64)).position.numpy()

    def axes(self, joints: np.ndarray) -> np.ndarray:
        """Likewise those of its `Pose`."""
        return self.pose(torch.tensor(joints, dtype=torch.float64)).axes.numpy()

    def pose(self, joints: Tensor) -> Pose:
        """Forward kinematics, from (..., J) as recorded."""
        frames, twists = joints.new_tensor(self.frames), joints.new_tensor(self.twists)
        values, eye = (joints * joints.new_tensor(self.units))[..., None, None], torch.eye(4)
        spin = cross(eye[:3, :3].to(joints), twists[:, None, 3:])
        spin = torch.nn.functional.pad(spin, (0, 1, 0, 1))
        slide = torch.nn.functional.pad(twists[:, :3, None], (3, 0, 0, 1))
        own = values.sin() * spin + (1 - values.cos()) * (spin @ spin) + values * slide
        links = (frames[:-1] @ (eye.to(joints) + own)).unbind(-3)
        chain = [links[0]]
        for link in links[1:]:
            chain.append(chain[-1] @ link)
        hand, every = chain[-1] @ frames[-1], torch.stack(chain, -3)[..., :3, :]
        slides, turns = ((every[..., :3] * t[:, None]).sum(-1) for t in twists.split(3, 1))
        moves = slides + cross(turns, hand[..., None, :3, 3] - every[..., 3])
        return Pose(hand[..., :3, 3], hand[..., :3, :3].transpose(-1, -2), moves, turns)

    def reach(self, joints: Tensor, place: Tensor, turn: Tensor) -> tuple[Tensor, Tensor]:
        """Inverse kinematics: the joints (..., J) that put the hand at `place` (..., 3).

        It goes there from `joints` in damped steps (Sugihara 2011), and so stays on their branch
        and within the limits. The joints that are to spare keep the hand's orientation, turned
        about z by `turn` (...). Also returns by how much (...) it falls short.
        """
        (low, high), units = joints.new_tensor(self.limits), joints.new_tensor(self.units)
        low, high = torch.minimum(low, joints), torch.maximum(high, joints)
        now = self.pose(joints)
        axes = now.axes + swing(now.axes, turn[..., None])
        for number in range(_ROUNDS):
            miss = place - now.position
            pull = (now.moves * miss[..., None, :]).sum(-1) * units
            is_free = ~(((joints <= low) & (pull < 0)) | ((joints >= high) & (pull > 0)))
            moves, turns = now.moves * is_free[..., None], now.turns * is_free[..., None]
            inverse = _inverse(moves, miss, _DAMPING_CM)
            change = (inverse * miss[..., None, :]).sum(-1)
            if number < _ROUNDS - _LAST_ROUNDS:
                twist = cross(now.axes, axes).sum(-2) / 2 - (turns * change[..., None]).sum(-2)
                spare = turns - inverse @ (moves.transpose(-1, -2) @ turns)
                share = 1 / (1 + length(miss)[..., None] / REACHED_CM / 4)  # the position first
                change = (
                    change + share * (_inverse(spare, twist, _DAMPING) @ twist[..., None])[..., 0]
                )
            joints = torch.minimum(torch.maximum(joints + change / units, low), high)
            now = self.pose(joints)
        return joints, length(place - now.position)


def _inverse(effects: Tensor, wanted: Tensor, damping: float) -> Tensor:
    """(..., J, 3): the damped inverse of the joints' `effects` (..., J, 3)."""
    damped = wanted.square().sum(-1)[..., None, None] / 2 + damping**2
    products = effects.transpose(-1, -2) @ effects + damped * torch.eye(3).to(effects)
    return solved(products[..., None, :, :], effects)
