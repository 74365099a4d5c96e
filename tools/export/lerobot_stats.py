"""The statistics by which LeRobot normalizes, for each episode and over all of them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from trackpolicy.tools.spool import QUANTILES, Spool

Stats = dict[str, list]  # by name, such as "mean"


class ArrayStats:
    def __init__(self, shape: tuple[int, ...], scratch: Path) -> None:
        self._shape = shape
        self._spool = Spool(int(np.prod(shape)), scratch)

    def add(self, values: np.ndarray) -> Stats:
        """Count an episode's values (T, ...), and return its own statistics."""
        self._spool.add(values)
        rows = values.reshape(len(values), *self._shape).astype(np.float64)
        finite = rows if np.isfinite(rows).all() else np.ma.masked_invalid(rows)
        names = ("min", "max", "mean", "std")
        stats = {name: np.ma.filled(getattr(finite, name)(axis=0), 0).tolist() for name in names}
        return stats | {"count": [len(rows)]}

    def overall(self) -> Stats:
        figures = self._spool.moments() | self._spool.quantiles()
        stats = {name: values.reshape(self._shape).tolist() for name, values in figures.items()}
        return stats | {"count": [self._spool.rows]}

    def close(self) -> None:
        self._spool.close()


class PixelStats:
    """Exact figures for each channel, on a scale of 0 to 1, from counts of the 256 levels."""

    def __init__(self) -> None:
        self._counts, self._frames = np.zeros((3, 256)), 0
        self.last_episode: Stats = {}

    def counting(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Pass an episode's frames on. At their end, `last_episode` describes them."""
        counts, seen = np.zeros((3, 256)), 0
        for frame in frames:
            for channel in range(3):
                counts[channel] += cv2.calcHist([frame], [channel], None, [256], [0, 256]).ravel()
            seen += 1
            yield frame
        self._counts += counts
        self._frames += seen
        self.last_episode = _from_counts(counts, seen, {})

    def overall(self) -> Stats:
        return _from_counts(self._counts, self._frames, QUANTILES)


def _from_counts(counts: np.ndarray, frames: int, quantiles: dict[str, float]) -> Stats:
    levels, shares = np.arange(256) / 255, counts / counts.sum(axis=1, keepdims=True)
    mean = shares @ levels
    figures = {
        "min": levels[(counts > 0).argmax(axis=1)],
        "max": levels[255 - (counts[:, ::-1] > 0).argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)),
    }
    for name, share in quantiles.items():
        figures[name] = levels[(shares.cumsum(axis=1) >= share).argmax(axis=1)]
    stats = {name: values.reshape(3, 1, 1).tolist() for name, values in figures.items()}
    return stats | {"count": [frames]}
