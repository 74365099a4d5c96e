"""Which stage of its task a replay is at, from what it sees. Lengths are in centimetres."""

import torch

from trackpolicy.points.geometry.algebra import length
from trackpolicy.points.geometry.memory import Memory, Sight
from trackpolicy.points.geometry.placing import Placing

_DONE_CM, _UNDONE_CM = 3.0, 5.0  # from where a stage leaves its object
_DOUBTS = 4  # plans in a row that must show a stage to be undone


def staged(placing: Placing, sight: Sight, memory: Memory) -> Memory:
    """It moves on when a stage is over or is seen to be done, and back when one is undone.

    While the hand holds something, it keeps to its stage.
    """
    routes, marks = placing.routes, placing.landmarks
    rows, rays = torch.arange(len(memory.step), device=memory.step.device), marks.rays(sight.xy)
    is_empty = ~memory.has_begun | (memory.step <= routes.approach[memory.demo])
    is_object, is_goal = (marks.marks[None] & sight.allowed[..., None, None]).unbind(2)
    is_now = sight.allowed & (routes.stage == memory.stage[:, None])

    # Of a point that several stages move, only the last counts, and none while it is to be moved.
    moved_by = torch.where(is_object, routes.stage[:, None], -1)
    moved_by = torch.where(moved_by <= memory.stage[:, None, None], moved_by, -1).amax(1)
    is_left = sight.visible & (moved_by >= 0) & (moved_by < memory.stage[:, None])
    is_away = is_left & (length(marks.across(rays, memory.left)) > _UNDONE_CM)
    agree = ((moved_by[:, None] != moved_by[..., None]) | (is_away | ~is_left)[:, None]).all(2)
    undone = torch.where(is_away & agree, moved_by, memory.stage[:, None].long()).amin(1)
    relapses = (memory.relapses + 1) * (is_empty & (undone < memory.stage))

    known = memory.seen_anew(sight, sight.visible & (memory.looks == 0))
    warps = placing.every_warp(known)
    ends = placing.places(warps, routes.last[warps.demo, None])[:, 0].unflatten(0, is_now.shape)
    shown = is_object & sight.visible[:, None]
    is_there = length(marks.across(rays[:, None], ends)) < _DONE_CM
    has_goal = (is_goal & (known.looks > 0)[:, None]).any(2) | ~is_goal.any(2)
    is_done = is_now & has_goal & shown.any(2) & (is_there | ~shown).all(2)
    is_over = memory.has_begun & (memory.step >= routes.last[memory.demo])
    demo = torch.where(is_over, memory.demo, is_done.float().argmax(1))
    goes_on = (is_over | (is_empty & is_done.any(1))) & (memory.stage + 1 < routes.stages[demo])

    goes_back, was_moved = relapses >= _DOUBTS, marks.marks[demo, 0] & goes_on[:, None]
    begun = known._replace(
        stage=torch.where(goes_back, undone.float(), memory.stage + 1),
        progress=memory.progress.clamp(min=0),
        left=torch.where(was_moved[..., None], ends[rows, demo], memory.left),
        looks=known.looks * ~(was_moved | (is_away & goes_back[:, None])),
        **{name: 0 * getattr(memory, name) for name in ("number", "step", "doubts", "relapses")},
    )
    return begun.where(goes_on | goes_back, memory._replace(relapses=relapses))
