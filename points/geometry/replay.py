"""Warped replay: follow the demonstration that suits the scene best, and keep looking.

When an object is moved or dropped, or the hand is not where it was led, the replay finds its place
anew among all steps of all demonstrations. Lengths are in centimetres.
"""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.memory import Memory, choose
from trackpolicy.points.geometry.routes import Course, Routes, Warps, length

_MOVED_CM = 2.0  # a resting point that is seen so far from its place may have been moved
_DROPPED_CM = 4.5  # likewise a held one, from where the hand would have it
_DOUBTS = 3  # plans in a row that must show either. A point that is moved far needs fewer
_LOST_CM = 5.0  # a hand that is so far from where it was led has been moved, or is blocked
_HEEDED = 0.05  # of a smaller surprise of the hand. Most pass, and to chase them would shake it
_ASTRAY_CM = 2.0  # a hand that is so far off the final approach begins it anew
_LOOKS = 12.0  # the most weight that a point's past has, against a new look
_GLIMPSE = 0.01  # the weight of a look that the demonstration does not vouch for
_GRIP_CM = 8.0  # an open gripper is as unlike a closed one as places that are so far apart
_OPEN, _PATIENCE = 0.15, 16  # a retry waits for the gripper to be within this, for so many steps
_WARP_COST = 0.2  # of a displacement's square, against that of the hand's error
_ARRIVED_CM, _PLACED_CM = 1.5, 3.0  # how far the hand and the object may be from a proper end
_NEARLY = 0.98  # the most progress that is claimed while they are further
_NEVER = 1e9


