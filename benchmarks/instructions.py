"""One policy for ten tasks, beside ten for one each: python -m benchmarks.instructions --out DIR

The tasks are Meta-World's MT10. The same command again carries on, and prints the table.
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}  # before PyTorch and Mesa read them

import numpy as np

from benchmarks.speed.pages import table
from benchmarks.wider_tasks import trackpolicy
from trackpolicy.datasets.sources.base import EpisodeRef, Source
from trackpolicy.evaluation.metaworld import MetaWorld, MetaWorldSource
from trackpolicy.evaluation.rollouts import evaluate
from trackpolicy.pipeline import configure, prepare
from trackpolicy.policy import load_policy

TASKS = (
    *("reach", "push", "pick-place", "door-open", "drawer-open", "drawer-close"),
    *("button-press-topdown", "peg-insert-side", "window-open", "window-close"),
)


class TenTasks(Source):
    format = "metaworld"

    def __init__(self, **_):
        self._sources = {task: MetaWorldSource(task) for task in TASKS}

    def episodes(self):
        every = ((task, ref) for task, own in self._sources.items() for ref in own.episodes())
        return [EpisodeRef(f"{task}/{ref.id}", ref.stamp) for task, ref in every]

    def load(self, episode_id):
        task, name = episode_id.split("/")
        return self._sources[task].load(name)


class Instructed(MetaWorld):
    def _observation(self):
        return super()._observation() | {"instruction": self.instruction}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="points")
    parser.add_argument("--only", choices=("one", "ten"), help="of the two columns")
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=100_000, help="tune with 50000")
    options = parser.parse_args()

    def kept(name, work):
        if not (file := options.out / f"{name}.json").exists():
            file.write_text(json.dumps(work()))
        return json.loads(file.read_text())

    def cost(name, choice):
        words = ["task=metaworld", choice, f"store={options.out}/{name}/store", "logger=csv"]
        prepare(configure(*words, "tracker=none"))
        words += [f"recipe={options.recipe}", f"run_dir={options.out}/{name}/run"]
        return trackpolicy("train", *words, "preprocess.previews=0", "eval.episodes=0")

    def success(name, task):
        policy, starts = load_policy(options.out / name / "run/policy"), options.episodes
        policy.limits.observations = "warn"
        run = partial(evaluate, policy, partial(Instructed, task), starts, options.first_seed, 10)
        return run(stop_at_success=True)["success_rate"]

    columns = {}
    for column in [options.only] if options.only else ("one", "ten"):
        rates, costs = [], {}
        for task in TASKS:
            name, choice = task, f"task.env.name={task}"
            if column == "one":
                name, choice = "one", "reader._target_=benchmarks.instructions.TenTasks"
            costs[name] = kept(name, partial(cost, name, choice))
            scored = f"{name} {task} {options.episodes} {options.first_seed}"
            rates.append(kept(scored, partial(success, name, task)))
        cells = [f"{rate:.1%}" for rate in (*rates, np.mean(rates))]
        minutes, memory = zip(*costs.values(), strict=True)
        columns[column] = [*cells, f"{sum(minutes):.1f}", f"{max(memory):.1f}"]
    rows = zip([*TASKS, "Mean", "CPU-minutes", "GB"], *columns.values(), strict=True)
    print(table(["Task", *(f"Policies: {name}" for name in columns)], [*map(list, rows)]))


if __name__ == "__main__":
    main()
