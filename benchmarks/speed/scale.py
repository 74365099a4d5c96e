"""As many episodes as DROID has: listing, planning, resuming, opening, and a loader's memory."""

import logging
import os
import resource
import time
from datetime import datetime, timedelta

import numpy as np
import psutil

from benchmarks.speed import inputs
from benchmarks.speed.common import Options, in_new_process, seconds
from benchmarks.speed.pages import table
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.loading.training_data import TrainingData, WeightedStore
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.tracks import Segment
from trackpolicy.datasets.windows.future_tracks import FutureTracks
from trackpolicy.preprocess.droid import DroidSource
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.prepare import Preparation

STEPS, POINTS, BATCH, OPEN_FILES = 6, 4, 256, 256


class Synthetic(Source):
    format = "synthetic"

    def __init__(self, count: int) -> None:
        self._count = count

    def episodes(self) -> list[EpisodeRef]:
        return [EpisodeRef(f"train/episode_{n:06d}", f"{n:016x}") for n in range(self._count)]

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


def preparation(options: Options, new: bool = False) -> Preparation:
    ingester = Ingester(Synthetic(300 if options.toy else 100_000), FrameEncoder(), "synthetic")
    store = options.scratch / "new" if new else options.cache / "scale"
    return Preparation(store, ingester, StillPoints(), "still")


def build_inputs(options: Options) -> None:
    assert preparation(options).run() == 0


def listing(options: Options) -> dict[str, str]:
    copies, episodes, calibrations = (2, 20, 5) if options.toy else (683, 95_658, 36_000)
    source, cameras = options.scratch / "droid", options.scratch / "cameras"
    inputs.repeated_rlds(options.data / inputs.DROID, source, copies, episodes)
    cameras.mkdir()
    content = min((options.data / inputs.DROID_CAMERAS).iterdir()).read_bytes()
    for number in range(calibrations):
        moment = datetime(2023, 1, 1) + timedelta(minutes=10 * number)
        (cameras / f"Lab+0+{moment:%Y-%m-%d-%Hh-%Mm-%Ss}_cameras.json").write_bytes(content)
    listed = []
    elapsed = seconds(lambda: listed.extend(DroidSource(source, cameras).episodes()))
    label = f"Listing {len(listed):,} DROID episodes with {calibrations:,} calibration files"
    return {label: f"{elapsed:.1f} s"}


def plan(options: Options) -> dict[str, str]:
    start = time.perf_counter()
    episodes = sum(map(len, preparation(options, new=True).plan()))
    return {f"Planning a store of {episodes:,} episodes": f"{time.perf_counter() - start:.1f} s"}


def resume(options: Options) -> dict[str, str]:
    logging.disable(logging.WARNING)
    return {
        "Resuming the finished one": f"{seconds(lambda: build_inputs(options)):.1f} s",
        "Its inodes": f"{sum(1 for _ in (options.cache / 'scale').rglob('*')):,}",
    }


def load(options: Options) -> dict[str, str]:
    """One epoch in this process, with PyTorch loaded as it is in a worker."""
    from torch.utils.data import DataLoader

    start = time.perf_counter()
    store = EpisodeStore(options.cache / "scale")
    item = WeightedStore(store, tracks=FutureTracks(POINTS, 4, 1.0, name="still"))
    data = TrainingData([item], DataSettings(image_size=None))
    count = len(data.train[0]) // BATCH
    batches = Batches(data.spec, data.train, [1], BATCH, 0)
    loader = iter(DataLoader(batches, None, sampler=range(count)))
    next(loader)
    opening = time.perf_counter() - start
    memory = [
        f"{psutil.Process().memory_info().rss / 1e6:.0f}"
        for number, _ in enumerate(loader, 2)
        if number % (count // 5) == 0
    ]
    return {
        "Opening it for training, with statistics and the first batch": f"{opening:.1f} s",
        "The loader's process after each fifth of an epoch": f"{', '.join(memory)} MB",
    }


def measure(options: Options) -> dict[str, str]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    os.environ["XDG_CACHE_HOME"] = str(options.scratch)  # so that the statistics are computed
    stages = [in_new_process(stage, options) for stage in (listing, plan, resume, load)]
    rows = [row for stage in stages for row in stage.items()]
    return {"scale": table([f"Under `ulimit -n {OPEN_FILES}`", ""], rows)}
