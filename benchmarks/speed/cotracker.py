"""Time, peak memory and deviation of our CoTracker3 against upstream's predictor.

Each contender has a process of its own. Peak memory is that process's, PyTorch included, or on a
GPU the allocator's. Without a checkpoint the weights are seeded: time and memory do not depend
on them, but the deviation does. Run by itself, this takes other settings and only prints.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from benchmarks.speed import inputs
from benchmarks.speed.common import Options, in_new_process, peak_bytes, seconds
from benchmarks.speed.pages import ROOT, has_bfloat16, table

sys.path.insert(0, str(ROOT / "tests"))
from support import cotracker as support

SIZE = (180, 320)  # DROID's
PEERS = {
    "upstream": "Upstream's predictor",
    "upstream+tf32": "Upstream's, with PyTorch's default TF32 convolutions",
    "upstream+autocast": "Upstream's, under bfloat16 autocast",
}
LABELS = PEERS | {
    "fp32": "Exact, fp32",
    "fp32+fused": "Exact, with `fused`",
    "bf16": "Tuned, bfloat16",
    "bf16+fused": "Tuned, with `fused`",
    "bf16+fused+compile": "Tuned, with `fused` and `compile`",
}
GPU_ROUNDS = 3


class Run(NamedTuple):
    xy: np.ndarray  # (T, N, 2), pixels
    visible: np.ndarray  # (T, N)
    seconds: float
    peak: int  # bytes
    first: float  # seconds of the call before, which loads and compiles


def load_frames(data: str | None, length: int) -> np.ndarray:
    if not data:
        return support.drifting_clip(length, SIZE)
    with av.open(inputs.first_video(Path(data, inputs.DROID_VIDEO))) as video:
        frames = islice(video.decode(video=0), length)
        return np.stack(
            [f.to_ndarray(height=SIZE[0], width=SIZE[1], format="rgb24") for f in frames]
        )


def write_seeded(kind: str, folder: str) -> str:
    return shutil.copy(support.seeded_checkpoint(kind), folder)


def run(contender: str, frames: np.ndarray, queries: np.ndarray, given: argparse.Namespace) -> Run:
    import torch

    from trackpolicy.preprocess.trackers.cotracker import CoTracker, CoTrackerOnline

    support.use_upstream()
    precision, *switches = contender.split("+")
    on_gpu = given.device != "cpu"
    if contender in PEERS:
        predict = support.upstream_predictor(given.kind, given.checkpoint, device=given.device)
        torch.backends.cudnn.allow_tf32 = contender != "upstream"

        def track(frames, queries):
            with torch.autocast(
                "cuda" if on_gpu else "cpu", torch.bfloat16, "autocast" in switches
            ):
                return predict(
                    frames, queries, **({"backward_tracking": True} if given.backward else {})
                )
    else:
        tracker = (CoTracker if given.kind == "offline" else CoTrackerOnline)(
            given.checkpoint,
            precision=precision,
            **dict.fromkeys(switches, True),
            device=given.device,
            **({"backward": True} if given.backward else {}),
        )

        def track(frames, queries):
            tracks = tracker.track(frames, queries)
            return tracks.xy, tracks.visible

    # Loads the weights and the kernels. A GPU picks kernels by shape, and can afford a full run.
    other = (~frames, queries) if on_gpu else (~frames[:1], queries[:1])
    first, times = seconds(lambda: track(*other)), []
    for number in range(GPU_ROUNDS if on_gpu else 1):
        if number:  # or a short clip's features would still be there
            track(*other)
        start = time.perf_counter()
        xy, visible = track(frames, queries)
        times.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated(given.device) if on_gpu else peak_bytes()
    return Run(xy, visible, float(np.median(times)), peak, first)


def compare(given: argparse.Namespace) -> tuple[dict[str, Run], str]:
    """Each contender's run, and a description of the workload."""
    frames = load_frames(given.data, given.frames)
    queries = support.random_queries(given.points, frames, (len(frames) - 1) * given.backward)
    weights = Path(given.checkpoint).name if given.checkpoint else "seeded weights"
    with tempfile.TemporaryDirectory() as folder:
        given.checkpoint = given.checkpoint or in_new_process(write_seeded, given.kind, folder)
        contenders = ("upstream", *given.precision)
        runs = {name: in_new_process(run, name, frames, queries, given) for name in contenders}
    travel = np.median(np.linalg.norm(runs["upstream"].xy - queries[:, 1:], axis=-1))
    return runs, (
        f"{len(queries):,} points through {len(frames)} {'DROID' if given.data else 'synthetic'} "
        f"frames, {given.kind}, on {given.device}. With {weights}, the median point moves "
        f"{travel:.1f} px and {runs['upstream'].visible.mean():.0%} are visible."
    )


def as_table(runs: dict[str, Run], precisions: list[str], workload: str) -> str:
    """Deviations are from upstream in fp32. Ratios are to upstream under autocast, if it ran."""
    exact, rows = runs["upstream"], []
    peer = runs.get("upstream+autocast", exact)
    for name in ("upstream", *precisions):
        each = runs[name]
        error = np.linalg.norm(each.xy - exact.xy, axis=-1)
        deviation = ", ".join(f"{px:.2g}" for px in np.percentile(error, [50, 99, 100]))
        differs = f"{(each.visible != exact.visible).sum():,} of {error.size:,}"
        speed = [f"{each.seconds:.{1 if each.seconds > 10 else 2}f}"]
        speed += [f"{peer.seconds / each.seconds:.1f}"]
        memory = [f"{each.peak / 1e6:,.0f}", f"{each.peak / peer.peak:.2f}"]
        against_exact = ["", ""] if each is exact else [deviation, differs]
        rows.append([LABELS[name], *speed, *memory, *against_exact])
    header = ["Path", "Seconds", "Speed", "Peak, MB", "Memory"]
    header += ["Deviation, px: median, 99th percentile, largest", "Visibility differs"]
    return table(header, rows, workload)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed.cotracker", description=__doc__)
    parser.add_argument("--data", default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    parser.add_argument("--checkpoint")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--precision", nargs="+", choices=[*LABELS][1:], default=["bf16"])
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--online", dest="kind", action="store_const", const="online", default="offline"
    )
    mode.add_argument("--backward", action="store_true", help="with queries in all frames")
    given = parser.parse_args(words)
    if not inputs.UPSTREAM_COTRACKER.exists():
        parser.error("upstream's code is missing: run `make setup`")
    return given


def measure(options: Options) -> dict[str, str]:
    precisions = ["fp32", "bf16"] if has_bfloat16() else ["fp32"]
    if not has_bfloat16():
        print("This CPU would only emulate bfloat16, so the bf16 figures stay as they are.")
    toy = ["--frames=2", "--points=4"] * options.toy
    runs, workload = compare(parse([f"--data={options.data}", *toy, "--precision", *precisions]))
    peer, figures = runs["upstream"], {}
    for name in precisions:
        figures[f"cotracker-{name}"] = as_table(runs, [name], workload)
        figures[f"cotracker-{name}-headline"] = (
            f"{peer.seconds / runs[name].seconds:.1f} times as fast as upstream's predictor, "
            f"in {runs[name].peak / peer.peak:.2f} of its memory"
        )
    return figures


if __name__ == "__main__":
    arguments = parse(sys.argv[1:])
    results, description = compare(arguments)
    print(as_table(results, arguments.precision, description).strip())
