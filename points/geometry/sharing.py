"""Demonstrations with one object, lent to the instructions that name another."""

from collections.abc import Sequence
from itertools import permutations

import torch

from trackpolicy.datasets.spec.instructions import words_of
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.routes import Routes

_SAME_HEIGHT_CM, _SAME_GOAL_CM = 3.0, 8.0
_LENT_CM = 10.0  # an instruction's own demonstration is preferred, unless it lies so much further
_BY_POINT = {"rest": 1, "places": 2, "resting": 2, "held": 2, "depths": 1, "marks": 2}  # their axes
_OF_ALL = ("origins", "inverses", "slopes", "workspace", "velocities", "top_speed", "top_turn")


def shared(
    routes: Routes, marks: Landmarks, instructions: Sequence[str]
) -> tuple[Routes, Landmarks, list[str]]:
    """With more rows, in which the points of two objects have changed places.

    Instructions share if they differ in one word and in their object, but not in their goal, and
    if the objects lie in one scene and are met at one height.
    """
    rows = [(n, text, torch.arange(len(marks.origins))) for n, text in enumerate(instructions)]
    heights = routes.hand[range(len(instructions)), routes.contact, 2]
    own = {
        text: [n for n, each in enumerate(instructions) if each == text] for text in instructions
    }
    for lender, borrower in permutations(own, 2):
        theirs, ours = own[lender], own[borrower]
        gap = heights[theirs].median() - heights[ours].median()
        is_simple = bool((routes.stages[theirs + ours] == 1).all())
        if is_simple and _are_alike(lender, borrower) and abs(gap) < _SAME_HEIGHT_CM:
            order = _exchange(marks, theirs, ours)
            rows += [(number, borrower, order) for number in theirs if order is not None]
    numbers, texts, orders = zip(*rows, strict=True)
    tables = routes._asdict() | marks._asdict()
    tables |= {name: table[[*numbers]] for name, table in tables.items() if name not in _OF_ALL}
    for name, axis in _BY_POINT.items():
        pairs = zip(tables[name], orders, strict=True)
        tables[name] = torch.stack([row.index_select(axis - 1, order) for row, order in pairs])
    tables["misfit"][len(instructions) :] += _LENT_CM**2
    route, mark = ([tables[name] for name in kind._fields] for kind in (Routes, Landmarks))
    return Routes(*route), Landmarks(*mark), [*texts]


def _are_alike(first: str, second: str) -> bool:
    own, other = words_of(first), words_of(second)
    return len(own) == len(other) > 2 and sum(map(str.__ne__, own, other)) == 1


def _exchange(marks: Landmarks, theirs: list[int], ours: list[int]) -> torch.Tensor | None:
    """The order of the points (N,) in which two objects have changed places, if they can."""
    (lent, goal), (wanted, own_goal) = (marks.marks[rows].any(0) for rows in (theirs, ours))
    first, second = lent.nonzero()[:, 0], wanted.nonzero()[:, 0]
    is_one_each = len(first) == len(second) == len(marks.origins[first].unique(dim=0)) > 0
    if not is_one_each or (marks.origins[first] != marks.origins[second]).any():
        return None
    meet = marks.resting[theirs][..., second].any() or marks.resting[ours][..., first].any()
    goal, own_goal = (each & ~lent & ~wanted for each in (goal, own_goal))
    # Each instruction may have points of its own on one goal. Without any, the gap is NaN.
    gaps = marks.rest[theirs][:, goal].mean(1) - marks.rest[theirs][:, own_goal].mean(1)
    has_one_goal = not (goal | own_goal).any() or gaps.norm(dim=1).median() < _SAME_GOAL_CM
    if (lent & wanted).any() or not (meet and has_one_goal):
        return None
    order = torch.arange(len(lent))
    order[first], order[second] = second, first
    return order
