"""Windows a second on one core, against LeRobot, zarr-python, h5py and bare decoding."""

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

from benchmarks.speed import inputs
from benchmarks.speed.common import Options, preprocess, strong_augmentation
from benchmarks.speed.pages import table
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.loading.splits import SplitRule
from trackpolicy.datasets.loading.training_data import TrainingData, WeightedStore
from trackpolicy.datasets.spec.augmentation import Augmentation
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.datasets.windows.future_tracks import FutureTracks

BATCH, WORKERS = 64, 2
DROID_MAPPING = (
    "mapping.cameras={exterior:exterior_image_1_left,wrist:wrist_image_left}",
    "mapping.arrays={state:cartesian_position,action:action}",
)
# By folder in the cache: the source, its state, and how to ingest it.
DATA_SETS = {
    "pusht": (inputs.PUSHT, "agent_pos", ("task=pusht",)),
    "droid": (inputs.DROID, "state", ("task=custom", *DROID_MAPPING)),
}
LEROBOT, ZARR, H5PY = "LeRobot", "zarr-python, a zstd chunk a frame", "h5py, raw"
VIDEO = "With `ingest.codec=video`"
OURS, WITH_TRACKS, LIMIT = "**trackpolicy**", "With tracks", "Limit: decoding the JPEGs alone"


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
    np.savez(folder / "draft.npz", **arrays)
    (folder / "draft.npz").rename(folder / "peer.npz")  # last, so that it marks all as written


def rate(batches: Iterator[object], seconds: float) -> float:
    """Windows a second."""
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        next(batches)
        count += BATCH
    return count / (time.perf_counter() - start)


def lerobot_rounds(folder: Path, seconds: float) -> Iterator[float]:
    script = Path(__file__).with_name("lerobot_side.py")
    # -P, or this folder's modules would shadow any of the same name.
    command = [
        inputs.LEROBOT / "bin/python",
        "-P",
        script,
        folder / "peer.npz",
        folder / "lerobot",
        str(seconds),
    ]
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
        image_size=None,
        inputs=[*store[0].cameras, state],
        split=SplitRule(val_ratio=0),
        augmentation=strong_augmentation() if strong else Augmentation(),
    )
    item = WeightedStore(store, tracks=FutureTracks(16, 8, 4.0, name="klt") if tracks else None)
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
    return f"{sum(file.stat().st_size for file in files) / 1e6:,.1f}"


def build_inputs(options: Options) -> None:
    """Each loader's own copy of each data set."""
    for name, (source, state, task) in DATA_SETS.items():
        folder = options.cache / name
        if name == "droid":
            places = (f"source={options.data / source}", f"store={folder / 'video'}")
            small = ("ingest.codec=video", "tracks.compact=true")
            preprocess([*task, *places, *small, *["mapping.episodes.first=1"] * options.toy])
        if (folder / "lerobot").exists():
            continue
        print(f"Writing every loader's copy of {source} into {folder}", flush=True)
        places = (f"source={options.data / source}", f"store={folder / 'store'}")
        preprocess([*task, *places, *["mapping.episodes.first=1"] * options.toy])
        if not (folder / "peer.npz").exists():
            write_peers(EpisodeStore(folder / "store"), state, folder)
        with closing(lerobot_rounds(folder, 0.01)) as lerobot:
            next(lerobot)


def speeds(folder: Path, state: str, rounds: int, seconds: float) -> dict[str, float]:
    """Each loader's median windows a second, after a round that warms it up."""
    store = EpisodeStore(folder / "store")
    loaders = {
        ZARR: default_loader(FlatWindows(zarr.open_group(folder / "peer.zarr", mode="r"))),
        H5PY: default_loader(FlatWindows(h5py.File(folder / "peer.h5"))),
        OURS: training_loader(store, state),
        "`WindowDataset` in a default DataLoader": default_loader(
            WindowDataset(store, inputs=[*store[0].cameras, state])
        ),
        WITH_TRACKS: training_loader(store, state, tracks=True),
        "With tracks and `augment=strong`": training_loader(store, state, True, True),
    }
    if store.index.schemas[0].cameras[store[0].cameras[0]].codec == "jpeg":
        loaders[LIMIT] = bare_decoding(store)
        loaders[VIDEO] = training_loader(EpisodeStore(folder / "video"), state)

    # Rounds take turns, so that a slow spell of the machine falls on all loaders alike.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    streams = {name: iter(loader) for name, loader in loaders.items()}
    rates = {name: [] for name in (LEROBOT, *streams)}
    with closing(lerobot_rounds(folder, seconds)) as lerobot:
        for _ in range(1 + rounds):
            rates[LEROBOT].append(next(lerobot))
            for name, stream in streams.items():
                rates[name].append(rate(stream, seconds))
    os.sched_setaffinity(0, cores)
    stream = iter(training_loader(store, state, True, True, WORKERS))
    name = f"The same, with {WORKERS} workers on {len(cores)} cores"
    rates[name] = [rate(stream, seconds) for _ in range(1 + rounds)]
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def disk(folder: Path) -> dict[str, str]:
    parts = folder / "store/parts"
    return {
        LEROBOT: megabytes(folder / "lerobot"),
        ZARR: megabytes(folder / "peer.zarr"),
        H5PY: megabytes(folder / "peer.h5"),
        OURS: megabytes(*parts.glob("*/cameras"), *parts.glob("*/arrays")),
        VIDEO: megabytes(
            *folder.glob("video/parts/*/cameras"), *folder.glob("video/parts/*/arrays")
        ),
        WITH_TRACKS: "+" + megabytes(*parts.glob("*/tracks")),
    }


def measure(options: Options) -> dict[str, str]:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    rounds, seconds = (1, 0.01) if options.toy else (7, 0.5)
    results = [
        (speeds(options.cache / name, state, rounds, seconds), disk(options.cache / name))
        for name, (_, state, _) in DATA_SETS.items()
    ]
    (pusht, _), (droid, _) = results
    rows = []
    for name in (*pusht, VIDEO, LIMIT):
        rows.append([name])
        for speed, size in results:
            if name in speed:
                ratio = speed[name] / speed[LEROBOT]
                rows[-1] += [f"{speed[name]:,.0f}", f"{ratio:.1f}", size.get(name, "")]
            else:
                rows[-1] += ["", "", ""]
    beside = ["Times LeRobot", "Disk, MB"]
    header = ["Loader", "Push-T, 96x96", *beside, "DROID, two of 180x320", *beside]
    note = f"On JPEG the loader reaches {droid[OURS] / droid[LIMIT]:.0%} of that limit."
    headline = (
        f"{pusht[OURS] / pusht[LEROBOT]:.0f} times LeRobot's rate on Push-T, "
        f"and {droid[OURS] / droid[LEROBOT]:.1f} times on two DROID cameras"
    )
    return {"loader": table(header, rows, note), "loader-headline": headline}
