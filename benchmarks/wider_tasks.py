"""Rows of docs/results.md: python -m benchmarks.wider_tasks [ROW ...] --out DIR [--recipe pixels]

Each trains on one core from ten demonstrations. The same command again carries on.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.pages import table

ROWS = {
    "language": ["experiment=demo_language", "policy.language=auto", "data.split.val_ratio=0"],
    "cube": ["task=ogbench"],
    "cubes": ["task=ogbench", "task.env.cubes=2"],
    "so100": ["task=so100"],
}


def trackpolicy(*words):
    """The command's CPU-minutes, and its peak memory in GB."""
    threads = {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
    command = [sys.executable, "-m", "trackpolicy.cli", *words]
    _, status, usage = os.wait4(subprocess.Popen(command, env=os.environ | threads).pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed.")
    return (usage.ru_utime + usage.ru_stime) / 60, usage.ru_maxrss / 1e6


def measure(row, folder, options):
    """Making the demonstrations and the rollouts is not counted."""
    words = [*ROWS[row], "reader.episodes=10", f"store={folder}/store", "logger=csv"]
    trackpolicy("preprocess", *words, "tracker=none")
    words += [f"recipe={options.recipe}", f"run_dir={folder}/run", "preprocess.previews=0"]
    minutes, memory = trackpolicy("train", *words, "eval.episodes=0")
    starts = [f"eval.episodes={options.episodes}", f"eval.first_seed={options.first_seed}"]
    trackpolicy("eval", f"run_dir={folder}/run", *starts, "eval.videos=0")
    scores = json.loads((folder / "run/eval.json").read_text())
    rate, (low, high) = scores["success_rate"], scores["success_rate_ci95"]
    return [row, f"{rate:.0%}", f"{low:.0%} to {high:.0%}", f"{minutes:.1f}", f"{memory:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[*ROWS], help=", ".join(ROWS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="points")
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=100_000, help="tune with 50000")
    options, rows = parser.parse_args(), []
    for row in options.rows:
        folder = options.out / f"{row}-{options.recipe}"
        if not (file := folder / "row.json").exists():
            file.write_text(json.dumps(measure(row, folder, options)))
        rows.append(json.loads(file.read_text()))
    print(table(["Row", "Success", "95% interval", "CPU-minutes", "GB"], rows))


if __name__ == "__main__":
    main()
