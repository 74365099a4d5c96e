"""The small store beside the usual one: python -m benchmarks.store_size --data DIR"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.speed.pages import publish, table
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline import configure, prepare, train

SETS = ("v2-picknplace", "v3-bridge", "v3-droid-partial", "v3-fractal", "v3-robomind-franka")
SMALL = ("ingest.codec=video", "tracks.compact=true")


def size(store, kind):
    return sum(f.stat().st_size for f in store.glob(f"parts/*/{kind}/**/*") if f.is_file())


def psnr(source, store):
    """Against the source's decoded frames, over all of the first episode's."""
    episode, stored = source.load(source.episodes()[0].id), EpisodeStore(store)[0]
    errors = [
        cv2.norm(ours, theirs, cv2.NORM_L2SQR) / ours.size
        for name, camera in episode.cameras.items()
        for ours, theirs in zip(stored.stream(name), camera.frames(), strict=True)
    ]
    return 10 * np.log10(255**2 / np.mean(errors))


def row(source, folder):
    stores = folder / "usual", folder / "small"
    for store, words in zip(stores, (["ingest.codec=jpeg"], SMALL), strict=True):
        first = ["mapping.episodes.first=1", "preprocess.previews=0"]
        prepare(configure(f"source={source}", f"store={store}", *first, *words))
    frames, tracks = ([size(store, kind) for store in stores] for kind in ("cameras", "tracks"))
    return [
        f"`{source.name}`",
        *(f"{each / 1e6:.2f}" for each in frames),
        f"{frames[0] / frames[1]:.1f}",
        *(f"{psnr(open_source(source), store):.1f}" for store in stores),
        f"{tracks[0] / tracks[1]:.1f}",
    ]


def sizes(data, folder):
    rows = [row(data / "lerobot" / name, Path(folder, name)) for name in SETS]
    header = ["First episode of", "JPEG, MB", "Video, MB", "Smaller by", "JPEG, dB", "Video, dB"]
    return table([*header, "Tracks smaller by"], rows)


def demo(folder):
    rates = []
    for name, words in (("usual", []), ("small", SMALL)):
        places = [f"store={folder}/{name}", f"run_dir={folder}/{name}_run", "logger=csv"]
        run = train(configure("task=demo", *places, *words, "eval.episodes=200", "eval.videos=0"))
        rates.append(run.metrics["success_rate"])
    return "{:.1%} from lossless frames and {:.1%} from the small store".format(*rates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="without it, train on the demo from both")
    with tempfile.TemporaryDirectory() as folder:
        data = parser.parse_args().data
        figures = {"store-size": sizes(data, folder)} if data else {"store-demo": demo(folder)}
    print(*figures.values())
    publish(figures)
