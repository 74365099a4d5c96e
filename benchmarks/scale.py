"""A store of 100,000 synthetic episodes: planning, resuming, opening, and a loader's memory.

python benchmarks/scale.py

The store is built once, in --cache. Each figure comes from a fresh process.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from trackpolicy.datasets.batches import Batches
from trackpolicy.datasets.future_tracks import FutureTracks
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.frames import FrameEncoder
from trackpolicy.datasets.tracks import Segment
from trackpolicy.datasets.training_data import DataSettings, Ingredient, TrainingData
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.prepare import Preparation

EPISODES, STEPS, POINTS = 100_000, 6, 4


class Synthetic(Source):
    format = "synthetic"

    def episodes(self) -> list[EpisodeRef]:
        return [EpisodeRef(f"train/episode_{n:06d}", f"{n:016x}") for n in range(EPISODES)]

    def load(self, episode_id: str) -> SourceEpisode:
        rng = np.random.default_rng(int(episode_id[-6:]))
        frames = rng.integers(0, 256, (STEPS, 8, 8, 3), np.uint8)
        arrays = {key: rng.random((STEPS, 7), np.float32) for key in ("state", "action")}
        instruction = f"put object {episode_id[-4:]} in the bowl"
        return SourceEpisode(STEPS, {"image": Camera(lambda: frames)}, arrays, {}, instruction, 15)


class StillPoints:
    """Takes an EpisodeTracker's place, since only the bookkeeping around it is timed."""

    def settings(self) -> dict[str, int]:
        return {"points": POINTS}

    def __call__(self, episode: object) -> tuple[dict[str, list[Segment]], dict[str, float]]:
        xy, visible = np.ones((STEPS, POINTS, 2), np.float32), np.ones((STEPS, POINTS), bool)
        segment = Segment(xy, visible, 0, np.ones((POINTS, 3)), np.full(POINTS, "still"))
        return {"image": [segment]}, {"image/visible_share": 1.0}


def preparation(store: Path) -> Preparation:
    ingester = Ingester(Synthetic(), FrameEncoder(), "synthetic")
    return Preparation(store, ingester, StillPoints(), "still")


def plan(_: Path) -> None:
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        jobs = preparation(Path(empty)).plan()
        print(f"Planning {sum(map(len, jobs)):,} episodes: {time.perf_counter() - start:.1f} s")


def resume(store: Path) -> None:
    start = time.perf_counter()
    assert preparation(store).run() == 0
    print(f"Resuming the finished store: {time.perf_counter() - start:.1f} s")
    print(f"Inodes: {sum(1 for _ in store.rglob('*')):,}")


def load(store: Path) -> None:
    """One epoch in this process, with PyTorch loaded as it is in a worker."""
    from torch.utils.data import DataLoader

    start = time.perf_counter()
    item = Ingredient(EpisodeStore(store), tracks=FutureTracks("still", POINTS, 4))
    data = TrainingData([item], DataSettings())
    count = len(data.train[0]) // 256
    loader = iter(
        DataLoader(Batches(data.spec, data.train, [1], 256, 0), None, sampler=range(count))
    )
    next(loader)
    print(f"Opening for training, statistics and first batch: {time.perf_counter() - start:.1f} s")
    memory = [
        f"{psutil.Process().memory_info().rss / 1e6:.0f}"
        for number, _ in enumerate(loader, 2)
        if number % (count // 5) == 0
    ]
    print(f"MB after each fifth of an epoch, under ulimit -n 256: {', '.join(memory)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(".cache/benchmarks"))
    store = parser.parse_args().cache.resolve() / "scale"
    preparation(store).run()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # so that the statistics are computed
        for stage in (plan, resume, load):
            process = multiprocessing.get_context("spawn").Process(target=stage, args=(store,))
            process.start()
            process.join()
            assert process.exitcode == 0


if __name__ == "__main__":
    main()
