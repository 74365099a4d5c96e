"""Windows a second on one core, against LeRobot, zarr-python, h5py and bare decoding.

python benchmarks/loader.py --data DIR --lerobot PATH_TO_ITS_PYTHON

A batch is 64 windows, each of 2 frames a camera, a state and 16 actions. Every loader gives
uint8 tensors through PyTorch's DataLoader, from a warm cache. Data are built once, in --cache.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import cv2
import h5py
import numpy as np
import simplejpeg
import torch
import zarr
from torch.utils.data import DataLoader, RandomSampler

from trackpolicy.datasets.augment import Augmentation
from trackpolicy.datasets.batches import Batches
from trackpolicy.datasets.future_tracks import FutureTracks
from trackpolicy.datasets.splits import SplitRule
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.training_data import DataSettings, Ingredient, TrainingData
from trackpolicy.datasets.windows import WindowDataset

BATCH = 64
ROUNDS = 7
STRONG = Augmentation(0.9, rotation=5, brightness=0.3, contrast=0.4, saturation=0.5, hue=0.05)
DROID_MAPPING = (
    "mapping.cameras={exterior:exterior_image_1_left,wrist:wrist_image_left}",
    "mapping.arrays={state:cartesian_position,action:action}",
)
# By label: the source, its state, and how to ingest it.
DATA_SETS = {
    "Push-T, 96x96": ("pusht/pusht_cchi_v7_replay.zarr", "agent_pos", ("task=pusht",)),
    "DROID, 2 x 180x320": ("droid/rlds/1.0.0", "state", ("task=custom", *DROID_MAPPING)),
}


class FlatWindows:
    """Windows over arrays that hold all episodes end to end, as replay buffers do."""

    def __init__(self, root: zarr.Group | h5py.File) -> None:
        self.cameras = {name: root["cameras"][name] for name in root["cameras"]}
        self.state, self.action, self.ends = root["state"][:], root["action"][:], root["ends"][:]

    def __len__(self) -> int:
        return int(self.ends[-1])

    def __getitem__(self, now: int) -> dict[str, np.ndarray]:
        episode = np.searchsorted(self.ends, now, side="right")
        first = self.ends[episode - 1] if episode else 0
        rows = np.clip(np.arange(now - 1, now + 15), first, self.ends[episode] - 1)
        clips = {n: c[rows[0] : now + 1][rows[:2] - rows[0]] for n, c in self.cameras.items()}
        return clips | {"state": self.state[rows[:2]], "action": self.action[rows]}


def write_peers(store: EpisodeStore, state: str, folder: Path) -> None:
    """The store's episodes as zarr and HDF5, and as a file for LeRobot to convert."""
    arrays = {"ends": np.cumsum([len(episode) for episode in store])}
    for name, key in {"state": state, "action": "action"}.items():
        arrays[name] = np.concatenate([episode.array(key) for episode in store]).astype(np.float32)
    for camera in store[0].cameras:
        arrays[f"cameras/{camera}"] = np.concatenate([episode.frames(camera) for episode in store])
    group = zarr.open_group(folder / "peer.zarr", mode="w")
    with h5py.File(folder / "peer.h5", "w") as file:
        for name, values in arrays.items():
            file[name] = values
            chunks = (1, *values.shape[1:]) if values.ndim == 4 else "auto"
            group.create_array(name, data=values, chunks=chunks)
    arrays["observation.state"] = arrays.pop("state")
    for camera in store[0].cameras:
        arrays[f"observation.images.{camera}"] = arrays.pop(f"cameras/{camera}")
    np.savez(folder / "peer.npz", **arrays)


def rate(batches: Iterator[object], seconds: float) -> float:
    """Windows a second."""
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        next(batches)
        count += BATCH
    return count / (time.perf_counter() - start)


def lerobot_rounds(python: str, folder: Path, seconds: float) -> Iterator[float]:
    script = Path(__file__).parent / "peers/lerobot_loader.py"
    command = [python, script, folder / "peer.npz", folder / "lerobot", str(seconds)]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hf")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (folder / "lerobot.log").open("w") as log,
        subprocess.Popen(command, env=environment, stderr=log, **pipes) as peer,
    ):
        while True:
            print(file=peer.stdin, flush=True)
            yield float(peer.stdout.readline() or sys.exit(f"LeRobot failed: see {log.name}"))


def default_loader(dataset: WindowDataset | FlatWindows) -> DataLoader:
    return DataLoader(dataset, BATCH, sampler=RandomSampler(dataset, True, 10**8))


