"""When the hand meets the object of a demonstration, as its points show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_high

import numpy as np

_SETTLED_CM = 2.0  # of the hand's path. A thing that was dropped into place lies still by then
_CARRIED, _MOVED, _RESTS = 0.04, 0.025, 0.008  # shares of the frame's width
_TOGETHER_CM = 5.0  # of the hand's path, within which the points of one object begin to move
_CLOSED = 0.9  # of the way from the gripper's first state to the one that it holds
_SWITCHED, _SETTLED = 0.3, 0.25  # of a gripper's range, and of its speed by then
_FOLLOWS = 0.85  # the share of a point's motion that the hand's explains, if it is on the robot


@dataclass(frozen=True)
class Demonstration:
    """T steps, with the N points of all cameras. Lengths are in centimetres."""

    hand: np.ndarray  # (T, 3)
    grip: np.ndarray  # (T, G): the gripper's state, in units of its range
    xy: np.ndarray  # (T, N, 2), in the pixels of each camera's usual viewpoint
    visible: np.ndarray  # bool (T, N)
    widths: np.ndarray  # (N,): of each point's frames
    instruction: str
    stage: int = 0  # of a task that has several, each of which is a demonstration
    foreign: tuple[int, ...] = ()  # points that were chosen for other instructions

    @property
    def task(self) -> tuple[str, int]:
        return self.instruction, self.stage

    def at(self, steps: np.ndarray | list[int]) -> "Demonstration":
        by_step = ("hand", "grip", "xy", "visible")
        return replace(self, **{name: getattr(self, name)[steps] for name in by_step})

    @cached_property
    def travel(self) -> np.ndarray:
        """(T,): the length of the hand's path so far."""
        return np.cumsum(np.linalg.norm(np.diff(self.hand, axis=0, prepend=self.hand[:1]), axis=1))

    @cached_property
    def rest(self) -> np.ndarray:
        """(N, 2): where each point lies until it is touched. NaN if it is not seen there."""
        rest = np.full(self.xy.shape[1:], np.nan)
        for point in np.flatnonzero(self.visible.any(axis=0)).tolist():
            steps = np.flatnonzero(self.visible[:, point])
            if 0 < self.grasp < steps[0] and self._span(point, steps) > self._moved(point):
                continue  # it was already in hand when it came into view
            first = min(int(np.searchsorted(self.travel[steps], _SETTLED_CM)), len(steps) - 1)
            rest[point] = np.median(self.xy[steps[max(first - 1, 0) : first + 2], point], axis=0)
        return rest

    @cached_property
    def grasp(self) -> int:
        """The step by which the gripper has closed, if it does so before a carry, or else 0."""
        change = np.linalg.norm(self.grip - self.grip[0], axis=1)
        if change.max() < _SWITCHED:
            return 0
        step = int(np.argmax(change >= _CLOSED * np.median(change[change > change.max() / 2])))
        # One that starts closed has only opened by then, and nothing moves before it closes again.
        points = {*range(self.xy.shape[1])} - {*self.foreign}
        movers = [p for p in points if self.is_carried(p, step, len(change) - 1)]
        for switch in filter(self._has_reversed, self.switches):
            is_later = self.travel[switch] > self.travel[step] + _SETTLED_CM
            if is_later and 2 * sum(self.is_carried(p, step, switch) for p in movers) < len(movers):
                step = switch
        return step if self.travel[step] < 0.7 * self.travel[-1] else 0

    @cached_property
    def switches(self) -> list[int]:
        """The steps by which a gripper has opened or closed."""
        steps = []
        for values in self.grip.T:
            speeds, since = np.abs(np.diff(values, append=values[-1])), 0
            while (is_other := np.abs(values[since:] - values[since]) > _SWITCHED).any():
                since += int(is_other.argmax())
                since += int(np.argmax(speeds[since:] <= _SETTLED * speeds[since - 1]))
                steps.append(since)
        return sorted(steps)

    def is_carried(self, point: int, first: int, last: int) -> bool:
        """Whether it lies elsewhere after these steps than it did before them."""
        seen = np.flatnonzero(self.visible[:, point])
        before, after = seen[seen <= first][-3:], seen[seen <= last][-3:]
        if not len(before):
            return False
        if 2 * after[-1] < first + last and seen[-1] > last:  # the hand hides what it holds
            after = seen[seen > last][:3]
        start, end = (np.median(self.xy[own, point], axis=0) for own in (before, after))
        return bool(np.linalg.norm(end - start) > _CARRIED * self.widths[point])

    def is_on_robot(self, point: int) -> bool:
        """Whether it moves with the hand from first to last."""
        steps = np.flatnonzero(self.visible[:, point])
        early = steps[self.travel[steps] < 0.25 * self.travel[-1]]
        if len(early) < 3 or self._span(point, early) < 1.5 * self._moved(point):
            return False
        hand, xy = (each - each.mean(axis=0) for each in (self.hand[steps], self.xy[steps, point]))
        left = xy - hand @ np.linalg.lstsq(hand, xy)[0]
        return bool(np.square(left).sum() < (1 - _FOLLOWS) ** 2 * np.square(xy).sum())

    def departure(self, point: int) -> int | None:
        """Its last step at rest, if it then leaves its place or is hidden for good."""
        if np.isnan(self.rest[point, 0]):
            return None
        steps = np.flatnonzero(self.visible[:, point])
        away = np.linalg.norm(self.xy[steps, point] - self.rest[point], axis=1)
        if np.median(away[-3:]) > self._moved(point):
            resting = np.flatnonzero(away <= max(away.min(), _RESTS * self.widths[point]))
            gone = resting[-1] + 1
            # While it is hidden, it is more likely to be gripped than on its way.
            return int(steps[min(gone, len(steps) - 1)] + steps[gone - 1]) // 2
        return int(steps[-1]) if self.travel[steps[-1]] < 0.7 * self.travel[-1] else None

    def arrival(self, point: int) -> int:
        """The step from which a point that has moved stays where it ends."""
        away = np.linalg.norm(self.xy[:, point] - self.xy[-1, point], axis=1)
        return int(np.flatnonzero(away > _RESTS * self.widths[point]).max(initial=-1)) + 1

    def _has_reversed(self, step: int) -> bool:
        """Whether the gripper has gone one way and then the other, unlike one that is just slow."""
        grip = self.grip[: step + 1]
        return bool((np.ptp(grip, axis=0) - abs(grip[-1] - grip[0])).max() > _SWITCHED / 2)

    def _span(self, point: int, steps: np.ndarray) -> float:
        return float(np.ptp(self.xy[steps, point], axis=0).max())

    def _moved(self, point: int) -> float:
        return float(_MOVED * self.widths[point])


