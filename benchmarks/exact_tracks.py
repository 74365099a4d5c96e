"""Trackers on Meta-World's exact tracks, on one core: python -m benchmarks.exact_tracks"""

import os
import time

os.environ |= {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}  # before NumPy and Mesa read them

import cv2
import numpy as np

from benchmarks.speed.pages import publish, table
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.evaluation.metaworld import MetaWorldSource
from trackpolicy.preprocess.accuracy import tapvid_metrics
from trackpolicy.preprocess.trackers.klt import KltTracker

TASKS = ("assembly", "basketball", "door-open", "drawer-close", "shelf-place", "window-open")


def scores(tracker, frames, truth):
    start = time.process_time()
    tracks = tracker.track(frames, truth.queries)
    figures = [1000 * (time.process_time() - start) / len(frames)]
    for own in (truth.groups == "moving", truth.groups == "still"):
        pair = (Tracks(each.xy[:, own], each.visible[:, own]) for each in (tracks, truth))
        figures.append(tapvid_metrics(*pair, np.zeros(own.sum()), (128, 128))["position_accuracy"])
    far = np.linalg.norm(tracks.xy - truth.xy, axis=2) > 4
    return [*figures, far[tracks.visible].mean(), tracks.visible[truth.visible].mean()]


if __name__ == "__main__":
    cv2.setNumThreads(0)
    clips = []
    for source in (MetaWorldSource(task, episodes=1, truth=True) for task in TASKS):
        episode = source.load(source.episodes()[0].id)
        clips.append(
            (np.array([*episode.cameras["image"].frames()]), *episode.tracks["truth"]["image"])
        )
    cost, moving, still, *shares = np.mean([scores(KltTracker(), *c) for c in clips], axis=0)
    cells = [f"{moving:.3f}", f"{still:.3f}", *(f"{share:.1%}" for share in shares), f"{cost:.0f}"]
    header = [
        "Moving points",
        "Still points",
        "Called visible, but 4 px off",
        "Visible, and called so",
        "ms a frame",
    ]
    print(text := table(header, [cells]))
    publish({"exact-tracks": text})
