"""Success on the demo for each head, for guided tracks, and with and without language.

    python benchmarks/policies.py [RUN ...] [--out DIR] [--set KEY=VALUE ...]

Each run takes about a minute of one core. With the same --out, finished runs are only evaluated
again, and their CPU time says nothing.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from trackpolicy.cli import main as trackpolicy
from trackpolicy.policy import load_policy

RUNS = {
    "flow": "task=demo policy=flow policy.tracks=auxiliary",
    "diffusion": "task=demo policy=diffusion policy.tracks=auxiliary",
    "bc": "task=demo policy=bc policy.tracks=auxiliary",
    "predictor": "task=demo policy=track_predictor",
    "guided": "task=demo encoder=none policy.tracks=guided policy.predictor={out}/predictor/policy",
    "language": "experiment=demo_language",
    "no_language": "experiment=demo_language policy.language=null",
}


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()):
        if code := trackpolicy(list(words)):
            sys.exit(code)


def chunk_milliseconds(folder):
    """The median CPU time from raw observations to a chunk of actions."""
    policy = load_policy(folder)
    policy.limits.observations = "ignore"  # the frames are blank
    steps = (1, policy.n_obs_steps)
    history = {key: np.ones((*steps, *shape), np.uint8) for key, shape in policy.inputs.items()}
    history["instruction"] = ["Carry the red block to the green pad."]
    times = []
    for _ in range(50):
        start = time.process_time()
        policy.predict(history)
        times.append(time.process_time() - start)
    return 1000 * np.median(times)


def train(words, run_dir):
    """Returns the CPU seconds that it took, and the evaluation if there is one."""
    start = time.process_time()
    command("train", "logger=csv", "trainer.accelerator=cpu", *words, f"run_dir={run_dir}")
    file = run_dir / "eval.json"
    return time.process_time() - start, json.loads(file.read_text()) if file.exists() else None


def demo_row(name, out, overrides):
    words = [word.format(out=out) for word in RUNS[name].split()]
    words += [f"store={out / ('two_goals' if 'language' in name else 'demo')}"]
    words += ["policy.limits.enabled=false", "data.split.rule=diffusion_policy"]
    words += ["trainer.max_steps=1500", "eval.episodes=100", "eval.videos=0", *overrides]
    command("preprocess", *words)
    seconds, result = train(words, out / name)
    if result is None:
        return f"{seconds:4.0f} CPU-s"
    latency = chunk_milliseconds(out / name / "policy")
    low, high = result["success_rate_ci95"]
    return (
        f"{seconds:4.0f} CPU-s, {latency:.1f} ms a chunk, success "
        f"{result['success_rate']:.0%} (95%: {low:.0%} to {high:.0%}) of {result['episodes']}"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="*", help=f"of {', '.join(RUNS)}; by default all")
    parser.add_argument("--out", type=Path, help="keep the stores and runs here")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for every run")
    options = parser.parse_args()
    if unknown := set(options.runs) - RUNS.keys():
        parser.error(f"there is no run {min(unknown)!r}")
    wanted = {*(options.runs or RUNS), *["predictor"] * ("guided" in options.runs)}

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        out = (options.out or Path(scratch)).resolve()
        for name in filter(wanted.__contains__, RUNS):
            print(f"{name:12}{demo_row(name, out, options.set)}", flush=True)


if __name__ == "__main__":
    main()
