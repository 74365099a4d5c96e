"""When policies say that they are done: python -m benchmarks.endings DIR [DIR ...]

Each DIR is the `--out` of a row of `metaworld_suite`. A rollout goes on until the policy is done,
whether or not it has succeeded.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}  # before PyTorch and Mesa read them

import numpy as np

from benchmarks.speed.pages import publish, table
from trackpolicy.evaluation.metaworld import MetaWorld
from trackpolicy.pipeline import InputError
from trackpolicy.policy import load_policy

WITHIN, LIMIT = 10, 200  # steps: between success and the signal, and for success


def endings(folder, starts):
    """For each start, the steps of its first success and of the signal, or infinity."""
    policy, rows = load_policy(folder / "seed_0/policy"), []
    env = MetaWorld(folder.name, LIMIT + WITHIN)
    for start in starts if policy.network.memory_size else ():
        (seen, _), success, done = env.reset(seed=start), np.inf, np.inf
        policy.reset()
        for step in range(LIMIT + WITHIN):
            try:
                action = policy.act({key: values[None] for key, values in seen.items()})[0]
            except InputError:  # a fault ends the episode
                break
            done = min(done, step) if policy.done[0] else done
            seen, reward, *_ = env.step(action)
            success = min(success, step) if reward and step < LIMIT else success
            if step >= min(success, done) + WITHIN:
                break
        rows.append((success, done))
    return np.reshape(rows, (-1, 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=100_000, help="tune with 50000")
    options = parser.parse_args()
    starts, rows = range(options.first_seed, options.first_seed + options.episodes), []
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for folder in options.folders:
            tasks = sorted(each.parents[1] for each in folder.glob("*/seed_0/policy"))
            success, done = np.vstack([*pool.map(partial(endings, starts=starts), tasks)]).T
            won = np.isfinite(success)
            cells = abs(done[won] - success[won]) <= WITHIN, np.isfinite(done[~won])
            rows.append([f"`{folder.name}`", *(f"{c.mean():.0%} of {len(c)}" for c in cells)])
    header = ["Policies", "Done within 10 steps of success", "Done after a failure"]
    print(text := table(header, rows))
    if options.first_seed == parser.get_default("first_seed"):
        publish({"endings": text})


if __name__ == "__main__":
    main()
