"""CoTracker3, run from the modules of the official package, which is licensed CC BY-NC 4.0."""

from trackpolicy.preprocess.trackers.cotracker.tracker import CoTracker, CoTrackerOnline

__all__ = ["CoTracker", "CoTrackerOnline"]
