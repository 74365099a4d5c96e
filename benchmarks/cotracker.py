"""Time, peak memory and deviation of our CoTracker3 against upstream's predictor.

    python benchmarks/cotracker.py [--checkpoint scaled_offline.pth] [--device cuda]

Each contender has a process of its own. Peak memory is that process's, PyTorch included, or on a
GPU the allocator's. Without a checkpoint the weights are seeded: time and memory do not depend
on them, but the deviation does.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import cotracker as support

SIZE = (180, 320)  # DROID's


def load_frames(data, length):
    if not data:
        return support.drifting_clip(length, SIZE)
    import av

    with av.open(min(Path(data, "lerobot/v3-droid-partial").rglob("*.mp4"))) as video:
        frames = islice(video.decode(video=0), length)
        return np.stack(
            [f.to_ndarray(height=SIZE[0], width=SIZE[1], format="rgb24") for f in frames]
        )


def write_seeded(kind, folder):
    return shutil.copy(support.seeded_checkpoint(kind), folder)


def measure(contender, frames, queries, options):
    import torch

    from trackpolicy.preprocess.trackers.cotracker import CoTracker, CoTrackerOnline

    support.use_upstream()
    if contender == "upstream":
        predict = support.upstream_predictor(
            options.kind, options.checkpoint, device=options.device
        )

        def track(frames, queries):
            return predict(
                frames, queries, **({"backward_tracking": True} if options.backward else {})
            )
    else:
        tracker = (CoTracker if options.kind == "offline" else CoTrackerOnline)(
            options.checkpoint,
            precision=contender,
            device=options.device,
            **({"backward": True} if options.backward else {}),
        )

        def track(frames, queries):
            tracks = tracker.track(frames, queries)
            return tracks.xy, tracks.visible

    on_gpu = options.device != "cpu"
    # Loads the weights and the kernels. A GPU picks kernels by shape, and can afford a full run.
    track(*((frames, queries) if on_gpu else (frames[:1], queries[:1])))
    wall, cpu = time.perf_counter(), time.process_time()
    xy, visible = track(frames, queries)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    if on_gpu:
        peak = torch.cuda.max_memory_allocated(options.device)
    return {"xy": xy, "visible": visible, "wall": wall, "cpu": cpu, "peak": peak}


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def describe(run):
    return f"{run['wall']:.1f} s ({run['cpu']:.1f} s of CPU), peak {run['peak'] / 1e6:,.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    parser.add_argument("--checkpoint")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--precision", nargs="+", choices=["bf16", "fp32"], default=["bf16"])
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--online", dest="kind", action="store_const", const="online", default="offline"
    )
    mode.add_argument("--backward", action="store_true", help="with queries in all frames")
    options = parser.parse_args()
    if not support.UPSTREAM.exists():
        parser.error("upstream's code is missing: run `make setup`")

    frames = load_frames(options.data, options.frames)
    queries = support.random_queries(options.points, frames, (len(frames) - 1) * options.backward)
    print(
        f"{options.kind}, {len(frames)} {'DROID' if options.data else 'synthetic'} frames by "
        f"{len(queries)} points, {options.checkpoint or 'seeded weights'}, on {options.device}"
    )
    with tempfile.TemporaryDirectory() as folder:
        options.checkpoint = options.checkpoint or in_new_process(
            write_seeded, options.kind, folder
        )
        peer = in_new_process(measure, "upstream", frames, queries, options)
        travel = np.linalg.norm(peer["xy"] - queries[:, 1:], axis=-1)
        print(f"upstream: {describe(peer)}")
        print(f"  median travel {np.median(travel):.1f} px, {peer['visible'].mean():.0%} visible")
        for precision in options.precision:
            ours = in_new_process(measure, precision, frames, queries, options)
            error = np.linalg.norm(ours["xy"] - peer["xy"], axis=-1)
            print(
                f"{precision}: {describe(ours)}\n"
                f"  {peer['wall'] / ours['wall']:.2f} times as fast "
                f"({peer['cpu'] / ours['cpu']:.2f} by CPU time), "
                f"at {ours['peak'] / peer['peak']:.2f} of the memory\n"
                f"  deviation: median {np.median(error):.2g} px, 99th percentile "
                f"{np.percentile(error, 99):.2g}, most {error.max():.2g}; visibility differs in "
                f"{(ours['visible'] != peer['visible']).sum()} of {error.size}"
            )


if __name__ == "__main__":
    main()
