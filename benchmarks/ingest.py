"""What ingest costs beyond decoding and encoding, and whether its memory stays flat.

    python benchmarks/ingest.py --data DIR [--only video|jpeg|memory]

Ingest is the whole preparation stage without a tracker: listing, reading, writing and syncing the
store, and the manifest. Both sides run on one thread, in turns, and the best run of each counts.
"""

import argparse
import io
import json
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import simplejpeg
from av.video.reformatter import VideoReformatter

from trackpolicy.datasets.sources import apply_mapping, open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.frames import FrameEncoder
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.prepare import Preparation

VIDEO_SETS = ("v2-picknplace", "v3-multi", "v3-robomind-franka")
REPEATS = 2
COPIES = 40


def ingest(source: Path, scratch: Path) -> Path:
    """Fill a new store in `scratch`."""
    logging.disable(logging.WARNING)
    store = Path(tempfile.mkdtemp(dir=scratch), "store")
    ingester = Ingester(apply_mapping(open_source(source)), FrameEncoder(), str(source))
    with redirect_stderr(io.StringIO()):  # the progress bar
        failed = Preparation(store, ingester).run()
    if failed:
        raise SystemExit(f"Some episodes of {source} failed.")
    return store


def count_frames(store: Path) -> int:
    return sum(len(episode) * len(episode.cameras) for episode in EpisodeStore(store))


def decode_and_encode(source: Path) -> int:
    """The least that any converter does: no checks, no arrays, nothing written."""
    frames, converter = 0, VideoReformatter()
    for path in source.rglob("*.mp4"):
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for frame in container.decode(video=0):
                pixels = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 90, "RGB", "420")
                frames += 1
    return frames


def decode(jpegs: list[bytes]) -> int:
    for jpeg in jpegs:
        simplejpeg.decode_jpeg(jpeg)
    return len(jpegs)


def timed(work: Callable[[], Any]) -> tuple[Any, np.ndarray]:
    """The result, and the wall and CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    return work(), [time.perf_counter(), time.process_time()] - start


def compare(name: str, source: Path, bare: Callable[[], int], copies: int = 1) -> None:
    """`source` holds `copies` times the frames that `bare` works through."""
    best = np.full((2, 2), np.inf)
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            store, ours = timed(partial(ingest, source, Path(scratch)))
            frames = count_frames(store)
        count, theirs = timed(bare)
        if count * copies != frames:
            raise SystemExit(f"The two sides read different numbers of frames from {source}.")
        best = np.minimum(best, [ours, theirs * copies])
    wall, cpu = best[0] / best[1]
    rates = f"{frames / best[0, 0]:,.0f} against {frames / best[1, 0]:,.0f} frames/s"
    print(f"  {name:<20} {wall:.2f} wall, {cpu:.2f} CPU  ({rates})", flush=True)


def video(data: Path) -> None:
    print("Video: ingest's time over bare decoding plus encoding (target: at most 1.5)")
    for name in VIDEO_SETS:
        source = data / "lerobot" / name
        compare(name, source, partial(decode_and_encode, source))


def jpeg(data: Path) -> None:
    print("JPEG passed through: ingest's time over only decoding it (target: at most 0.5)")
    path = data / "droid" / "rlds" / "1.0.0"
    source = open_source(path)
    episodes = [source.load(ref.id) for ref in source.episodes()]
    jpegs = [
        frame for one in episodes for camera in one.cameras.values() for frame in camera.read()
    ]
    compare(f"DROID, {len(episodes)} episodes", path, partial(decode, jpegs))
    with tempfile.TemporaryDirectory() as folder:
        repeat_shards(path, Path(folder), COPIES)
        compare(f"the same x {COPIES}", Path(folder), partial(decode, jpegs), COPIES)


def repeat_shards(original: Path, folder: Path, copies: int) -> None:
    """A larger RLDS data set, whose episodes share parts as those of a real one do."""
    info = json.loads((original / "dataset_info.json").read_text())
    info["splits"][0]["shardLengths"] *= copies
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").symlink_to(original.resolve() / "features.json")
    shards = sorted(original.resolve().glob("*.tfrecord-*")) * copies
    for number, shard in enumerate(shards):
        (folder / f"{shard.stem}.tfrecord-{number:05d}-of-{len(shards):05d}").symlink_to(shard)


def loop(clip: Path, path: Path, frames: int) -> None:
    """Repeat a clip's packets until they make at least `frames` frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as output:
        stream, done, offset = None, 0, 0
        while done < frames:
            with av.open(str(clip)) as container:
                original = container.streams.video[0]
                stream = stream or output.add_stream_from_template(original)
                for packet in container.demux(original):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        packet.stream = stream
                        output.mux(packet)
                        done += 1
                offset += original.duration


def peak_of_ingest(source: Path) -> tuple[int, float]:
    """Frames stored, and the process's peak resident memory in MiB."""
    store = ingest(source, source.parent)
    if sys.platform == "linux":  # where getrusage also counts the peak of the parent process
        peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return count_frames(store), peak / 2**20


def memory(data: Path) -> None:
    print("Peak memory of a fresh process, 640x480 video (target: flat)")
    clip = next((data / "lerobot" / "v3-bridge").rglob("*.mp4"))
    with tempfile.TemporaryDirectory() as folder:
        first = None
        for episodes, length in [(3, 1), (30, 1), (1, 10_000)]:
            source = Path(folder, f"{episodes}-{length}")
            for number in range(episodes):
                loop(clip, source / f"{number}.mp4", length)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                frames, peak = process.submit(peak_of_ingest, source).result()
            first = first or peak
            shape = f"{episodes} x {frames // episodes:,} frames"
            print(f"  {shape:<20} {peak / first:.2f}  ({peak:.0f} MiB)", flush=True)


def main() -> None:
    parts = {"video": video, "jpeg": jpeg, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("give --data DIR, or set TRACKPOLICY_TEST_DATA")
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
