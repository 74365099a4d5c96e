"""A rollout that a person has corrected, as a demonstration without the policy's failures."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trackpolicy.points.geometry.contacts import Contact, Demonstration
from trackpolicy.points.geometry.control import Control

_FREE_CM = 6.0  # an object that rests while the hand goes so far is not in hand
_APPROACH_CM, _LIFT_CM = 20.0, 5.0  # of the hand's path, before a grasp and after it


class Spliced(NamedTuple):
    demo: Demonstration
    actions: np.ndarray  # (T, A)
    steps: np.ndarray  # int (T,): the recorded step that each stands for


def spliced(
    demo: Demonstration, contact: Contact, marks: np.ndarray, actions: np.ndarray, control: Control
) -> Spliced:
    """The person's steps `marks` (T,), what followed the last, and the policy's grasp if it held.

    Straight lines join them, from the episode's first place.
    """
    steps, (first, last) = np.arange(len(marks)), np.flatnonzero(marks)[[0, -1]]
    kept, visible, since = marks | (steps > last), demo.visible.copy(), demo.at(steps[first:])
    departures = [step for p in contact.object if (step := since.departure(p)) is not None]
    grasps = [first + step for step in departures if since.travel[step] > _FREE_CM]
    if grasps:
        kept &= demo.travel >= demo.travel[min(grasps)] - _APPROACH_CM
        visible[0] &= kept[0]  # the object may have lain elsewhere then
    elif contact.object and contact.step < first:
        kept |= (demo.travel <= demo.travel[contact.step] + _LIFT_CM) & (steps < first)
    kept[0] = True
    speed = max(np.quantile(np.diff(demo.travel, prepend=0)[marks], 0.75), 1e-3)
    sources, hands, is_line = [], [], []
    for before, after in pairwise([*steps[kept], len(steps)]):
        is_gap, end = after > before + 1, demo.hand[min(after, steps[-1])]
        count = math.ceil(math.dist(demo.hand[before], end) / speed) if is_gap else 0
        sources += [before, *[after] * count]
        hands += [*np.linspace(demo.hand[before], end, count + 1, endpoint=False)]
        is_line += [False, *[True] * count]
    hand, line = np.array(hands), np.array(is_line)
    own, ahead = actions[sources], np.vstack([hand[1:], hand[-1]])
    commands = (ahead - hand) / control.gain if control.gain else ahead
    is_led = line | np.append(line[1:], False)
    own[is_led, control.action] = commands[is_led, : control.axes] * control.centimetre
    shown = visible[sources] & ~line[:, None]
    return Spliced(replace(demo.at(sources), hand=hand, visible=shown), own, np.array(sources))
