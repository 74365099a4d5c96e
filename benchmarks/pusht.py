"""Train and score the Push-T experiments, and rewrite the tables and the plot of docs/results.md.

    python -m benchmarks.pusht [RUN ...] --source PATH --out DIR

Each run takes one core. Finished ones are kept in DIR, so several of these commands may share the
work. A table is rewritten once all its runs are there.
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

from benchmarks.speed.pages import ROOT, publish, table
from trackpolicy.evaluation.metrics import mean_interval

SCORES = ("clicks", "keypoints", "image", "keypoints_90", "image_90")
USES, SEEDS = ("none", "auxiliary", "guided"), (0, 1, 2)
TRACKS = tuple(f"{use}-{seed}" for use in USES for seed in SEEDS)
PLOT = ROOT / "docs/images/do_tracks_help.svg"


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


def tracks_table(runs: dict[str, list[dict]]) -> str:
    """Intervals are over the training seeds. All runs share their starts."""
    scores = {use: [run["score"] for run in runs[use]] for use in USES}
    rows = []
    for use in USES:
        gains = [own - plain for own, plain in zip(scores[use], scores["none"], strict=True)]
        rows.append(
            [
                f"`pusht_tracks_{use}`",
                ", ".join(f"{score:.3f}" for score in scores[use]),
                with_interval(fmean(scores[use]), mean_interval(scores[use]), ".3f"),
                "" if use == "none" else with_interval(fmean(gains), mean_interval(gains), "+.3f"),
                f"{fmean(run['success_rate'] for run in runs[use]):.1%}",
                f"{fmean(run['minutes'] for run in runs[use]):.1f}",
                f"{runs[use][0]['parameters']:,}",
            ]
        )
    header = ["`experiment=`", "Score by seed", "Mean", "Over none", "Success", "CPU-minutes"]
    return table([*header, "Parameters"], rows)


def plot(runs: dict[str, list[dict]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.add_subplot()
    for place, use in enumerate(USES):
        mean = fmean(run["score"] for run in runs[use])
        axes.bar(place, mean, 0.6, color="0.8" if use == "none" else "#f5c189")
        axes.text(place, 0.03, f"{mean:.2f}", ha="center")
        for seed, run in zip(SEEDS, runs[use], strict=True):
            margin = run["score"] - run["score_ci95"][0]
            axes.errorbar(
                place + 0.15 * (seed - 1), run["score"], margin, fmt="o", color="0.2", ms=4
            )
    axes.set_xticks(range(len(USES)), USES)
    axes.set(ylim=(0, 1), ylabel="Score", xlabel="Use of tracks")
    axes.set_title("Push-T with actions for 20 episodes", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(PLOT, metadata={"Date": None, "Creator": None})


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
    experiment = "experiment=pusht_tracks" if {*names} & {*TRACKS} else "experiment=pusht_image"
    trackpolicy("preprocess", experiment, source, f"store={out / 'store'}")
    for name in names:
        if not (file := out / f"{name}.json").exists():
            file.write_text(json.dumps(measure(name, out)))

    results = {file.stem: json.loads(file.read_text()) for file in out.glob("*.json")}
    if results.keys() >= set(SCORES):
        publish({"pusht-scores": scores_table(results)})
    if results.keys() >= set(TRACKS):
        runs = {use: [results[f"{use}-{seed}"] for seed in SEEDS] for use in USES}
        publish({"pusht-tracks": tracks_table(runs)})
        plot(runs)


if __name__ == "__main__":
    main()
