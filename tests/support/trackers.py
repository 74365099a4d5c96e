"""A tracker whose tracks tests can predict, for what does not depend on how points are followed."""

import time

import numpy as np

from support.frames import read_indices
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.preprocess.queries import Grid
from trackpolicy.preprocess.trackers.base import Tracker
from trackpolicy.preprocess.tracking import EpisodeTracker


class DriftTracker(Tracker):
    """Every point moves right by `speed` pixels a frame. Clips go by their first painted number."""

    def __init__(self, speed=0.25, errors=None, seconds=0):
        self.speed, self.errors, self.seconds = speed, errors or {}, seconds
        self.clips = []

    def track(self, frames, queries):
        (first,) = read_indices(frames[:1])
        if first in self.errors:
            raise self.errors[first]
        time.sleep(self.seconds)
        self.clips.append(first)
        shift = np.arange(len(frames))[:, None, None] * np.array([self.speed, 0])
        xy = (queries[:, 1:] + shift).astype(np.float32)
        return Tracks(xy, np.ones(xy.shape[:2], bool))

    def settings(self):
        return {"speed": self.speed}


def drifting(queries=None, **options):
    return EpisodeTracker(DriftTracker(**options), queries or Grid(count=8))
