"""Ingest from HDF5: JPEG passed through against decoding it, and peak memory as a source grows.

python benchmarks/hdf5_ingest.py --data DIR
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import h5py
import numpy as np
import simplejpeg

from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.frames import FrameEncoder
from trackpolicy.datasets.video import VideoReader
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.prepare import Preparation

# The process reports its own peak, since a child's rusage starts from its parent's.
INGEST = """
import re, sys
from trackpolicy.cli import main
assert main(["preprocess", "task=custom", "tracker=none", *sys.argv[1:]]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_jpeg_episodes(folder, jpegs, episodes, steps):
    folder.mkdir()
    for number in range(episodes):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file["action"] = np.full((steps, 7), number, np.float32)
            camera = file.create_dataset("image_jpeg", (steps,), h5py.vlen_dtype(np.uint8))
            for step in range(steps):
                camera[step] = np.frombuffer(jpegs[step % len(jpegs)], np.uint8)
    return folder


def write_raw_episode(path, frame, steps):
    chunk = zlib.compress(frame.tobytes())
    with h5py.File(path, "w") as file:
        file["action"] = np.zeros((steps, 7), np.float32)
        shape = (steps, *frame.shape)
        camera = file.create_dataset("image", shape, "u1", chunks=(1, *frame.shape), compression=1)
        for step in range(steps):
            camera.id.write_direct_chunk((step, 0, 0, 0), chunk)
    return path


def decode(folder):
    for path in folder.iterdir():
        with h5py.File(path) as file:
            for jpeg in file["image_jpeg"][:]:
                simplejpeg.decode_jpeg(jpeg, "RGB")


def ingest(source, store):
    Preparation(store, Ingester(open_source(source), FrameEncoder(), str(source))).run()


def cpu_seconds(job, *arguments):
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


def peak_megabytes(source, steps):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", INGEST, f"source={source}", f"store={folder}/store"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert sum(map(len, EpisodeStore(f"{folder}/store"))) == steps
    return int(output.split()[-1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    if (data := parser.parse_args().data) is None:
        parser.error("give --data DIR, or set TRACKPOLICY_TEST_DATA")
    with VideoReader(min((data / "lerobot/v3-bridge").rglob("*.mp4"))) as video:
        frames, _ = video.read_all()
    jpegs = [simplejpeg.encode_jpeg(frame, 90, "RGB", "420") for frame in frames]

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        few = write_jpeg_episodes(root / "few", jpegs, 5, 100)
        many = write_jpeg_episodes(root / "many", jpegs, 50, 100)
        decoding = cpu_seconds(decode, many)
        passing = cpu_seconds(ingest, many, root / "store")
        print(
            f"5,000 JPEGs of 640x480, CPU time: decoding {decoding:.2f} s, ingest {passing:.2f} s, "
            f"{decoding / passing:.1f} times as fast"
        )
        small, large = peak_megabytes(few, 500), peak_megabytes(many, 5000)
        print(f"Peak memory, 5 and 50 episodes: {small:.0f}, {large:.0f} MB, x{large / small:.2f}")

        blocks = frames[0, ::16, ::16].repeat(16, axis=0).repeat(16, axis=1)  # small on disk
        small, large = (
            peak_megabytes(write_raw_episode(root / f"{steps}.hdf5", blocks, steps), steps)
            for steps in (1000, 10_000)
        )
        print(
            f"Peak memory, 1,000 and 10,000 raw frames of 640x480: {small:.0f}, {large:.0f} MB, "
            f"x{large / small:.2f}"
        )


if __name__ == "__main__":
    main()
