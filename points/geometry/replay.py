"""Warped replay: follow the demonstration that suits the scene best, and keep looking.

When an object is moved or dropped, or the hand is not where it was led, the replay finds its place
anew among all steps of all demonstrations. Lengths are in centimetres.
"""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from trackpolicy.points.geometry.algebra import length
from trackpolicy.points.geometry.arm import REACHED_CM
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.memory import GLIMPSE, Memory, Sight, choose
from trackpolicy.points.geometry.placing import Placing
from trackpolicy.points.geometry.routes import LEVER_CM, Course, Routes, Warps, between
from trackpolicy.points.geometry.staging import staged

_MOVED_CM = 2.0  # a resting point that is seen so far from its place may have been moved
_DROPPED_CM = 4.5  # likewise a held one, from where the hand would have it
_DOUBTS = 3  # plans in a row that must show either. A point that is moved far needs fewer
_LOST_CM = 5.0  # a hand that is so far from where it was led has been moved, or is blocked
_HEEDED = 0.05  # of a smaller surprise of the hand. Most pass, and to chase them would shake it
_ASTRAY_CM = 2.0  # a hand that is so far off the final approach begins it anew
_LOOKS = 12.0  # the most weight that a point's past has, against a new look
_GRIP_CM = 8.0  # an open gripper is as unlike a closed one as places that are so far apart
_OPEN, _PATIENCE = 0.15, 16  # a retry waits for the gripper to be within this, for so many steps
_WARP_COST = 0.2  # of a displacement's square, against that of the hand's error
_ARRIVED_CM, _PLACED_CM = 1.5, 3.0  # how far the hand and the object may be from a proper end
_NEARLY = 0.98  # the most progress that is claimed while they are further
_BEYOND_CM = 100.0  # a demonstration that the arm cannot reach is as unfit as one so far away
_NEVER = 1e9


class Replayed(NamedTuple):
    actions: Tensor  # (B, count, A)
    memories: Tensor  # (B, count, M): packed, after each action
    places: Tensor  # (B, N, 3): of the points
    waypoints: Tensor  # (B, 2, 3): where the hand is to meet the object, and to release it


class _Surprises(NamedTuple):
    moved: Tensor  # bool (B, N): resting points
    dropped: Tensor  # bool (B,): the object
    lost: Tensor  # bool (B,): the hand


