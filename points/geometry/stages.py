"""Cutting a demonstration into stages, in each of which the hand carries one thing."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import mode

import numpy as np

from trackpolicy.points.geometry.contacts import Demonstration, by_task, idle_points

_CARRIED_CM = 5.0  # of the hand's path. A gripper that keeps its state for less has fumbled
_CLEAR_CM, _CLEAR = 15.0, 0.4  # of the way to the next thing: a stage ends after the shorter


def find_stages(demos: Sequence[Demonstration]) -> list[list[np.ndarray]]:
    """For each demonstration, the steps of each stage.

    Those of one instruction have as many as most of them show. One that cannot be cut so has none.
    """
    stages: list[list[np.ndarray]] = [[] for _ in demos]
    for numbers in by_task(demos):
        points = {*range(demos[0].xy.shape[1])} - {*idle_points([demos[n] for n in numbers])}
        ends = {number: _ends(demos[number], points) for number in numbers}
        usual = mode(sorted(map(len, ends.values())))
        for number in (number for number in numbers if usual in (0, len(ends[number]))):
            bounds = [0, *ends[number][:usual], len(demos[number].hand) - 1]
            stages[number] = [np.arange(first, last + 1) for first, last in pairwise(bounds)]
    return stages


def _ends(demo: Demonstration, points: set[int]) -> list[int]:
    """Of all stages but the last: where the empty hand is clear of what it has put down."""
    spells = [each for each in np.split(np.arange(len(demo.hand)), demo.switches) if len(each)]
    spells = [each for each in spells if np.ptp(demo.travel[each]) > _CARRIED_CM]
    runs = groupby(
        spells, lambda steps: any(demo.is_carried(p, steps[0], steps[-1]) for p in points)
    )
    ends = []
    for carries, own in [(carries, np.concatenate([*own])) for carries, own in runs][1:-1]:
        if not carries:
            way = demo.travel[own] - demo.travel[own[0]]
            ends.append(int(own[np.searchsorted(way, min(_CLEAR_CM, _CLEAR * way[-1]))]))
    return ends
