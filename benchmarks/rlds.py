"""Ingest of RLDS whose JPEG is passed through, against decoding it; and listing all of DROID.

python benchmarks/rlds.py --data DIR
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import simplejpeg

from trackpolicy.datasets.sources.rlds import RLDSSource
from trackpolicy.datasets.store.frames import FrameEncoder
from trackpolicy.datasets.store.index import STORED, Record
from trackpolicy.datasets.store.writer import StoreWriter
from trackpolicy.preprocess.droid import DroidSource
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.prepare import Preparation

DROID_EPISODES, DROID_SHARDS, DROID_CALIBRATIONS = 95_658, 2_048, 36_000


def seconds(work: Callable[[], object], repeats: int = 2) -> tuple[float, float]:
    """The best wall-clock and CPU time."""
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return min(walls), min(cpus)


def repeated(original: Path, folder: Path, shards: int, episodes: int | None = None) -> Path:
    """A data set of links to the first shard of `original`, declared to hold `episodes`."""
    folder.mkdir()
    shutil.copyfile(original / "features.json", folder / "features.json")
    split = json.loads((original / "dataset_info.json").read_text())["splits"][0]
    first = min(original.glob(f"*-{split['name']}.tfrecord-*"))
    episodes = episodes or shards * int(split["shardLengths"][0])
    for number in range(shards):
        (folder / f"copy-train.tfrecord-{number:05d}-of-{shards:05d}").symlink_to(first)
    lengths = [str(len(range(number, episodes, shards))) for number in range(shards)]
    info = {"name": "copy", "splits": [{"name": "train", "shardLengths": lengths}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def ingest_against_decoding(label: str, path: Path, scratch: Path, one_part: bool) -> None:
    """With `one_part`, the episodes share a part as they do in a large source."""
    source = RLDSSource(path)
    refs = source.episodes()
    episodes = (source.load(ref.id) for ref in refs)
    jpegs = [jpeg for one in episodes for camera in one.cameras.values() for jpeg in camera.read()]

    def decode() -> None:
        for jpeg in jpegs:
            simplejpeg.decode_jpeg(jpeg)

    def ingest() -> None:
        store = Path(tempfile.mkdtemp(dir=scratch)) / "store"
        ingester = Ingester(RLDSSource(path), FrameEncoder(), str(path))
        if one_part:
            records = [Record(ref.id, at, ref.stamp, 0, STORED) for at, ref in enumerate(refs)]
            outcomes = ingester.ingest(StoreWriter(store), records, lambda: None)
            assert all(record.outcome == STORED for record in outcomes)
        else:
            assert Preparation(store, ingester).run() == 0

    (decode_wall, decode_cpu), (wall, cpu) = seconds(decode), seconds(ingest)
    print(
        f"{label}: {len(jpegs):,} frames. Ingest takes {wall:.2f} s and decoding alone "
        f"{decode_wall:.2f} s: {decode_wall / wall:.1f} times as fast "
        f"({decode_cpu / cpu:.1f} by CPU time)."
    )


def listing(droid: Path, scratch: Path) -> None:
    path = repeated(droid / "rlds/1.0.0", scratch / "all", DROID_SHARDS, DROID_EPISODES)
    cameras = scratch / "cameras"
    cameras.mkdir()
    content = min((droid / "cameras").iterdir()).read_bytes()
    for number in range(DROID_CALIBRATIONS):
        moment = datetime(2023, 1, 1) + timedelta(minutes=10 * number)
        (cameras / f"Lab+0+{moment:%Y-%m-%d-%Hh-%Mm-%Ss}_cameras.json").write_bytes(content)
    wall, cpu = seconds(lambda: DroidSource(path, cameras).episodes())
    print(
        f"Listing {DROID_EPISODES:,} episodes with {DROID_CALIBRATIONS:,} calibration files: "
        f"{wall:.1f} s ({cpu:.1f} s of CPU time)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    data = parser.parse_args().data
    if data is None:
        parser.error("give --data DIR, or set TRACKPOLICY_TEST_DATA")
    data = data.resolve()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for label, original, shards in [
            ("DROID, 180x320", data / "droid/rlds/1.0.0", 32),
            ("Bridge, 64x64, 10 steps an episode", data / "rlds/bridge/1.0.0", 5),
        ]:
            full = repeated(original, scratch / f"{shards}", shards)
            ingest_against_decoding(f"{label}, a full part", full, scratch, one_part=True)
            ingest_against_decoding(f"{label}, the sample", original, scratch, one_part=False)
        listing(data / "droid", scratch)


if __name__ == "__main__":
    main()
