"""The finder's cost as the job grows, and annotate's wait: python -m benchmarks.finder_scale

Each row is a process of its own, on one core. See docs/results.md.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before PyTorch reads it

import cv2
import numpy as np

from benchmarks.speed.pages import publish, table

STEPS, RADIUS = 20, 8
JOBS = {  # episodes, points, height and width
    "10 episodes, 4 points, 320x192": (10, 4, (192, 320)),
    "100 episodes": (100, 4, (192, 320)),
    "40 points": (10, 40, (192, 320)),
    "1280x720, with objects of the same 16 pixels": (10, 4, (720, 1280)),
}


def episode(seed, count, size):
    """Two-coloured discs that drift over a textured table, and their places (T, N, 2)."""
    rng, looks = np.random.default_rng(seed), np.random.default_rng(0)
    table = cv2.resize(looks.integers(110, 150, (24, 40, 3), np.uint8), size[::-1])
    cells = np.argwhere(np.ones((6, 10)))[rng.permutation(60)[:count], ::-1]
    starts = (cells + 0.5) * size[1] / 10
    places = np.linspace(starts, starts + rng.uniform(-6, 6, starts.shape), STEPS)
    frames, colours = np.repeat(table[None], STEPS, 0), looks.integers(0, 256, (count, 2, 3))
    for frame, own in zip(frames, np.rint(16 * places).astype(int), strict=True):
        for xy, pair in zip(own, colours.tolist(), strict=True):
            for radius, colour in zip((16 * RADIUS, 8 * RADIUS), pair, strict=True):
                cv2.circle(frame, xy, radius, colour, -1, cv2.LINE_AA, 4)
    return frames, places


def peak_gigabytes():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}"


def learned(words):
    """CPU-seconds to learn the points and to find them in the whole store."""
    from trackpolicy.pipeline import configure, prepare

    prepare(configure(*words, "points=null"))
    start = time.process_time()
    prepare(configure(*words))
    return f"{time.process_time() - start:.0f}"


def drawn(folder, episodes, count, size):
    from trackpolicy.datasets.store import EpisodeStore

    (folder / "source").mkdir()
    for seed in range(episodes):
        frames, places = episode(seed, count, size)
        np.savez(folder / f"source/{seed:03}.npz", image=frames, action=places[:, 0])
    points = {f"p{n}": xy for n, xy in enumerate(episode(0, count, size)[1][0].tolist())}
    clicks = {"episode": 0, "step": 0, "camera": "image", "points": points}
    (folder / "points.json").write_text(json.dumps({"frames": [clicks]}))
    words = [f"{key}={folder / key}" for key in ("source", "store")]
    words += ["recipe=points", f"points={folder}/points.json", "preprocess.previews=0"]
    seconds, found = learned([*words, "ingest.large=jpeg"]), []
    for seed, stored in enumerate(EpisodeStore(folder / "store")):
        tracks = stored.tracks("image")
        errors = np.linalg.norm(tracks.xy - episode(seed, count, size)[1], axis=2)
        found.append(tracks.visible & (errors < 2))
    return [seconds, peak_gigabytes(), f"{np.mean(found):.1%}"]


def first_results(folder, source):
    """From pressing the button, with PyTorch not yet imported."""
    from trackpolicy.points.finders.detector import DetectorFinder
    from trackpolicy.tools.annotate.session import Annotation
    from trackpolicy.tools.recordings import Recordings

    page = Annotation(partial(Recordings, source), folder / "points.json", DetectorFinder())
    click = {"episode": 0, "step": 0, "camera": "observation.images.left"}
    start = time.process_time()
    page.find([click | {"points": {"blue": [208, 138]}}])
    while not (news := page.search("-1"))["results"] and news["running"]:
        time.sleep(0.05)
    seconds = time.process_time() - start
    page.close()
    sure = [result["visible"][0][0] for result in news["results"]]
    return [f"{seconds:.1f}", peak_gigabytes(), f"{np.mean(sure):.0%} called seen"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    source, rows = parser.parse_args().data / "lerobot/v2-franka-blocks", []
    jobs = {"`annotate`'s first results on the Franka set": (first_results, [source])}
    for name, (work, arguments) in (jobs | {n: (drawn, job) for n, job in JOBS.items()}).items():
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with pool, tempfile.TemporaryDirectory() as folder:
            rows.append([name, *pool.submit(work, Path(folder), *arguments).result()])
            print(rows[-1], flush=True)
    print(text := table(["Job", "CPU-seconds", "Peak memory, GB", "Found"], rows))
    publish({"finder-scale": text})


if __name__ == "__main__":
    main()