class Sight(NamedTuple):
    """One step of B episodes."""

    hand: Tensor  # (B, 3)
    grip: Tensor  # (B, G): the gripper's state, in units of its range
    xy: Tensor  # (B, N, 2), in the pixels of each camera's usual viewpoint
    depth: Tensor  # (B, N): readings of a depth map, or 0
    visible: Tensor  # bool (B, N)
    allowed: Tensor  # bool (B, K): the demonstrations that have the episode's instruction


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

    def __call__(self, sight: Sight, memory: Memory, count: int) -> Replayed:
        routes, (memory, surprises) = self.routes, self._looked(sight, memory)
        is_unsure = ~memory.has_begun | surprises.moved.any(1) | surprises.dropped | surprises.lost
        is_unsure = is_unsure | (memory.progress < 0)
        if is_unsure.any():  # a graph is traced from a new memory, so it always has this branch
            memory = memory.where(~is_unsure, self._located(sight, memory, surprises))
        warps, demo = self._warps(memory), memory.demo
        is_open = length(sight.grip - routes.grips[demo, routes.approach[demo]]) < _OPEN
        is_open = is_open & bool(sight.grip.shape[1])  # without a reading, it waits in full
        ready, actions, memories = is_open | (memory.patience <= 0), list[Tensor](), []
        now = memory.step.round().long()[:, None]
        places = expected_places(routes, self.landmarks, warps, now)[:, 0]
        misses = self.landmarks.across(self.landmarks.rays(sight.xy), places)
        most = torch.where(self._is_as_shown(sight, memory, warps, length(misses)), 1, _NEARLY)
        course = Course(memory.step, memory.error, memory.momentum)
        for action, after in islice(routes.lead(self.control, warps, course, ready), count):
            progress = torch.minimum(after.step / routes.last[demo], most)
            patience = memory.patience - len(actions) - 1
            ahead = memory._replace(progress=progress, patience=patience, **after._asdict())
            actions.append(action)
            memories.append(ahead.packed())
        places = places + misses * sight.visible[..., None]
        keys = routes.hands(warps, torch.stack([routes.contact, routes.release], 1)[demo].float())
        return Replayed(torch.stack(actions, 1), torch.stack(memories, 1), places, keys)

    def _is_as_shown(self, sight: Sight, memory: Memory, warps: Warps, misses: Tensor) -> Tensor:
        """bool (B,): whether the hand, its grip and the object are as in the demonstration now.

        `misses` (B, N) has each point's distance from where the demonstration would have it.
        """
        routes, demo, now = self.routes, memory.demo, memory.step.round().long()
        off_path = length(sight.hand - routes.hands(warps, memory.step[:, None])[:, 0])
        has_grip = length(sight.grip - routes.grips[demo, now]) < _OPEN
        shown = sight.visible & self.landmarks.marks[demo, 0] & self._believed(memory)
        is_placed = (shown & (misses < _PLACED_CM)).any(1) | ~shown.any(1)
        return (off_path < _ARRIVED_CM) & has_grip & is_placed

    def _looked(self, sight: Sight, memory: Memory) -> tuple[Memory, _Surprises]:
        """A point counts only at the steps where the demonstration itself saw it clearly."""
        routes, marks, demo, warps = self.routes, self.landmarks, memory.demo, self._warps(memory)
        now, rays = memory.step.round().long(), marks.rays(sight.xy)
        watched = sight.visible & marks.marks[demo].any(1) & memory.has_begun[:, None]
        resting, held = (watched & each[demo, now] for each in (marks.resting, marks.held))
        held = held & self._believed(memory)

        turn = length(rays - marks.rays(memory.xy))
        shift = turn * length(marks.rest[demo] - marks.origins) / _MOVED_CM
        is_moved = resting & (shift > 1) & (memory.looks > 0)
        off_path = sight.hand[:, None] - routes.hands(warps, memory.step[:, None])
        in_hand = expected_places(routes, marks, warps, now[:, None])[:, 0] + off_path
        is_astray = held & (length(marks.across(rays, in_hand)) > _DROPPED_CM)
        doubts = (memory.doubts + 1 + 0.6 * is_moved * shift.square()) * (is_moved | is_astray)
        doubts = torch.where(watched, doubts, memory.doubts)
        is_sure = doubts >= _DOUBTS
        # One point of an object may be mistaken, so all that are seen must agree.
        dropped = (is_sure & is_astray).any(1) & ~(held & ~is_astray).any(1)

        is_untouched = (now <= routes.contact[demo])[:, None] | ~marks.marks[demo, 0]
        is_new = sight.visible & is_untouched & (memory.looks < 1) & (memory.progress >= 0)[:, None]
        weights = torch.where(resting, 1.0 * ~is_moved, _GLIMPSE * is_new)
        looks = memory.looks.clamp(max=_LOOKS) + weights
        rate = weights / looks.clamp(min=1e-6)
        xy = memory.xy + (sight.xy - memory.xy) * rate[..., None]
        rate = torch.where(memory.depth > 0, rate, 1.0 * (rate > 0)) * (sight.depth > 0)
        depth = memory.depth + (sight.depth - memory.depth) * rate
        memory = memory._replace(xy=xy, depth=depth, looks=looks, doubts=doubts)

        old, new = (
            routes.error(each, memory.step, sight.hand, memory.momentum)
            for each in (warps, self._warps(memory))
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
        late = _seen_anew(memory, sight, is_unknown & ~is_object)
        early = _seen_anew(late, sight, sight.visible & is_object)
        is_early = steps <= routes.contact[:, None]
        before, after = self._costs(sight, early, is_first), self._costs(sight, late, None)
        costs = torch.where(is_early, before, after + _NEVER * surprises.dropped[:, None, None])
        is_possible = sight.allowed[..., None] & (steps <= routes.last[:, None])
        is_possible = is_possible & (~is_first[:, None, None] | (steps == 0))
        best = torch.where(is_possible, costs, 2 * _NEVER).flatten(1).argmin(1)
        demo = best // len(steps)
        step = best - demo * len(steps)

        found = early.where(is_early[demo, step], late)._replace(number=demo + 1.0)
        start = choose(is_first, sight.hand - routes.hand[demo, 0], self._warps(found).moves[:, 1])
        warps = self._warps(found := found._replace(start=start))
        off_path = length(sight.hand - routes.hands(warps, step[:, None].float())[:, 0])
        is_astray = is_early[demo, step] & (is_free | (off_path > _ASTRAY_CM))
        is_astray = is_astray & marks.marks[demo, 0].any(1)
        step = torch.where(is_astray, torch.minimum(step, routes.approach[demo]), step).float()
        return found._replace(
            step=step,
            error=routes.error(warps, step, sight.hand, found.momentum),
            patience=_PATIENCE * is_astray.float(),
            retries=found.retries + surprises.dropped,
            doubts=0 * found.doubts,
        )

    def _costs(self, sight: Sight, memory: Memory, is_first: Tensor | None) -> Tensor:
        """(B, K, T - 1) square centimetres. Without `is_first` (B,), the object must fit too."""
        routes, marks, moves = self.routes, self.landmarks, self._displacements(memory)
        shape, starts = moves.shape[:2], sight.hand[:, None] - routes.hand[:, 0]
        unlike = moves.square().sum((2, 3)) + marks.misfit
        if is_first is not None:
            unlike = unlike + 0.3 * starts.square().sum(2) * is_first[:, None]
        starts = moves[:, :, 0] if is_first is None else choose(is_first, starts, moves[:, :, 0])
        demos = torch.arange(shape[1], device=moves.device).repeat(shape[0])
        warps = Warps(demos, torch.cat([starts[:, :, None], moves], 2).flatten(0, 1))
        steps = torch.arange(routes.hand.shape[1] - 1, device=moves.device)[None]
        errors = sight.hand[:, None, None] - routes.hands(warps, steps.float()).unflatten(0, shape)
        grips = (routes.grips[:, :-1] - sight.grip[:, None, None]) * _GRIP_CM
        costs = errors.square().sum(3) + grips.square().sum(3) + _WARP_COST * unlike[..., None]
        if is_first is not None:
            return costs
        places = expected_places(routes, marks, warps, steps).unflatten(0, shape)
        places = places + errors[..., None, :] * marks.held[:, :-1, :, None]
        misses = marks.across(marks.rays(sight.xy)[:, None, None], places).square().sum(4)
        shown = (sight.visible[:, None] & marks.marks[:, 0])[:, :, None].float()
        return costs + (misses * shown).sum(3) / shown.sum(3).clamp(min=1)

    def _believed(self, memory: Memory) -> Tensor:
        """bool (B, N): all but the points that were outvoted at rest."""
        rows, seen = torch.arange(len(memory.step), device=memory.step.device), memory.looks > 0
        believed = self.landmarks.believed(self.landmarks.rays(memory.xy), seen)
        return believed[rows, memory.demo].any(1) | ~seen

    def _displacements(self, memory: Memory) -> Tensor:
        rays = self.landmarks.rays(memory.xy)
        return self.landmarks.displacements(rays, memory.depth, memory.looks > 0)

    def _warps(self, memory: Memory) -> Warps:
        rows = torch.arange(len(memory.step), device=memory.step.device)
        moves = self._displacements(memory)[rows, memory.demo]
        return Warps(memory.demo, torch.cat([memory.start[:, None], moves], 1))


def expected_places(routes: Routes, marks: Landmarks, warps: Warps, steps: Tensor) -> Tensor:
    """(B, S, N, 3): the points at the whole `steps` (B, S) of warped demonstrations."""
    demo = warps.demo[:, None]
    since = torch.minimum(torch.maximum(steps, routes.contact[demo]), routes.release[demo])
    carried = routes.shares[demo, since] @ warps.moves
    is_object, is_goal = marks.marks[warps.demo][:, :, None, :, None].unbind(1)
    moves = torch.where(is_object, carried[:, :, None], is_goal * warps.moves[:, None, 2:])
    return marks.places[demo, steps] + moves


def _seen_anew(memory: Memory, sight: Sight, which: Tensor) -> Memory:
    """It forgets where the points `which` (B, N) were before."""
    xy = torch.where(which[..., None], sight.xy, memory.xy)
    depth = torch.where(which, sight.depth, memory.depth)
    return memory._replace(xy=xy, depth=depth, looks=torch.where(which, _GLIMPSE, memory.looks))
