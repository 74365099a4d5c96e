"""What recording costs: python -m benchmarks.recording [--minutes 20]

A policy that reads only a state runs at 30 Hz, beside two cameras of 640x480. Steps are timed for
a minute without `record=` and a minute with it, so run nothing beside those. `--minutes` then
watches the memory of one long episode. It writes about 8 MB a second to the temporary folder.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.speed.pages import publish, table
from trackpolicy.pipeline import configure, train
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import ControlLoop

FPS = 30


def state_at(step):
    return np.sin(step / FPS + np.arange(7), dtype=np.float32)


def trained(folder):
    (source := folder / "takes").mkdir()
    states = np.array([*map(state_at, range(301))])
    np.savez(source / "0.npz", state=states[:-1], action=states[1:], fps=FPS)
    words = [f"source={source}", f"store={folder}/store", f"run_dir={folder}/run", "logger=csv"]
    words += ["policy=regression", "encoder=none", "trainer.max_steps=20", "eval.episodes=0"]
    return train(configure(*words)).policy_path


def steps(policy, minutes, record=None):
    """For each, its milliseconds and the process's megabytes."""
    rng, process = np.random.default_rng(0), psutil.Process()
    wall = cv2.resize(rng.integers(256, size=(60, 160, 3), dtype=np.uint8), (1280, 480))
    wall = cv2.add(wall, rng.integers(6, size=wall.shape, dtype=np.uint8))  # a sensor's noise
    loop, rows = ControlLoop(load_policy(policy), record=record), np.zeros((minutes * 60 * FPS, 2))
    for step, row in enumerate(rows):
        front, wrist = (wall[:, left % 640 :][:, :640].copy() for left in (step, -step))
        start = time.perf_counter()
        loop.step({"state": state_at(step), "front": front, "wrist": wrist})
        row[:] = 1000 * (time.perf_counter() - start), process.memory_info().rss / 1e6
        time.sleep(max(0, start + 1 / FPS - time.perf_counter()))
    loop.finish()
    return rows.T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, help="watch the memory instead of the time")
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as name:
        policy, record = trained(Path(name)), Path(name, "rollouts")
        if minutes:
            first, *_, last = steps(policy, minutes, record)[1].reshape(minutes, -1).max(axis=1)
            text = f"{first:.0f} MB in the first minute and {last:.0f} MB in the last of {minutes}"
            figures = {"recording-memory": text}
        else:
            rows = [
                [label, *(f"{ms:.2f}" for ms in np.percentile(steps(policy, 1, to)[0], [50, 99]))]
                for label, to in (("Not recording", None), ("Recording", record))
            ]
            figures = {"recording": table(["A step, ms", "Median", "99th percentile"], rows)}
    print(*figures.values())
    publish(figures)


if __name__ == "__main__":
    main()
