"""How the demonstrations must be warped to fit a scene, and where their points then lie."""

from typing import NamedTuple

import torch
from torch import Tensor

from trackpolicy.points.geometry.algebra import swing, wrapped
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.memory import Memory
from trackpolicy.points.geometry.routes import Routes, Warps


class Placing(NamedTuple):
    """For B episodes, K demonstrations and N points. Lengths are in centimetres."""

    routes: Routes
    landmarks: Landmarks
    turns: bool = False  # whether the hand can be turned

    def every_warp(self, memory: Memory) -> Warps:
        """(B * K): each demonstration for each episode, with the start moved as the object is."""
        marks, seen, turns = self.landmarks, memory.looks > 0, None
        rays = marks.rays(memory.xy)
        if self.turns:
            turn = marks.turns(rays, seen)
            turns = torch.stack([turn, wrapped(turn, marks.symmetry.clamp(min=1))], 2).flatten(0, 1)
            marks = self._turned(turn)
        moves = marks.displacements(rays, memory.depth, seen)
        demos = torch.arange(moves.shape[1], device=moves.device).repeat(len(moves))
        return Warps(demos, torch.cat([moves[:, :, :1], moves], 2).flatten(0, 1), turns)

    def warps(self, memory: Memory) -> Warps:
        """(B,): of the demonstration that each episode follows."""
        every = self.every_warp(memory)
        rows = torch.arange(len(memory.step), device=memory.step.device)
        rows = rows * len(self.routes.last) + memory.demo
        moves = torch.cat([memory.start[:, None], every.moves[rows, 1:]], 1)
        return Warps(memory.demo, moves, None if every.turns is None else every.turns[rows])

    def believed(self, memory: Memory) -> Tensor:
        """bool (B, N): all but the points that were outvoted at rest."""
        rows, seen = torch.arange(len(memory.step), device=memory.step.device), memory.looks > 0
        rays = self.landmarks.rays(memory.xy)
        marks = self._turned(self.landmarks.turns(rays, seen)) if self.turns else self.landmarks
        return marks.believed(rays, seen)[rows, memory.demo].any(1) | ~seen

    def places(self, warps: Warps, steps: Tensor) -> Tensor:
        """(B, S, N, 3): the points at the whole `steps` (B, S) of warped demonstrations."""
        routes, marks, demo = self.routes, self.landmarks, warps.demo[:, None]
        since = torch.minimum(torch.maximum(steps, routes.contact[demo]), routes.release[demo])
        places, carried = marks.places[demo, steps], routes.shares[demo, since] @ warps.moves
        carried = carried[:, :, None]
        if warps.turns is not None:
            hand, twist = routes.hand[demo, since], routes.twist[demo, since]
            of_object, of_hand = warps.turns[:, None, None].unbind(3)
            about = twist * swing(hand - routes.hand[demo, routes.contact[demo]], of_hand[..., 0])
            own = swing(places - hand[:, :, None], of_object + (twist - 1) * of_hand)
            carried = carried + about[:, :, None] + own
        is_object, is_goal = marks.marks[warps.demo][:, :, None, :, None].unbind(1)
        return places + torch.where(is_object, carried, is_goal * warps.moves[:, None, 2:])

    def _turned(self, turn: Tensor) -> Landmarks:
        """With the object's points at rest (B, K, N, 3), turned (B, K) about where it is met."""
        routes, marks = self.routes, self.landmarks
        met = routes.hand[torch.arange(len(routes.last), device=turn.device), routes.contact]
        swings = swing(marks.rest - met[:, None], turn[..., None]) * marks.marks[:, 0, :, None]
        return marks._replace(rest=marks.rest + swings)
