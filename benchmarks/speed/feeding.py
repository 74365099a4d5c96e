"""Whether a device would be kept fed: a tracker by preparation, and a policy by its loader."""

import csv
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.speed.common import Options
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.datasets.video import write_video
from trackpolicy.pipeline import configure, prepare, train
from trackpolicy.preprocess.trackers.base import Tracker

SIZE = (180, 320)  # DROID's
SECONDS_A_FRAME = 0.01
NAPS: list[tuple[float, float]] = []


class Sleeper(Tracker):
    """Stands in for a GPU, which leaves the cores free."""

    def track(self, frames, queries):
        start = time.perf_counter()
        time.sleep(SECONDS_A_FRAME * len(frames))
        NAPS.append((start, time.perf_counter()))
        xy = np.tile(queries[:, 1:], (len(frames), 1, 1)).astype(np.float32)
        return Tracks(xy, np.ones(xy.shape[:2], bool))

    def settings(self):
        return {}


def clip(seed: int, length: int) -> np.ndarray:
    """A smooth pattern that pans."""
    coarse = np.random.default_rng(seed).integers(256, size=(23, 80, 3), dtype=np.uint8)
    wall = cv2.resize(coarse, (SIZE[1] + length, SIZE[0]), interpolation=cv2.INTER_CUBIC)
    return np.stack([wall[:, step : step + SIZE[1]] for step in range(length)])


def tracker_busy(options: Options) -> dict[str, str]:
    """From the first clip's start to the last one's end."""
    (videos := options.scratch / "videos").mkdir()
    for number in range(2 if options.toy else 12):
        write_video(videos / f"{number}.mp4", clip(number, 10 if options.toy else 300), 15)
    cfg = configure(f"source={videos}", f"store={options.scratch}/store", "preprocess.previews=0")
    cfg.tracker = {"_target_": f"{__name__}.Sleeper"}
    prepare(cfg)
    return {"busy": f"{np.diff(NAPS).sum() / np.ptp(NAPS):.0%}"}


def data_wait(folder: Path, steps: int, *words: str) -> float:
    """The share of the second half of a ResNet-18 policy's training that waits for batches."""
    (source := folder / "two_cameras").mkdir()
    for number in range(8):
        state, action = np.random.default_rng(number).random((2, 100, 7))
        cameras = {"front": clip(number, 100), "wrist": clip(100 + number, 100)}
        np.savez(source / f"{number}.npz", state=state, action=action, **cameras)
    words += (
        f"source={source}",
        f"store={folder}/arm_store",
        f"run_dir={folder}/run",
        "logger=csv",
    )
    words += (
        "recipe=arm",
        "data.auto_size=240",
        "policy.encoder.pretrained=false",
        "eval.episodes=0",
    )
    words += (f"trainer.max_steps={steps}", f"trainer.log_every_n_steps={steps // 2}")
    train(configure(*words, "mapping.fps=15"))
    with next((folder / "run").rglob("metrics.csv")).open() as file:
        shares = [row["train/data_wait_share"] for row in csv.DictReader(file)]
    return float([*filter(None, shares)][-1])
