"""Where a policy grasps on real footage: python -m benchmarks.franka_reach --data DIR --out DIR

Each of the five blue-block episodes is left out in turn. The points are clicked in, and learned
from, the five other episodes. See docs/results.md.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np

from benchmarks.finder import CAMERAS, block_truth, still_truth
from benchmarks.speed.pages import publish, table
from trackpolicy.common.process import log_to_terminal
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.evaluation.open_loop import evaluate_open_loop
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.pipeline import configure, prepare, train
from trackpolicy.policy import load_policy
from trackpolicy.tools.recordings import Recordings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_intermixed_args()
    log_to_terminal(logging.INFO)
    source, out = options.data / "lerobot/v2-franka-blocks", options.out
    data, frames = Recordings(source), []
    blue, others = data.ids[:5], data.ids[5:]
    for camera in CAMERAS:
        first = data.load(others[0]).frames(camera, [0])
        truth = block_truth(first) | still_truth(first)
        points = {name: truth[name][0][0].tolist() for name in ("blue", "plate")}
        frames.append({"episode": others[0], "step": 0, "camera": camera, "points": points})
    out.mkdir(parents=True, exist_ok=True)
    (out / "points.json").write_text(json.dumps({"frames": frames}))
    words = ["recipe=points", f"source={source}", f"store={out}/store", f"points={out}/points.json"]
    words += ["data.split.val_ratio=0", "logger=csv", "eval.episodes=0", *options.overrides]

    def without(ids):
        (file := out / f"without_{len(ids)}_{ids[0]}.json").write_text(
            json.dumps(dict.fromkeys(ids))
        )
        return configure(*words, f"exclude={file}", f"run_dir={out}/{ids[0]}")

    prepare(without(blue))
    prepare(configure(*words))
    episodes, rows = {e.id: ResampledEpisode(e, {}, 1) for e in EpisodeStore(out / "store")}, []
    for left in blue:
        run = train(without([left, *others]))
        shown = [episodes[each] for each in blue if each != left]
        figures = evaluate_open_loop(load_policy(run.policy_path), [episodes[left]], shown, 0, out)
        rows += figures["reach"]
    cells = [
        [name, *(f"{100 * way([row[key] for row in rows]):.1f}" for way in (np.median, max))]
        for name, key in (("The policy", "distance"), ("The mean grasp", "mean_grasp_distance"))
    ]
    print(
        *rows,
        text := table(["Distance from the recorded grasp, cm", "Median", "Worst"], cells),
        sep="\n",
    )
    if not options.overrides:
        publish({"franka-reach": text})


if __name__ == "__main__":
    main()
