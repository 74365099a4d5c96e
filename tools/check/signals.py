"""An episode's action and measurements, and whether it begins with a wait."""

from collections.abc import Iterator

import numpy as np

from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources import motion
from trackpolicy.datasets.sources.motion import ACTION, FEWEST_IDLE_STEPS
from trackpolicy.tools.check.findings import WARNING, Finding
from trackpolicy.tools.check.video import VideoSummary

_IDLE_SECONDS, _IDLE_STEPS_WITHOUT_RATE = 2.0, 20
_IDLE_SHARE = 0.3  # a shorter wait counts in a short episode


class EpisodeSignals(motion.Motion):
    """What the detectors are given of an episode."""

    def __init__(
        self, episode: Recording, arrays: dict[str, np.ndarray], shapes: dict[str, tuple[int, ...]]
    ) -> None:
        super().__init__(arrays)
        self.episode = episode
        self.shapes = shapes  # of one step, for every array that could be read
        self.videos: dict[str, VideoSummary] = {}  # by camera

    def labels(self, key: str) -> list[str]:
        """A name for each column of `key`."""
        names, width = self.episode.columns.get(key, []), self.arrays[key].shape[1]
        return [f"{i} ({names[i]})" if len(names) == width else str(i) for i in range(width)]


def idle_start(signals: EpisodeSignals) -> Iterator[Finding]:
    episode, (key, steps) = signals.episode, signals.idle_start()
    long = _IDLE_SECONDS * episode.fps if episode.fps else _IDLE_STEPS_WITHOUT_RATE
    if steps >= max(FEWEST_IDLE_STEPS, min(long, _IDLE_SHARE * len(episode))):
        what = ACTION if key == ACTION else "state"
        seconds = f" ({steps / episode.fps:.1f} s)" if episode.fps else ""
        message = f"The {what} stands still for the first {steps} of {len(episode)} steps{seconds}."
        yield Finding("idle_start", WARNING, episode.id, key, 0, message)
