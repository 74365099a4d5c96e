"""Learning how a clicked point looks as it turns, moves and meets other things.

From frames where it is already recognised, the point is carried a few frames on. What it then
looks like is kept if the way back ends where it began, and if nothing else looks like that.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from trackpolicy.points.finders.matching import (
    FOUND,
    PatchFollower,
    Templates,
    WorkingFrame,
    core_colour,
)

MAX_VIEWS = 64  # of one point

_KNOWN = 0.9  # the similarity above which a look is nothing new
_CLEAR, _MARGIN = 0.6, 0.15  # a lesser similarity counts if it beats all others by this
_CARRIED = 0.75  # below this similarity between neighbouring frames, the point is lost
_STRETCH = 6  # frames carried before each check
_REACH = 8  # working pixels from one frame to the next
_RETURN_PX = 1.2
_APART_PX = 5.0  # a match further from the point than this is something else
_SAME_COLOUR = 35.0  # levels by which the point itself may differ from a click
_WITNESSES = 32  # frames in which the clicks alone recognise the point

Sighting = tuple[WorkingFrame, np.ndarray]


def learn_templates(
    clicks: Sequence[Sighting], episodes: Sequence[Sequence[WorkingFrame]]
) -> Templates:
    """`clicks` are in working pixels. Episodes should begin with those that were clicked."""
    views = Templates(np.stack([picture.view(xy) for picture, xy in clicks]))
    colours, sure = core_colour(views.pixels), []
    for first, *_ in episodes:  # before another background, a match is poorer but still clear
        match, margin = first.clear_best(views)
        view = first.view(match.xy)
        if _CLEAR <= match.similarity < _KNOWN and margin >= _MARGIN and _shows(view, colours):
            views = Templates(np.concatenate([views.pixels, view[None]]))
    for pictures in episodes:
        follower = PatchFollower(views)
        matches = ((picture, follower(picture)) for picture in pictures[::_STRETCH])
        sure += [(picture, match.xy) for picture, match in matches if match.similarity >= _KNOWN]
    chosen = np.random.default_rng(0).permutation(len(sure))[:_WITNESSES]
    witnesses = [*clicks, *(sure[number] for number in chosen)]

    def is_sound(view: np.ndarray) -> bool:
        return _shows(view, colours) and _is_distinctive(Templates(view[None]), witnesses)

    for number, pictures in enumerate(episodes):
        share = views.anchors + (MAX_VIEWS - views.anchors) * (number + 3) // (len(episodes) + 2)
        for ordered in (pictures, pictures[::-1]):
            views = _grow(views, ordered, is_sound, share)
    return views


def _grow(
    views: Templates,
    pictures: Sequence[WorkingFrame],
    is_sound: Callable[[np.ndarray], bool],
    most: int,
) -> Templates:
    follower, known = PatchFollower(views), None

    def learn(picture: WorkingFrame, xy: np.ndarray, below: float) -> bool:
        """False if the look at `xy` is new, but not to be trusted."""
        if picture.near(follower.views, xy, 1).similarity >= below:
            return True
        if is_kept := len(follower.views.pixels) < most and is_sound(view := picture.view(xy)):
            follower.views = Templates(
                np.concatenate([follower.views.pixels, view[None]]), views.anchors
            )
        return is_kept

    for step, picture in enumerate(pictures):
        before, match = follower.seen, follower(picture)
        if match is before:  # it has not moved, so its place is exact, whatever has come near it
            learn(picture, match.xy, FOUND)
        elif known is not None and match.similarity < _KNOWN:
            ahead = pictures[step - 1 : step + _STRETCH]
            if _returns(ahead, path := _carry(ahead, known)):
                all(learn(*each, _KNOWN) for each in zip(ahead[1:], path[1:], strict=False))
                match = picture.near(follower.views, path[1], 2) if path[1:] else match
        known = match.xy if match.similarity >= _KNOWN - 0.03 else None
    return follower.views


def _carry(pictures: Sequence[WorkingFrame], xy: np.ndarray) -> list[np.ndarray]:
    """The point in each picture for as long as it can be followed."""
    path, view = [xy], Templates(pictures[0].view(xy)[None])
    for before, picture in pairwise(pictures):
        match = picture.near(view, path[-1], _REACH)
        if match.similarity < _KNOWN:  # each change of view adds to the drift, so only now
            view = Templates(before.view(path[-1])[None])
            match = picture.near(view, path[-1], _REACH)
        if match.similarity < _CARRIED:
            break
        path.append(match.xy)
    return path


def _returns(pictures: Sequence[WorkingFrame], path: list[np.ndarray]) -> bool:
    back = _carry(pictures[: len(path)][::-1], path[-1])
    return len(back) == len(path) and bool(np.linalg.norm(back[-1] - path[0]) < _RETURN_PX)


def _shows(view: np.ndarray, colours: np.ndarray) -> bool:
    """Whether the point itself has one of the clicks' `colours` (K, 3), and so is not covered."""
    return bool(np.abs(core_colour(view) - colours).max(axis=1).min() < _SAME_COLOUR)


def _is_distinctive(view: Templates, witnesses: list[Sighting]) -> bool:
    """A view of the gripper or the table, say, matches in frames that have the point elsewhere."""
    return not any(
        match.similarity >= FOUND - 0.05 and np.linalg.norm(match.xy - xy) > _APART_PX
        for picture, xy in witnesses
        for match in picture.anywhere(view, 2)
    )
