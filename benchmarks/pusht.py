"""Train and score the Push-T experiments, and rewrite the tables of docs/results.md.

    python -m benchmarks.pusht [RUN ...] --source PATH --out DIR

Each run takes one core. Finished ones are kept in DIR, so several of these commands may share the
work. The first table is rewritten once all its runs are there, and the second row by row.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from safetensors.numpy import load_file

from benchmarks.speed.pages import publish, table

SCORES = ("clicks", "keypoints", "image", "keypoints_90", "image_90")
USES, SEEDS = ("none", "labels", "auxiliary", "guided"), (0, 1, 2)
TRACKS = tuple(f"{use}-{seed}" for use in USES for seed in SEEDS)


def trackpolicy(*words: str) -> float:
    """Run a command on one thread. Returns the CPU minutes of all its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "trackpolicy.cli", *words]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / 60


def measure(name: str, out: Path) -> dict:
    folder = out / name
    shutil.rmtree(folder, ignore_errors=True)  # a resumed run would count only part of its time
    shared = [f"store={out / 'store'}", "logger=csv", "trainer.accelerator=cpu", "eval.episodes=0"]
    minutes, words = 0.0, [f"experiment=pusht_{name}"]
    if name in TRACKS:
        use, _, seed = name.partition("-")
        words = [f"experiment=pusht_tracks_{use}"]
        shared += [f"seed={seed}"]
        if use == "guided":
            first = ["experiment=pusht_tracks_predictor", f"run_dir={folder / 'predictor'}"]
            minutes += trackpolicy("train", *first, *shared)
            words += [f"policy.predictor='{folder / 'predictor/policy'}'"]
    minutes += trackpolicy("train", *words, *shared, f"run_dir={folder}")
    starts = f"eval.episodes={200 if name in TRACKS else 500}"
    trackpolicy("eval", f"run_dir={folder}", starts, "trainer.accelerator=cpu", "eval.videos=0")
    weights = [
        w for file in folder.glob("policy/**/*.safetensors") for w in load_file(file).values()
    ]
    measured = {"minutes": minutes, "parameters": sum(weight.size for weight in weights)}
    return json.loads((folder / "eval.json").read_text()) | measured


def with_interval(value: float, interval: list[float], form: str) -> str:
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"


def scores_table(results: dict[str, dict]) -> str:
    rows = [
        [
            f"`pusht_{name}`" + ", with keypoints as training labels" * ("image" in name),
            with_interval(run["score"], run["score_ci95"], ".3f"),
            with_interval(run["success_rate"], run["success_rate_ci95"], ".1%"),
            f"{run['minutes']:.1f}",
            f"{run['parameters']:,}",
        ]
        for name in SCORES
        for run in [results[name]]
    ]
    return table(["`experiment=`", "Score", "Success", "CPU-minutes", "Parameters"], rows)


def tracks_row(runs: list[dict]) -> str:
    """The cells of one use of tracks, from its seeds. All runs share their starts."""
    cells = [
        ", ".join(f"{run['score']:.3f}" for run in runs),
        f"{fmean(run['score'] for run in runs):.3f}",
        f"{fmean(run['success_rate'] for run in runs):.1%}",
        f"{fmean(run['minutes'] for run in runs):.1f}",
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="*", help=f"of {', '.join(SCORES + TRACKS)}; by default all")
    parser.add_argument("--source", help="the replay buffer; by default it is downloaded")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    if unknown := set(options.runs) - {*SCORES, *TRACKS}:
        parser.error(f"there is no run {min(unknown)!r}")
    out = options.out.resolve()

    source = f"source={options.source or 'null'}"
    names = options.runs or SCORES + TRACKS
    is_tracked = any(name.startswith(("auxiliary", "guided")) for name in names)
    words = ["experiment=pusht_tracks"] if is_tracked else ["task=pusht", "tracker=none"]
    trackpolicy("preprocess", *words, source, f"store={out / 'store'}")
    for name in names:
        if not (file := out / f"{name}.json").exists():
            file.write_text(json.dumps(measure(name, out)))

    results = {file.stem: json.loads(file.read_text()) for file in out.glob("*.json")}
    if results.keys() >= set(SCORES):
        publish({"pusht-scores": scores_table(results)})
    for use in USES:
        if runs := [results[name] for name in TRACKS if name in results and name.startswith(use)]:
            publish({f"pusht-{use}": tracks_row(runs)})


if __name__ == "__main__":
    main()
