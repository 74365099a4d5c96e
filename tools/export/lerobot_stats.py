"""The statistics by which LeRobot normalizes, for each episode and over all of them."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from trackpolicy.common.statistics import Summary, count_levels, level_figures

Stats = dict[str, list]  # by name, such as "mean"

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


class ArrayStats:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._overall = Summary(math.prod(shape))

    def add(self, values: np.ndarray) -> Stats:
        """Count an episode's values (T, ...), and return its own statistics."""
        episode = Summary(math.prod(self._shape))
        for summary in (episode, self._overall):
            summary.add(values.reshape(len(values), -1).astype(np.float64))
        return self._stats(episode)

    def overall(self) -> Stats:
        return self._stats(self._overall)

    def _stats(self, summary: Summary) -> Stats:
        figures = summary.figures(_QUANTILES).items()
        stats = {name: np.nan_to_num(v).reshape(self._shape).tolist() for name, v in figures}
        return stats | {"count": [summary.rows]}


class PixelStats:
    """Figures for each channel, on a scale of 0 to 1."""

    def __init__(self) -> None:
        self._counts, self._frames = np.zeros((3, 256), np.int64), 0
        self.last_episode: Stats = {}

    def counting(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Pass an episode's frames on. At their end, `last_episode` describes them."""
        counts, seen = np.zeros_like(self._counts), 0
        for frame in frames:
            counts, seen = counts + count_levels(frame), seen + 1
            yield frame
        self._counts += counts
        self._frames += seen
        self.last_episode = _from_counts(counts, seen)

    def overall(self) -> Stats:
        return _from_counts(self._counts, self._frames)


def _from_counts(counts: np.ndarray, frames: int) -> Stats:
    figures = level_figures(counts, _QUANTILES).items()
    return {name: (v / 255).reshape(3, 1, 1).tolist() for name, v in figures} | {"count": [frames]}