@dataclass(frozen=True)
class Replay:
    routes: Routes
    landmarks: Landmarks
    control: Control

    @property
    def placing(self) -> Placing:
        return Placing(self.routes, self.landmarks, bool(self.control.wrist))

    def __call__(self, sight: Sight, memory: Memory, count: int) -> Replayed:
        routes = self.routes
        if routes.stage.any():
            memory = staged(self.placing, sight, memory)
            sight = sight._replace(allowed=sight.allowed & (routes.stage == memory.stage[:, None]))
        memory, surprises = self._looked(sight, memory)
        is_unsure = ~memory.has_begun | surprises.moved.any(1) | surprises.dropped | surprises.lost
        is_unsure = is_unsure | (memory.progress < 0)
        if is_unsure.any():  # a graph is traced from a new memory, so it always has this branch
            memory = memory.where(~is_unsure, self._located(sight, memory, surprises))
        warps, demo = self.placing.warps(memory), memory.demo
        is_open = length(sight.grip - routes.grips[demo, routes.approach[demo]]) < _OPEN
        is_open = is_open & bool(sight.grip.shape[1])  # without a reading, it waits in full
        ready = (is_open | (memory.patience <= 0)) & (memory.shortfall < REACHED_CM)
        if sight.heading is not None:
            recorded = between(routes.heading, demo, memory.step[:, None])[:, 0, 0]
            memory = memory._replace(turned=sight.heading - recorded)
        now = memory.step.round().long()[:, None]
        places = self.placing.places(warps, now)[:, 0]
        misses = self.landmarks.across(self.landmarks.rays(sight.xy), places)
        most = torch.where(self._is_as_shown(sight, memory, warps, length(misses)), 1, _NEARLY)
        course = Course(memory.step, memory.error, memory.momentum, memory.turned)
        actions, aheads = list[Tensor](), list[Memory]()
        for action, after in islice(routes.lead(self.control, warps, course, ready), count):
            progress = (memory.stage + after.step / routes.last[demo]) / routes.stages[demo]
            actions.append(action)
            ahead = memory._replace(progress=torch.minimum(progress, most), **after._asdict())
            aheads.append(ahead._replace(patience=memory.patience - len(actions)))
        chunk, memories = torch.stack(actions, 1), torch.stack([m.packed() for m in aheads], 1)
        if self.control.arm:
            chunk = self._as_joints(chunk, torch.stack([each.turned for each in aheads], 1))
        places = places + misses * sight.visible[..., None]
        keys = routes.hands(warps, torch.stack([routes.contact, routes.release], 1)[demo].float())
        return Replayed(chunk, memories, places, keys)

    def _is_as_shown(self, sight: Sight, memory: Memory, warps: Warps, misses: Tensor) -> Tensor:
        """bool (B,): whether the hand, its grip and the object are as in the demonstration now.

        `misses` (B, N) has each point's distance from where the demonstration would have it.
        """
        routes, demo, now = self.routes, memory.demo, memory.step.round().long()
        off_path = length(sight.hand - routes.hands(warps, memory.step[:, None])[:, 0])
        has_grip = length(sight.grip - routes.grips[demo, now]) < _OPEN
        shown = sight.visible & self.landmarks.marks[demo, 0] & self.placing.believed(memory)
        is_placed = (shown & (misses < _PLACED_CM)).any(1) | ~shown.any(1)
        return (off_path < _ARRIVED_CM) & has_grip & is_placed

    def _looked(self, sight: Sight, memory: Memory) -> tuple[Memory, _Surprises]:
        """A point counts only at the steps where the demonstration itself saw it clearly."""
        routes, marks, demo = self.routes, self.landmarks, memory.demo
        warps = self.placing.warps(memory)
        now, rays = memory.step.round().long(), marks.rays(sight.xy)
        watched = sight.visible & marks.marks[demo].any(1) & memory.has_begun[:, None]
        resting, held = (watched & each[demo, now] for each in (marks.resting, marks.held))
        held = held & self.placing.believed(memory)

        turn = length(rays - marks.rays(memory.xy))
        shift = turn * length(marks.rest[demo] - marks.origins) / _MOVED_CM
        is_moved = resting & (shift > 1) & (memory.looks > 0)
        off_path = sight.hand[:, None] - routes.hands(warps, memory.step[:, None])
        in_hand = self.placing.places(warps, now[:, None])[:, 0] + off_path
        is_astray = held & (length(marks.across(rays, in_hand)) > _DROPPED_CM)
        doubts = (memory.doubts + 1 + 0.6 * is_moved * shift.square()) * (is_moved | is_astray)
        doubts = torch.where(watched, doubts, memory.doubts)
        is_sure = doubts >= _DOUBTS
        # One point of an object may be mistaken, so all that are seen must agree.
        dropped = (is_sure & is_astray).any(1) & ~(held & ~is_astray).any(1)

        is_untouched = (now <= routes.contact[demo])[:, None] | ~marks.marks[demo, 0]
        is_new = sight.visible & is_untouched & (memory.looks < 1) & (memory.progress >= 0)[:, None]
        weights = torch.where(resting, 1.0 * ~is_moved, GLIMPSE * is_new)
        looks = memory.looks.clamp(max=_LOOKS) + weights
        rate = weights / looks.clamp(min=1e-6)
        xy = memory.xy + (sight.xy - memory.xy) * rate[..., None]
        rate = torch.where(memory.depth > 0, rate, 1.0 * (rate > 0)) * (sight.depth > 0)
        depth = memory.depth + (sight.depth - memory.depth) * rate
        memory = memory._replace(xy=xy, depth=depth, looks=looks, doubts=doubts)

        old, new = (
            routes.error(each, memory.step, sight.hand, memory.momentum)
            for each in (warps, self.placing.warps(memory))
        )
        surprise = old - memory.error
        lost = length(surprise) > _LOST_CM + 0.5 * length(memory.error)
        memory = memory._replace(error=memory.error + _HEEDED * surprise + new - old)
        return memory, _Surprises(is_sure & is_moved, dropped, lost)

    def _located(self, sight: Sight, memory: Memory, surprises: _Surprises) -> Memory:
        """At the step of any demonstration that best explains the hand, its grip and the object."""
        routes, marks = self.routes, self.landmarks
        steps = torch.arange(routes.hand.shape[1] - 1, device=sight.hand.device)
        is_object = (marks.marks[:, 0] & sight.allowed[..., None]).any(1)
        is_first = ~memory.has_begun & (memory.progress >= 0)
        is_free = surprises.dropped | (surprises.moved & is_object).any(1)
        # Before the contact, the object lies where it is seen. After it, it lay where it did.
        is_unknown = surprises.moved | (sight.visible & (memory.looks == 0))
        late = memory.seen_anew(sight, is_unknown & ~is_object)
        early = late.seen_anew(sight, sight.visible & is_object)
        is_early = steps <= routes.contact[:, None]
        before, after = self._costs(sight, early, is_first), self._costs(sight, late, None)
        costs = torch.where(is_early, before, after + _NEVER * surprises.dropped[:, None, None])
        is_possible = sight.allowed[..., None] & (steps <= routes.last[:, None])
        is_possible = is_possible & (~is_first[:, None, None] | (steps == 0))
        best = torch.where(is_possible, costs, 2 * _NEVER).flatten(1).argmin(1)
        demo = best // len(steps)
        step = best - demo * len(steps)

        found = early.where(is_early[demo, step], late)._replace(number=demo + 1.0)
        start = choose(
            is_first, sight.hand - routes.hand[demo, 0], self.placing.warps(found).moves[:, 1]
        )
        warps = self.placing.warps(found := found._replace(start=start))
        off_path = length(sight.hand - routes.hands(warps, step[:, None].float())[:, 0])
        is_astray = is_early[demo, step] & (is_free | (off_path > _ASTRAY_CM))
        is_astray = is_astray & marks.marks[demo, 0].any(1)
        step = torch.where(is_astray, torch.minimum(step, routes.approach[demo]), step).float()
        if self.control.arm:
            found = found._replace(shortfall=routes.shortfalls(self.control.arm, warps))
        return found._replace(
            step=step,
            error=routes.error(warps, step, sight.hand, found.momentum),
            patience=_PATIENCE * is_astray.float(),
            retries=found.retries + surprises.dropped,
            doubts=0 * found.doubts,
        )

    def _costs(self, sight: Sight, memory: Memory, is_first: Tensor | None) -> Tensor:
        """(B, K, T - 1) square centimetres. Without `is_first` (B,), the object must fit too."""
        routes, marks, warps = self.routes, self.landmarks, self.placing.every_warp(memory)
        shape = len(sight.hand), len(routes.last)
        moves, starts = warps.moves.unflatten(0, shape), sight.hand[:, None] - routes.hand[:, 0]
        unlike = moves[:, :, 1:].square().sum((2, 3)) + marks.misfit
        if warps.turns is not None:
            unlike = unlike + (LEVER_CM * warps.turns[:, 1].unflatten(0, shape)).square()
        if self.control.arm:
            is_beyond = routes.shortfalls(self.control.arm, warps) >= REACHED_CM
            unlike = unlike + _BEYOND_CM**2 * is_beyond.unflatten(0, shape)
        if is_first is not None:
            unlike = unlike + 0.3 * starts.square().sum(2) * is_first[:, None]
            starts = choose(is_first, starts, moves[:, :, 0])[:, :, None]
            warps = warps._replace(moves=torch.cat([starts, moves[:, :, 1:]], 2).flatten(0, 1))
        steps = torch.arange(routes.hand.shape[1] - 1, device=moves.device)[None]
        errors = sight.hand[:, None, None] - routes.hands(warps, steps.float()).unflatten(0, shape)
        grips = (routes.grips[:, :-1] - sight.grip[:, None, None]) * _GRIP_CM
        costs = errors.square().sum(3) + grips.square().sum(3) + _WARP_COST * unlike[..., None]
        if is_first is not None:
            return costs
        places = self.placing.places(warps, steps).unflatten(0, shape)
        places = places + errors[..., None, :] * marks.held[:, :-1, :, None]
        misses = marks.across(marks.rays(sight.xy)[:, None, None], places).square().sum(4)
        shown = (sight.visible[:, None] & marks.marks[:, 0])[:, :, None].float()
        return costs + (misses * shown).sum(3) / shown.sum(3).clamp(min=1)

    def _as_joints(self, actions: Tensor, turned: Tensor) -> Tensor:
        """From `actions` (B, S, A + 3), which end in a place for the hand, the arm's (B, S, A)."""
        arm, own = self.control.arm, self.control.action
        assert arm
        places = actions[..., own] / self.control.centimetre
        joints = arm.reach(actions[..., arm.action], places, turned)[0]
        moved = dict(zip(arm.action, joints.unbind(2), strict=True))
        return torch.stack([moved.get(n, actions[..., n]) for n in range(own.start)], 2)
