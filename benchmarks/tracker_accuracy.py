"""TAP-Vid's metrics for a tracker, beside plain OpenCV Lucas-Kanade with its best window.

    python benchmarks/tracker_accuracy.py --data DIR
    python benchmarks/tracker_accuracy.py --tracker cotracker checkpoint=scaled_offline.pth
    python benchmarks/tracker_accuracy.py --store DIR --camera NAME --truth NAME [--scale S]

Without --store it scores the demo scene, and Push-T and DROID where --data holds them.
"""

import argparse
import os
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import cv2
from hydra.utils import instantiate
from omegaconf import OmegaConf

from trackpolicy import configs
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.sources import apply_mapping, open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.demo.source import DemoSource
from trackpolicy.preprocess.accuracy import tracker_accuracy
from trackpolicy.preprocess.droid import DroidSource
from trackpolicy.preprocess.queries import Keypoints

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.footage import first_kept, store_of
from support.plain_lk import PlainLucasKanade

WINDOWS = (5, 7, 9, 11, 13, 15, 21, 31)
METRICS = ("position_accuracy", "occlusion_accuracy", "average_jaccard")
TRACKERS = Path(configs.__file__).parent / "tracker"


def standard_sources(data):
    """Name, source, camera and true points of each data set at hand."""
    yield "demo", DemoSource(), "image", Keypoints("truth")
    if not data:
        print("Push-T and DROID are left out: give --data.")
        return
    pusht = open_source(Path(data, "pusht/pusht_cchi_v7_replay.zarr"))
    yield "Push-T", pusht, "img", Keypoints("keypoint", scale=96 / 512)
    camera, folder = "exterior_image_1_left", Path(data, "droid")
    # min_visible=0 keeps an episode whose gripper enters the picture later.
    droid = DroidSource(folder / "rlds/1.0.0", folder / "cameras", min_visible=0)
    droid = apply_mapping(droid, cameras=[camera], arrays=["action"])
    yield "DROID", droid, camera, Keypoints("gripper")


def compare(label, episodes, camera, truth, name, tracker):
    def score(contender):
        start = time.process_time()
        scores = tracker_accuracy(contender, episodes, camera, truth)
        return {**scores, "seconds": time.process_time() - start}

    ours = score(tracker)
    peers = {window: score(PlainLucasKanade(window)) for window in WINDOWS}
    window = max(peers, key=lambda window: peers[window]["position_accuracy"])
    frames = sum(map(len, episodes))
    print(f"\n{label}: {ours['episodes']} episodes, {frames} frames")
    print(f"{'':24}{'position':>10}{'occlusion':>11}{'Jaccard':>11}{'CPU ms/frame':>14}")
    for row, scores in ((name, ours), (f"plain LK, window {window}", peers[window])):
        figures = "".join(f"{scores[metric]:11.3f}" for metric in METRICS)
        print(f"{row:23}{figures}{1000 * scores['seconds'] / frames:14.2f}")
    ratios = [ours[key] / (peers[window][key] or float("nan")) for key in (*METRICS, "seconds")]
    print("{:23}{:11.2f}{:11.2f}{:11.2f}{:14.2f}".format("ratio", *ratios))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    trackers = sorted(path.stem for path in TRACKERS.glob("*.yaml") if path.stem != "none")
    parser.add_argument("--tracker", default="klt", choices=trackers)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="tracker settings")
    parser.add_argument("--data", default=os.environ.get("TRACKPOLICY_TEST_DATA"))
    parser.add_argument("--episodes", type=int, default=20, help="the first so many")
    parser.add_argument("--store", help="score this store instead")
    parser.add_argument("--camera")
    parser.add_argument("--truth", help="a known track set, or with --scale an array")
    parser.add_argument("--scale", type=float, help="pixels for each unit of the array")
    options = parser.parse_args()
    if options.store and not (options.camera and options.truth):
        parser.error("--store needs --camera and --truth")

    cv2.setNumThreads(1)
    config = OmegaConf.load(TRACKERS / f"{options.tracker}.yaml")
    tracker = instantiate(OmegaConf.merge(config, OmegaConf.from_dotlist(options.overrides)))
    if options.store:
        episodes = list(islice(EpisodeStore(options.store), options.episodes))
        truth = Keypoints(options.truth, options.scale)
        compare(options.store, episodes, options.camera, truth, options.tracker, tracker)
        return
    for label, source, camera, truth in standard_sources(options.data):
        with tempfile.TemporaryDirectory() as folder:
            store = store_of(Path(folder), first_kept(source, options.episodes))
            compare(label, list(store), camera, truth, options.tracker, tracker)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
