"""How well real videos are labelled: python -m benchmarks.franka_labels --data DIR --out DIR

Three of the ten Franka episodes have their state and actions withheld.
"""

import argparse
import os
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before PyTorch reads it

import numpy as np

from benchmarks.speed.pages import publish, table
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline import configure, train
from trackpolicy.pipeline.labelling import LABELS, load_labels

STATE, WITHHELD = "observation.state", 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options, rows = parser.parse_args(), []
    words = [f"source={options.data}/lerobot/v2-franka-blocks", f"store={options.out}/store"]
    words += ["recipe=pixels", "logger=csv", "trainer.max_steps=1", "eval.episodes=0"]
    words += ["data.split.val_ratio=0", f"data.split.action_episodes={10 - WITHHELD}"]
    for name, sides in (("Two cameras", ("left", "right")), ("The left one", ("left",))):
        inputs = ",".join([STATE, *(f"observation.images.{side}" for side in sides)])
        run = train(configure(*words, f"inputs=[{inputs}]", f"run_dir={options.out}/{len(sides)}"))
        labels = load_labels(run.run_dir / LABELS)
        states = {each.id: each.array(STATE) for each in EpisodeStore(options.out / "store")}
        true = np.vstack([states.pop(each)[:, :3] for each in labels])
        found = np.vstack([each.arrays[STATE][:, :3] for each in labels.values()])
        rows.append([name, f"{len(labels)} of {WITHHELD}", *errors(found, true)])
    rows.append(
        ["The hand's mean place", "", *errors(np.vstack([*states.values()])[:, :3].mean(0), true)]
    )
    print(text := table(["Error of the hand's path, cm", "Labelled", "Median", "90%"], rows))
    publish({"franka-labels": text})


def errors(found, true):
    return [
        f"{cm:.1f}" for cm in np.quantile(100 * np.linalg.norm(found - true, axis=1), [0.5, 0.9])
    ]


if __name__ == "__main__":
    main()
