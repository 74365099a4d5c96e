"""How often the open-loop verdict agrees with rollouts: python -m benchmarks.verdict --out DIR

Each policy is judged from its held-out episodes alone, as on a robot, and is then run in its
simulator. The same command again carries on. The verdict's constants were chosen with --tuning.
"""

import argparse
import json
import os
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}  # before PyTorch and Mesa read them

from benchmarks.metaworld_suite import CLICKS, TASKS
from benchmarks.speed.pages import publish
from trackpolicy.evaluation.verdict import open_loop_reasons
from trackpolicy.pipeline import configure, train

DEMO = "task=demo tracker=none eval.episodes=50"
GOALS = f"{DEMO} +task.env.two_goals=true +reader.two_goals=true"
BLIND = "encoder=none inputs=[agent_pos]"


def metaworld(task, words):
    return f"task=metaworld task.env.name={task} data.split.val_ratio=0.2 eval.episodes=20 {words}"


def clicked(task, words=""):
    blended = "data.synthesis.warp=false data.horizon=8 policy.n_action_steps=4 policy.width=128"
    blended += " policy.head.width=128 trainer.max_steps=3000 finder=patches"  # some are then weak
    return metaworld(task, f"recipe=points {blended} points={CLICKS / task}.json {words}")


def blind(task):
    return metaworld(task, "recipe=points points=null inputs=[hand] trainer.max_steps=1000")


def pixels(task):
    return metaworld(task, "recipe=pixels trainer.max_steps=1000")


REPORTED = {
    **{f"demo, {n} steps": f"{DEMO} trainer.max_steps={n}" for n in (30, 150, 400, 1200)},
    "demo, regression": f"{DEMO} policy=regression trainer.max_steps=1000",
    "demo, 10 episodes": f"{DEMO} reader.episodes=10 trainer.max_steps=800",
    "demo, 40 episodes": f"{DEMO} reader.episodes=40 trainer.max_steps=1000",
    "demo, no camera": f"{DEMO} {BLIND} trainer.max_steps=800",
    "two goals": f"{GOALS} trainer.max_steps=2000",
    "two goals, no instruction": f"{GOALS} policy.language=null trainer.max_steps=1200",
    **{f"{task}, clicks": clicked(task) for task in TASKS},
    **{f"{task}, clicks, 30 steps": clicked(task, "trainer.max_steps=30") for task in TASKS[1:3]},
    **{f"{task}, no camera": blind(task) for task in TASKS[3:5]},
    **{f"{task}, pixels": pixels(task) for task in TASKS[:4:3]},
}
TUNING = {
    **{f"demo, {n} steps": f"{DEMO} policy=bc trainer.max_steps={n}" for n in (60, 250, 700)},
    "demo, 15 episodes": f"{DEMO} reader.episodes=15 trainer.max_steps=600",
    "demo, no camera": f"{DEMO} {BLIND} policy=regression trainer.max_steps=600",
    "two goals, no instruction": f"{GOALS} policy=bc policy.language=null trainer.max_steps=800",
    "push, clicks": clicked("push"),
    "push, clicks, 60 steps": clicked("push", "trainer.max_steps=60"),
    "push, no camera": blind("push"),
    "push, pixels": pixels("push"),
    "drawer-open, no camera": blind("drawer-open"),
    "bin-picking, no camera": blind("bin-picking"),
}


def measure(name, words, out):
    """The run's eval.json."""
    run_dir = out / name.replace(",", "").replace(" ", "_")
    if not (run_dir / "eval.json").exists():
        fixed = ["logger=csv", "eval.open_loop=true", "eval.videos=0", "preprocess.previews=0"]
        train(configure(*words, *fixed, "eval.stop_at_success=true", f"run_dir={run_dir}"))
    return json.loads((run_dir / "eval.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true", help="other policies, on other starts")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)  # for the stores
    more = ["seed=1", "eval.first_seed=50000"] * options.tuning
    rows, agreed = [], []
    for name, words in (TUNING if options.tuning else REPORTED).items():
        result = measure(name, [*words.split(), *more], Path("tuning" if more else "reported"))
        is_ok, success = not [*open_loop_reasons(result["open_loop"])], result["success_rate"]
        agreed.append(is_ok == (success >= 0.5))
        cells = (
            name,
            f"{success:.0%}",
            "ok" if is_ok else "not ok",
            "yes" if agreed[-1] else "**no**",
        )
        print(*cells, f"{sum(map(bool, result['faults']))} faults", sep="\t", flush=True)
        rows.append((success, f"| {' | '.join(cells)} |"))
    header = ["| Policy | Success | Verdict | Agree |", "|---|--:|---|---|"]
    table = "\n".join(["", "", *header, *(row for _, row in sorted(rows)), "", ""])
    print(count := f"{sum(agreed)} of {len(agreed)}")
    if not options.tuning:
        publish({"verdict": table, "verdict-agreement": count})


if __name__ == "__main__":
    main()
