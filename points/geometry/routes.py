"""Demonstrations as tables, and the actions that follow one of them after it has been warped.

Warping is the idea of MimicGen (Mandlekar et al. 2023) and DemoGen (Xue et al. 2025). Lengths are
in centimetres. There are K demonstrations, padded to T steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from trackpolicy.points.geometry.control import Control

_CORRECTED = 0.2  # of the hand's error, in a step


class Warps(NamedTuple):
    """B warped demonstrations."""

    demo: Tensor  # int (B,)
    moves: Tensor  # (B, 3, 3): how far the hand's first place, the object and the goal are moved


class Course(NamedTuple):
    """How B hands stand to their warped demonstrations."""

    step: Tensor  # (B,), which may lie between two recorded ones
    error: Tensor  # (B, 3): from where the demonstration's hand is heading, to where this one is
    momentum: Tensor  # (B, 3): motion that velocities have asked for, and that is still to come


class Routes(NamedTuple):
    hand: Tensor  # (K, T, 3)
    targets: Tensor  # (K, T, 3): where it is sent. For velocities, the sum of those before
    momentum: Tensor  # (K, T, 3): as in `Course`
    shares: Tensor  # (K, T, 3): how much of each of the `moves` the hand takes on
    leeway: Tensor  # (K, T): the task waits for a hand that is so far off its path
    haste: Tensor  # (K, T): how much quicker it may go where the warp has shortened the way
    actions: Tensor  # (K, T, A)
    grips: Tensor  # (K, T, G): the gripper's state
    approach: Tensor  # int (K,): the step at which the final approach begins, and each retry
    contact: Tensor  # int (K,)
    release: Tensor  # int (K,)
    last: Tensor  # int (K,)
    workspace: Tensor  # (2, 3): the hand's lowest and highest place
    velocities: Tensor  # bool (A,): which dimensions of the action are such
    top_speed: Tensor  # in the action's units: of a target, or of a velocity along any axis

    def hands(self, warps: Warps, steps: Tensor) -> Tensor:
        """(B, S, 3): the warped hand at `steps` (B, S)."""
        return between(self.hand, warps.demo, steps) + self.offsets(warps, steps)

    def offsets(self, warps: Warps, steps: Tensor) -> Tensor:
        """(B, S, 3): from the recorded hand to the warped one."""
        recorded, shares = (between(table, warps.demo, steps) for table in (self.hand, self.shares))
        return self.within(recorded + shares @ warps.moves) - recorded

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

        def target(steps: Tensor) -> Tensor:
            steps = torch.minimum(steps, last)
            return (between(self.targets, demo, steps) + self.offsets(warps, steps))[:, 0]

        now = target(step)
        while True:
            whole = step[:, 0].round().long()
            action, leeway = self.actions[demo, whole], self.leeway[demo, whole, None]
            pace = torch.exp(-(error.square().sum(1, keepdim=True) / leeway**2).square())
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
            yield action, Course(step[:, 0], error, momentum)


def length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1).sqrt()


def between(table: Tensor, demo: Tensor, steps: Tensor) -> Tensor:
    """(B, S, D), from a `table` (K, T, D) at `steps` (B, S) that need not be whole."""
    demo, whole, part = demo[:, None], steps.long(), (steps - steps.floor())[..., None]
    return table[demo, whole] * (1 - part) + table[demo, whole + 1] * part
