"""Demonstrations as tables, and the actions that follow one of them after it has been warped.

Warping is the idea of MimicGen (Mandlekar et al. 2023) and DemoGen (Xue et al. 2025). Lengths are
in centimetres. There are K demonstrations, padded to T steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from trackpolicy.points.geometry.algebra import length, swing, wrapped
from trackpolicy.points.geometry.arm import Arm
from trackpolicy.points.geometry.control import Control

_CORRECTED = 0.2  # of the hand's error, in a step
_TURNED = 0.5  # likewise of its heading's

LEVER_CM = 10.0  # a hand that is turned by a radian is as wrong as one that is so far off


class Warps(NamedTuple):
    """B warped demonstrations."""

    demo: Tensor  # int (B,)
    moves: Tensor  # (B, 3, 3): how far the hand's first place, the object and the goal are moved
    turns: Tensor | None = None  # (B, 2) radians about z: of the object, and of the hand there


class Course(NamedTuple):
    """How B hands stand to their warped demonstrations."""

    step: Tensor  # (B,), which may lie between two recorded ones
    error: Tensor  # (B, 3): from where the demonstration's hand is heading, to where this one is
    momentum: Tensor  # (B, 3): motion that velocities have asked for, and that is still to come
    turned: Tensor  # (B,) radians: from the demonstration's heading to this hand's


class Routes(NamedTuple):
    hand: Tensor  # (K, T, 3)
    targets: Tensor  # (K, T, 3): where it is sent. For velocities, the sum of those before
    momentum: Tensor  # (K, T, 3): as in `Course`
    shares: Tensor  # (K, T, 3): how much of each of the `moves` the hand takes on
    twist: Tensor  # (K, T, 1): likewise of its turn
    heading: Tensor  # (K, T, 1) radians
    leeway: Tensor  # (K, T): the task waits for a hand that is so far off its path
    haste: Tensor  # (K, T): how much quicker it may go where the warp has shortened the way
    actions: Tensor  # (K, T, A)
    grips: Tensor  # (K, T, G): the gripper's state
    approach: Tensor  # int (K,): the step at which the final approach begins, and each retry
    contact: Tensor  # int (K,)
    release: Tensor  # int (K,)
    last: Tensor  # int (K,)
    stage: Tensor  # int (K,), from 0
    stages: Tensor  # int (K,): how many its instruction has
    workspace: Tensor  # (2, 3): the hand's lowest and highest place
    velocities: Tensor  # bool (A,): which dimensions of the action are such
    top_speed: Tensor  # in the action's units: of a target, or of a velocity along any axis
    top_turn: Tensor  # radians in a step

    def hands(self, warps: Warps, steps: Tensor) -> Tensor:
        """(B, S, 3): the warped hand at `steps` (B, S)."""
        return between(self.hand, warps.demo, steps) + self.offsets(warps, steps)

    def offsets(self, warps: Warps, steps: Tensor) -> Tensor:
        """(B, S, 3): from the recorded hand to the warped one."""
        recorded, shares = (between(table, warps.demo, steps) for table in (self.hand, self.shares))
        warped = recorded + shares @ warps.moves
        if warps.turns is not None:
            met = self.hand[warps.demo, self.contact[warps.demo]][:, None]
            twist = between(self.twist, warps.demo, steps)
            warped = warped + twist * swing(recorded - met, warps.turns[:, 1:])
        return self.within(warped) - recorded

    def turns(self, warps: Warps, steps: Tensor) -> Tensor:
        """(B, S) radians: from the recorded heading to the warped one."""
        twist = between(self.twist, warps.demo, steps)[..., 0]
        return 0 * twist if warps.turns is None else twist * warps.turns[:, 1:]

    def shortfalls(self, arm: Arm, warps: Warps) -> Tensor:
        """(B,): by how much the arm cannot reach the contact or the release."""
        steps = torch.stack([self.contact, self.release], 1)[warps.demo]
        joints = self.actions[warps.demo[:, None], steps][..., arm.action]
        places = arm.pose(joints).position + self.offsets(warps, steps.float())
        return arm.reach(joints, places, self.turns(warps, steps.float()))[1].amax(1)

    def within(self, places: Tensor) -> Tensor:
        return torch.minimum(torch.maximum(places, self.workspace[0]), self.workspace[1])

    def error(self, warps: Warps, step: Tensor, hand: Tensor, momentum: Tensor) -> Tensor:
        """That of a `Course`, for a `hand` (B, 3) that has been measured."""
        path = self.hands(warps, step[:, None]) + between(self.momentum, warps.demo, step[:, None])
        return hand + momentum - path[:, 0]

    def lead(
        self, control: Control, warps: Warps, course: Course, ready: Tensor
    ) -> Iterator[tuple[Tensor, Course]]:
        """Step by step, the action (B, A) and the course after it.

        The task waits while the hand is far off, and slows down to keep to the top speed. The
        final approach also waits unless the gripper is `ready` (B,).
        """
        demo, own, stride = warps.demo, control.action, control.stride
        last, unit = self.last[demo, None].float(), control.centimetre / (control.gain or 1)
        step, error, momentum = course.step[:, None], course.error, course.momentum
        wrist, turned, top_turn = control.wrist, course.turned, self.top_turn * stride

        def target(steps: Tensor) -> Tensor:
            steps = torch.minimum(steps, last)
            return (between(self.targets, demo, steps) + self.offsets(warps, steps))[:, 0]

        now = target(step)
        while True:
            whole = step[:, 0].round().long()
            action, leeway = self.actions[demo, whole], self.leeway[demo, whole, None]
            astray = error.square().sum(1, keepdim=True)
            if wrist:
                lack = wrapped(self.turns(warps, step)[:, 0] - turned)
                turn = torch.maximum(torch.minimum(_TURNED * lack, top_turn), -top_turn)
                astray, turned = (
                    astray + (LEVER_CM * (lack - turn)[:, None]).square(),
                    turned + turn,
                )
            pace = torch.exp(-(astray / leeway**2).square())
            pace = pace * (ready | (whole != self.approach[demo]))[:, None]
            full = target(step + stride) - now
            recorded = between(self.targets, demo, torch.minimum(step + stride, last))
            kept = length(recorded - between(self.targets, demo, step)) / (
                length(full)[:, None] + 1e-6
            )
            pace = pace * torch.minimum(kept.clamp(min=1), self.haste[demo, whole, None])
            back = -min(_CORRECTED * stride, 1) * error
            wanted = (pace * full + back) * unit / stride
            speed = wanted.abs().amax(1, keepdim=True) if control.gain else length(wanted)[:, None]
            slower = (self.top_speed / (speed + 1e-12)).clamp(max=1)
            before, then, back = step, now, back * slower
            step = torch.minimum(step + pace * slower * stride, last)
            now, error = target(step), error + back
            command = now - then + back
            momentum = (momentum + command) * control.inertia
            if not control.gain:  # the recorded target, moved as the place that it leads to is
                recorded = between(self.targets, demo, before)
                command = (recorded + self.offsets(warps, step))[:, 0] + error
            command = command[:, : control.axes] * unit
            action = torch.where(self.velocities, action * (step - before), action)
            action = torch.cat([action[:, : own.start], command, action[:, own.stop :]], 1)
            if wrist:
                action = wrist.turned(action, turn / stride if wrist.reading else turned)
            yield action, Course(step[:, 0], error, momentum, turned)


def between(table: Tensor, demo: Tensor, steps: Tensor) -> Tensor:
    """(B, S, D), from a `table` (K, T, D) at `steps` (B, S) that need not be whole."""
    demo, whole, part = demo[:, None], steps.long(), (steps - steps.floor())[..., None]
    return table[demo, whole] * (1 - part) + table[demo, whole + 1] * part