def training_loader(
    store: EpisodeStore, state: str, tracks: bool = False, strong: bool = False, workers: int = 0
) -> DataLoader:
    """The path that train.py takes."""
    settings = DataSettings(
        inputs=[*store[0].cameras, state],
        split=SplitRule(val_ratio=0),
        augmentation=STRONG if strong else Augmentation(),
    )
    item = Ingredient(store, tracks=FutureTracks("klt", 16, 8, 4.0) if tracks else None)
    data = TrainingData([item], settings)
    batches = Batches(data.spec, data.train, [1], BATCH, seed=0)
    return DataLoader(batches, None, sampler=range(10**8), num_workers=workers)


def bare_decoding(store: EpisodeStore) -> Iterable[object]:
    """As many JPEGs as a batch holds, from memory into one reused frame."""
    cameras = store[0].cameras
    jpegs = [
        jpeg
        for record in store.records
        for camera in cameras
        for jpeg in store.part(record.part).camera(camera).encoded(record.start, record.length)
    ]
    stream, frame = itertools.cycle(jpegs), np.empty_like(store[0].frames(cameras[0], [0]))
    while True:
        for jpeg in itertools.islice(stream, BATCH * 2 * len(cameras)):
            simplejpeg.decode_jpeg(jpeg, buffer=frame)
        yield


def megabytes(*paths: Path) -> str:
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return f"{sum(file.stat().st_size for file in files) / 1e6:,.1f} MB"


def compare(label: str, options: argparse.Namespace) -> None:
    source, state, task = DATA_SETS[label]
    folder = options.cache / source.partition("/")[0]
    places = (f"source={options.data / source}", f"store={folder / 'store'}")
    preprocess = [sys.executable, "-m", "trackpolicy.preprocess", "preprocess.previews=0"]
    subprocess.run([*preprocess, *task, *places], check=True, stdout=subprocess.DEVNULL)
    store, seconds = EpisodeStore(folder / "store"), options.seconds
    if not (folder / "peer.npz").exists():
        write_peers(store, state, folder)

    parts = [*store.path.glob("parts/*/cameras"), *store.path.glob("parts/*/arrays")]
    windows = WindowDataset(store, inputs=[*store[0].cameras, state])
    loaders = {
        "zarr-python, a zstd chunk a frame": default_loader(
            FlatWindows(zarr.open_group(folder / "peer.zarr", mode="r"))
        ),
        "h5py, raw": default_loader(FlatWindows(h5py.File(folder / "peer.h5"))),
        "trackpolicy": training_loader(store, state),
        "WindowDataset in a default DataLoader": default_loader(windows),
        "with tracks": training_loader(store, state, tracks=True),
        "with tracks and strong augmentation": training_loader(store, state, True, True),
    }
    if store.index.schemas[0].cameras[store[0].cameras[0]].codec == "jpeg":
        loaders["limit: decoding the JPEGs alone"] = bare_decoding(store)

    # Rounds take turns, so that a slow spell of the machine falls on all loaders alike.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    streams = {name: iter(loader) for name, loader in loaders.items()}
    rounds = {"LeRobot": [], **{name: [] for name in streams}}
    with closing(lerobot_rounds(options.lerobot, folder, seconds)) as lerobot:
        for _ in range(1 + ROUNDS):
            rounds["LeRobot"].append(next(lerobot))
            for name, stream in streams.items():
                rounds[name].append(rate(stream, seconds))
    os.sched_setaffinity(0, cores)
    stream = iter(training_loader(store, state, True, True, workers=len(cores)))
    name = f"tracks, augmentation and {len(cores)} workers"
    rounds[name] = [rate(stream, seconds) for _ in range(1 + ROUNDS)]

    disk = {
        "LeRobot": megabytes(folder / "lerobot"),
        "zarr-python, a zstd chunk a frame": megabytes(folder / "peer.zarr"),
        "h5py, raw": megabytes(folder / "peer.h5"),
        "trackpolicy": megabytes(*parts),
        "with tracks": "+" + megabytes(*store.path.glob("parts/*/tracks")),
    }
    speeds = {name: statistics.median(rates[1:]) for name, rates in rounds.items()}  # 0 warms up
    print(f"{label}: median windows a second, times LeRobot, disk")
    for name, speed in speeds.items():
        print(
            f"  {name:<40}{speed:>9,.0f}{speed / speeds['LeRobot']:>8.1f}x{disk.get(name, ''):>12}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    parser.add_argument("--lerobot", default=".cache/lerobot/bin/python")
    parser.add_argument("--cache", type=Path, default=Path(".cache/benchmarks"))
    parser.add_argument("--seconds", type=float, default=0.5, help="of each round")
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data DIR, or set TRACKPOLICY_TEST_DATA")
    options.cache = options.cache.resolve()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    for label in DATA_SETS:
        compare(label, options)


if __name__ == "__main__":
    main()
