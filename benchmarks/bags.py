"""Ingesting a large bag, beside just decoding it: python -m benchmarks.bags --data DIR --out DIR

The bag has two cameras of 640x480 at 30 Hz, which show a real clip, and joints at 100 Hz.
"""

import argparse
import heapq
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
import simplejpeg
from rosbags.highlevel import AnyReader

from benchmarks.speed.pages import publish, table
from support.bags import compressed, image, joints, write_bag
from trackpolicy.datasets.images import resize
from trackpolicy.datasets.sources import open_source
from trackpolicy.pipeline import configure, prepare

BYTES = 2 * 10**9


def record(file, data, encode):
    episode = open_source(data / "lerobot/v2-franka-blocks").load("episode_000000")
    frames = [
        resize(f, (480, 640)) for f in islice(next(iter(episode.cameras.values())).frames(), 30)
    ]
    shots = [
        image(f) if encode == "raw" else compressed(simplejpeg.encode_jpeg(f, 95), "jpeg")
        for f in frames
    ]
    seconds = BYTES / 60 / np.mean([content["data"].size for _, content in shots])
    times = np.arange(0, seconds, 1 / 30)
    left, right = (zip(times, cycle([name]), cycle(shots)) for name in ("/left", "/right"))
    arm = ((t, "/joint_states", joints(a=t, b=-t)) for t in np.arange(0, seconds, 0.01))
    write_bag(file, heapq.merge(left, right, arm, key=lambda message: message[0]), chunk=2**20)


def decode(file):
    """Every message, and every picture as pixels, by `rosbags` itself."""
    with AnyReader([file]) as reader:
        for connection, _, data in reader.messages():
            content = reader.deserialize(data, connection.msgtype)
            if hasattr(content, "format"):
                simplejpeg.decode_jpeg(content.data)


def ingest(file):
    prepare(configure(f"source={file}", f"store={file.parent}_store", "tracker=none"))


def measured(work, file):
    start = time.process_time()
    work(file)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="with 5 GB free")
    options, rows, context = parser.parse_args(), [], multiprocessing.get_context("spawn")
    for encode in ("raw", "JPEG"):
        with (
            tempfile.TemporaryDirectory(dir=options.out) as folder,
            ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
        ):
            pool.submit(record, file := Path(folder, "bags/a.mcap"), options.data, encode).result()
            (peer, _), (ours, memory) = (
                pool.submit(measured, w, file).result() for w in (decode, ingest)
            )
        rows.append(
            [
                f"Two {encode} cameras",
                f"{peer:.0f}",
                f"{ours:.0f}",
                f"{peer / ours:.2f}",
                f"{memory:.2f}",
            ]
        )
    header = [
        "An MCAP of 2 GB",
        "CPU-seconds to decode",
        "To ingest",
        "Speed, as a ratio",
        "Memory, GB",
    ]
    print(text := table(header, rows))
    publish({"bags": text})


if __name__ == "__main__":
    main()