@dataclass(frozen=True)
class Contact:
    step: int  # at which the hand has reached the object; the last step if nothing moves
    release: int  # from which the object stays where it is
    object: list[int]  # its points
    idle: list[int]  # see `idle_points`


def by_task(demos: Sequence[Demonstration]) -> list[list[int]]:
    """The numbers of those that share an instruction and a stage."""
    tasks = dict.fromkeys(demo.task for demo in demos)
    return [[number for number, demo in enumerate(demos) if demo.task == task] for task in tasks]


def idle_points(demos: Sequence[Demonstration]) -> list[int]:
    """Of one instruction: those that can be neither its object nor its goal, as the robot's."""
    points, foreign = range(demos[0].xy.shape[1]), demos[0].foreign
    return [p for p in points if p in foreign or np.mean([d.is_on_robot(p) for d in demos]) > 0.5]


def find_contacts(demos: Sequence[Demonstration]) -> list[Contact]:
    """The object is what moves first, in most of the demonstrations of a task."""
    contacts = dict[int, Contact]()
    for numbers in by_task(demos):
        contacts |= zip(numbers, _contacts([demos[number] for number in numbers]), strict=True)
    return [contacts[number] for number in range(len(demos))]


def _contacts(demos: Sequence[Demonstration]) -> list[Contact]:
    points, idle = range(demos[0].xy.shape[1]), idle_points(demos)
    # A point that the hand begins to cover seems to move before anything is gripped.
    moves = [
        {p: max(step, each.grasp) for p in points if (step := each.departure(p)) is not None}
        for each in demos
    ]
    movers = [p for p in points if p not in idle and np.mean([p in own for own in moves]) >= 0.5]
    # What always starts in one place is no anchor, if something else is.
    movers = [p for p in movers if _varies(demos, p)] or movers
    departures = []
    for demo, own in zip(demos, moves, strict=True):
        steps = {p: step for p, step in own.items() if p in movers}
        first = min(demo.travel[[*steps.values()]], default=0)
        departures.append({p: s for p, s in steps.items() if demo.travel[s] < first + _TOGETHER_CM})
    contacts = []
    usual = [p for p in points if np.mean([p in own for own in departures]) >= 0.5]
    for demo, moved in zip(demos, moves, strict=True):
        own = {p: moved[p] for p in usual if p in moved}
        last = len(demo.hand) - 1
        if own:
            step = median_high(own.values())  # halfway between two would be the step of neither
        else:  # it is met as far along the path as in the others
            known = ((d.travel, departures[n].get(p)) for n, d in enumerate(demos) for p in usual)
            ways = [travel[step] / travel[-1] for travel, step in known if step is not None]
            step = int(np.searchsorted(demo.travel, np.median(ways or [2]) * demo.travel[-1]))
        seen = [demo.arrival(p) for p in own if demo.visible[-1, p]]
        step = min(step, last)
        contacts.append(Contact(step, min(max([step, *seen]) if seen else last, last), usual, idle))
    return contacts


def _varies(demos: Sequence[Demonstration], point: int) -> bool:
    rests = np.ma.masked_invalid([each.rest[point] for each in demos])
    return bool(rests.std(axis=0).max() > _RESTS * demos[0].widths[point])
