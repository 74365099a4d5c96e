"""One row of docs/results.md: python -m benchmarks.metaworld_suite ROW --out DIR [OVERRIDE ...]

Each task trains on one core. The same command again carries on, and prints the table.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}  # before PyTorch and Mesa read them

import numpy as np

from trackpolicy.datasets.video import write_video
from trackpolicy.evaluation.metaworld import MetaWorldSource
from trackpolicy.evaluation.metrics import wilson_interval
from trackpolicy.pipeline import InputError, configure, evaluate, prepare, train
from trackpolicy.policy.deploy.export import read_export, write_export

TASKS = ("basketball", "hammer", "assembly", "pick-place", "shelf-place", "disassemble")
# By difficulty, as DP3 groups them.
GROUPS = {
    "Easy": """button-press button-press-topdown button-press-topdown-wall button-press-wall
        coffee-button dial-turn door-close door-lock door-open door-unlock drawer-close drawer-open
        faucet-close faucet-open handle-press handle-press-side handle-pull handle-pull-side
        lever-pull peg-unplug-side plate-slide plate-slide-back plate-slide-back-side
        plate-slide-side reach reach-wall window-close window-open""",
    "Medium": """basketball bin-picking box-close coffee-pull coffee-push hammer peg-insert-side
        push-wall soccer sweep sweep-into""",
    "Hard": "assembly hand-insert pick-out-of-hole pick-place push push-back",
    "Very hard": "disassemble pick-place-wall shelf-place stick-pull stick-push",
}
GROUPS = {name: tasks.split() for name, tasks in GROUPS.items()}
CLICKS = Path(__file__).with_name("clicks")
DEMONSTRATIONS, VIDEOS = 10, 50
CLICKED = ["recipe=points", "points={clicks}"]
ROWS = {
    "clicks": CLICKED,
    "auto": ["recipe=points", "points=auto"],
    "network": [*CLICKED, "network=mlp"],
    "blended": [*CLICKED, "network=mlp", "data.synthesis.warp=false"],
    "unwarped": CLICKED,
    "patches": [*CLICKED, "finder=patches"],
    "pixels": ["recipe=pixels"],
    "videos": ["recipe=pixels", "videos={videos}"],
}


def timed(work, *words):
    """CPU-minutes."""
    start = time.process_time()
    work(configure(*words))
    return (time.process_time() - start) / 60


def leave_unwarped(folder):
    """The policy still picks the nearest demonstration, and then follows it as it was recorded."""
    export = read_export(folder, ())
    export.network.shares.zero_()
    write_export(folder, export)


def film(task, folder):
    """The expert's next episodes, as H.264 clips and nothing else."""
    source = MetaWorldSource(task, VIDEOS, first=DEMONSTRATIONS)
    folder.mkdir(parents=True, exist_ok=True)
    for ref in source.episodes():
        if not (file := folder / f"{ref.id}.mp4").exists():
            episode = source.load(ref.id)
            write_video(file, episode.cameras["image"].frames(), episode.fps)


def run_task(task, options):
    """A result for each seed. Making the demonstrations and the rollouts is not timed."""
    folder, file = options.out / task, options.out / task / "results.json"
    saved = json.loads(file.read_text()) if file.exists() else {}
    places = {"clicks": options.clicks / f"{task}.json", "videos": folder / "videos"}
    row = [word.format(**places) for word in ROWS[options.row]] + options.overrides
    base = ["task=metaworld", f"task.env.name={task}", "logger=csv", "preprocess.previews=0"]
    readers = [word for word in row if word.startswith("reader.")]
    words, results = [*base, f"store={folder}/store", *row], []
    if options.row == "videos":
        film(task, places["videos"])
    try:
        prepare(configure(*words[: len(base) + 1], *readers, "tracker=none"))
        minutes = timed(prepare, *words)
    except InputError as error:  # no policy, so every start fails
        print(f"{task}: {error}")
        return [{"minutes": 0, "successes": [False] * options.episodes}] * options.seeds
    saved.setdefault("preparation", minutes)
    starts = [f"eval.episodes={options.episodes}", f"eval.first_seed={options.first_seed}"]
    starts += [f"task.env.nudge={options.nudge}", "eval.videos=0"]
    if options.env:
        env = f"benchmarks.disturbed.{options.env}"
        starts += [f"task.env._target_={env}", f"eval.allow_targets=[{env}]"]
    for seed in range(options.seeds):
        run = [*words, f"seed={seed}", f"run_dir={folder}/seed_{seed}"]
        if (own := f"seed {seed}") not in saved:
            saved[own] = timed(train, *run, "eval.episodes=0")
            if options.row == "unwarped":
                leave_unwarped(folder / f"seed_{seed}" / "policy")
        if (scored := " ".join([own, *starts])) not in saved:
            saved[scored] = evaluate(configure(*run, *starts)).metrics["successes"]
        file.write_text(json.dumps(saved))
        results.append({"minutes": saved["preparation"] + saved[own], "successes": saved[scored]})
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--out", type=Path, required=True, help="a folder for this row alone")
    parser.add_argument("--tasks", nargs="+", default=TASKS, help="or all")
    parser.add_argument("--clicks", type=Path, default=CLICKS, help="a folder of TASK.json")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=100_000, help="tune with 50000")
    parser.add_argument("--nudge", type=float, default=0.0, help="metres, at step 15 of a rollout")
    parser.add_argument("--env", choices=("BumpedCamera", "DimLight"), help="for the rollouts")
    parser.add_argument("--jobs", type=int, default=2, help="tasks side by side")
    options = parser.parse_intermixed_args()
    if options.tasks == ["all"]:
        options.tasks = [task for group in GROUPS.values() for task in group]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(partial(run_task, options=options), options.tasks))

    successes = np.array([[run["successes"] for run in runs] for runs in results])
    print("| Task | Success | 95% interval | By seed | CPU-minutes |\n|---|--:|---|---|--:|")
    minutes = [np.mean([run["minutes"] for run in runs]) for runs in results]
    rows = [*zip(options.tasks, successes[:, None], minutes, strict=True)]
    for name, group in GROUPS.items():
        if {*group} <= {*options.tasks}:
            own = [options.tasks.index(task) for task in group]
            rows.append((name, successes[own], np.mean(np.take(minutes, own))))
    for name, won, cost in [*rows, ("Mean", successes, np.mean(minutes))]:
        starts = won[:, 0].size  # seeds share their starts, so each start counts once
        low, high = wilson_interval(round(won.mean() * starts), starts)
        seeds = ", ".join(f"{100 * rate:.0f}" for rate in won.mean(axis=(0, 2)))
        print(f"| {name} | {won.mean():.1%} | {low:.0%} to {high:.0%} | {seeds} | {cost:.1f} |")


if __name__ == "__main__":
    main()
