"""Warped replay, the baseline with no network: python -m benchmarks.replay --out DIR

DIR is that of `benchmarks.metaworld_suite clicks`. The teacher of recipe=points acts by itself,
from the points of the first frame, and so it cannot react.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.metaworld_suite import CLICKS, TASKS
from trackpolicy.evaluation.metaworld import MetaWorld
from trackpolicy.pipeline import configure
from trackpolicy.pipeline.assembly import ModelConfig, assemble
from trackpolicy.pipeline.config.sections import network_config, read
from trackpolicy.points.geometry.warping import Warps


class Replay:
    """One episode of the nearest demonstration, moved to where the points lie."""

    def __init__(self, teacher):
        self._teacher, self._step, self._warps = teacher, np.zeros(1), None

    def act(self, state, xy):
        """From the state (S,) and the points (N, 2), the action (A,)."""
        teacher, paths = self._teacher, self._teacher.paths
        hand = teacher.control.in_centimetres(state[None].astype(float))
        if self._warps is None:
            self._warps = min((self._moved(k, hand, xy) for k in range(len(paths.last))), key=_size)
        chunk, steps = teacher.lead(self._warps, self._step, hand, 1)
        self._step = steps[:, -1]
        return chunk[0, 0]

    def _moved(self, demo, hand, xy):
        paths, moves = self._teacher.paths, []
        for key, points in enumerate(paths.points_of(demo)):
            own = []
            for point in points:
                camera = paths.cameras[point]
                then = camera.lift(paths.rest[demo, point], paths.keys[demo, key])
                ray = camera.rays(xy[point])
                own.append(camera.position + ray * (then - camera.position)[2] / ray[2] - then)
            moves.append(np.mean(own, axis=0) if own else None)
        met, goal = moves
        met = goal if met is None else met
        goal = paths.follows[demo] * met if goal is None else goal
        return Warps(np.array([demo]), hand - paths.hand[demo, 0], met[None], goal[None], None)


def _size(warps):
    return np.square(warps.object).sum() + np.square(warps.goal).sum()


def success_rate(task, folder, seeds):
    words = ["task=metaworld", f"task.env.name={task}", f"store={folder}/store", "recipe=points"]
    cfg = configure(*words, f"points={CLICKS / task}.json", "run_dir=unused")
    _, export, teacher = assemble(read(ModelConfig, cfg, network=network_config(cfg)), None)
    if teacher is None:  # its demonstrations cannot be warped
        return np.nan
    env, successes = MetaWorld(task), []
    firsts = [export.points["image"].follow()(env.reset(seed=s)[0]["image"]).xy for s in seeds]
    env.render = lambda: None  # no later frame is looked at
    for seed, xy in zip(seeds, firsts, strict=True):
        (seen, _), replay, is_won, is_over = env.reset(seed=seed), Replay(teacher), False, False
        while not (is_won or is_over):
            seen, is_won, _, is_over, _ = env.step(replay.act(seen["hand"], xy))
        successes.append(is_won)
    return np.mean(successes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    rates = {task: success_rate(task, out / task, range(100_000, 100_050)) for task in TASKS}
    for name, rate in (rates | {"Mean": np.nanmean([*rates.values()])}).items():
        print(f"| {name} | {'not warped' if np.isnan(rate) else f'{rate:.1%}'} |")
