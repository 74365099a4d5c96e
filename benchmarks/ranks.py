"""Ingest and `klt` on Push-T under torchrun, one thread a rank: two ranks against one.

python benchmarks/ranks.py --data DIR [OVERRIDE ...]

Each runs twice, in the order 1, 2, 2, 1, so that a drift in the machine's speed cancels. The work
lasts from the store's creation to its manifest; the command also starts torchrun and Python. Every
stored pixel is then checked against the source.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr

from trackpolicy.datasets.store import EpisodeStore


def prepare(source: Path, store: Path, ranks: int, more: list[str]) -> tuple[float, float]:
    """Seconds of work, and of the whole command."""
    shutil.rmtree(store, ignore_errors=True)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    job = [
        "task=pusht",
        "tracker=klt",
        "preprocess.previews=0",
        f"source={source}",
        f"store={store}",
        *more,
    ]
    start = time.perf_counter()
    subprocess.run(
        [
            sys.executable,
            *torchrun,
            f"--nproc-per-node={ranks}",
            "-m",
            "trackpolicy.preprocess",
            *job,
        ],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        check=True,
        capture_output=True,
    )
    begun, ended = (store / name for name in ("zarr.json", "reports/manifest.json"))
    return ended.stat().st_mtime - begun.stat().st_mtime, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    parser.add_argument("overrides", nargs="*", help="such as more points, for a longer job")
    options = parser.parse_args()
    data, more = options.data, options.overrides
    if data is None:
        parser.error("give --data DIR, or set TRACKPOLICY_TEST_DATA")
    source = data / "pusht/pusht_cchi_v7_replay.zarr"
    with tempfile.TemporaryDirectory() as name:
        times = np.array(
            [prepare(source, Path(name, str(ranks)), ranks, more) for ranks in (1, 2, 2, 1)]
        )
        means = zip(times[[0, 3]].mean(axis=0), times[[1, 2]].mean(axis=0), strict=True)
        for label, (one, two) in zip(("Work", "Command"), means, strict=True):
            print(f"{label}: one rank {one:.1f} s, two {two:.1f} s: {one / two:.2f} times as fast")
        kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        print(f"Largest process: {kilobytes / 1e3:.0f} MB")
        images, row = zarr.open_array(source / "data/img", mode="r"), 0
        stores = [EpisodeStore(Path(name, str(ranks))) for ranks in (1, 2)]
        for alone, shared in zip(*stores, strict=True):
            assert np.array_equal(shared.frames("image"), images[row : row + len(shared)])
            assert np.array_equal(shared.tracks("image").xy, alone.tracks("image").xy)
            row += len(shared)
        print(f"{len(stores[1])} episodes and {row:,} frames equal the source; the tracks agree")


if __name__ == "__main__":
    main()
