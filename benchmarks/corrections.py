"""What corrections gain: python -m benchmarks.corrections TASK ... --out DIR [--set OVERRIDE ...]

Meta-World's scripted expert stands in for the person. Ten corrected rollouts are set beside ten
more demonstrations. The same command again carries on.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}  # before PyTorch and Mesa read them

import numpy as np

from benchmarks.speed.pages import table
from trackpolicy.evaluation.metaworld import MetaWorld
from trackpolicy.pipeline import configure, evaluate, train
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import ControlLoop, PolicyError

ADDED = 10  # episodes
STARTS = range(20_000, 20_100)  # of the rollouts, which no demonstration or evaluation has
PATIENCE, UNLIKE = 6, 0.5  # steps in a row; the cosine between the policy's motion and the expert's


def rollout(loop, env, start, is_watched):
    """Whether it succeeds, and whether the person took over. They then keep the robot."""
    (seen, _), doubts, successes = env.reset(seed=start), 0, 0
    loop.reset()
    while True:
        own, takes_over = env.expert_action(), is_watched and doubts >= PATIENCE
        try:
            action = loop.step(seen, own if takes_over else None)
        except PolicyError:
            return False, takes_over
        lengths = np.linalg.norm([own[:3], action[:3]], axis=1)
        agrees = own[:3] @ action[:3] >= UNLIKE * lengths[0] * max(lengths[1], 0.5 * lengths[0])
        doubts = doubts if takes_over else 0 if agrees else doubts + 1
        seen, reward, _, is_over, _ = env.step(action)
        if (successes := successes + reward) == 5 or is_over:  # as a demonstration ends
            return successes > 0, takes_over


def record(task, policy, folder):
    """The person corrects the starts from which the policy fails, and keeps what then succeeds."""
    alone = ControlLoop(load_policy(policy), realtime=False)
    watched = ControlLoop(load_policy(policy), record=folder, realtime=False)
    env, roomy = MetaWorld(task), MetaWorld(task, max_steps=400)
    for start in (start for start in STARTS if not rollout(alone, env, start, False)[0]):
        outcome = rollout(watched, roomy, start, True)
        watched.finish(success=outcome[0])
        if not all(outcome):
            max(folder.iterdir()).unlink()
        if len([*folder.iterdir()]) == ADDED:
            return
    raise SystemExit(f"{task} gave under {ADDED} corrections in {len(STARTS)} starts.")


def run_task(task, options):
    folder, file = options.out / task, options.out / task / "results.json"
    saved = json.loads(file.read_text()) if file.exists() else {}
    base = ["task=metaworld", f"task.env.name={task}", "logger=csv", "preprocess.previews=0"]
    base += [f"store={folder}/store", f"reader.episodes={options.demonstrations}", *options.set]
    starts = [f"eval.episodes={options.episodes}", f"eval.first_seed={options.first_seed}"]
    runs = {
        "before": [],
        "corrected": [f"corrections={folder}/rollouts"],
        "more": [f"reader.episodes={options.demonstrations + ADDED}"],
    }
    for name, own in runs.items():
        if name == "corrected" and not (folder / "rollouts").exists():
            record(task, folder / "before/policy", folder / "rollouts")
        if name not in saved:
            train(configure(*(run := [*base, *own, f"run_dir={folder / name}"]), "eval.episodes=0"))
            scores = evaluate(configure(*run, *starts, "eval.videos=0")).metrics
            saved[name] = scores["success_rate"]
            file.write_text(json.dumps(saved))
    return [saved[name] for name in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", nargs="+", default=["recipe=points"], metavar="OVERRIDE")
    parser.add_argument("--demonstrations", type=int, default=10)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=100_000, help="tune with 50000")
    parser.add_argument("--jobs", type=int, default=2, help="tasks side by side")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        rates = [*pool.map(partial(run_task, options=options), options.tasks)]
    named = zip([*options.tasks, "Mean"], [*rates, np.mean(rates, axis=0)], strict=True)
    rows = [[name, *(f"{rate:.0%}" for rate in own)] for name, own in named]
    print(table(["Task", "Before", "Ten corrected rollouts", "Ten more demonstrations"], rows))


if __name__ == "__main__":
    main()
