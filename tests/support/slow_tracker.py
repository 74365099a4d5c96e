"""`klt`, slowed after a few clips, so that a job cannot finish before a test has stopped it."""

import itertools
import time

from trackpolicy.preprocess.trackers.klt import KltTracker

OVERRIDE = f"tracker._target_={__name__}.SlowKlt"
_clips = itertools.count()


class SlowKlt(KltTracker):
    def track(self, frames, queries):
        time.sleep(0 if next(_clips) < 4 else 1)
        return super().track(frames, queries)
