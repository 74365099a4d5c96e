"""`inspect`'s statistics of an array, a camera or a text, as JSON values."""

import math
from collections import Counter
from typing import Any

import numpy as np

from trackpolicy.common.statistics import Figures, Summary, count_levels, level_figures

_MAX_COLUMNS = 1024  # a wider array, such as a depth map, is summarised as a whole only
_MEDIAN = {"median": 0.5}
_NONE = dict.fromkeys(["min", "max", "mean", "std", "median"])


class ArraySummary:
    """Statistics over steps, for each column and overall."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._overall = shape, Summary(1)
        self._columns = Summary(width) if 0 < (width := math.prod(shape)) <= _MAX_COLUMNS else None

    def add(self, values: np.ndarray) -> None:
        values = values.astype(np.uint8) if values.dtype == bool else values
        self._overall.add(values.reshape(-1, 1))
        if self._columns:
            self._columns.add(values.reshape(len(values), -1))

    def result(self) -> dict[str, Any]:
        """NaN and infinite values are counted, and left out of the figures."""
        whole = self._overall
        overall = _shaped(whole.figures(_MEDIAN), ()) if whole.rows else _NONE
        columns = _shaped(self._columns.figures(_MEDIAN), self._shape) if self._columns else overall
        return columns | {"overall": overall, "not_finite": whole.rows - int(whole.counts[0])}


class FrameSummary:
    """Statistics of uint8 RGB frames, for each channel and overall."""

    def __init__(self) -> None:
        self._counts = np.zeros((3, 256), np.int64)

    def add(self, frame: np.ndarray) -> None:
        self._counts += count_levels(frame)

    def result(self) -> dict[str, Any]:
        if not self._counts.any():
            return {name: [None] * 3 for name in _NONE} | {"overall": _NONE, "not_finite": 0}
        overall = _shaped(level_figures(self._counts.sum(axis=0)[None], _MEDIAN), ())
        channels = _shaped(level_figures(self._counts, _MEDIAN), (3,))
        return channels | {"overall": overall, "not_finite": 0}


class TextSummary:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, values: np.ndarray) -> None:
        self._counts.update(values.ravel().tolist())

    def result(self) -> dict[str, Any]:
        return {"unique": len(self._counts), "empty": self._counts[""]}


def _shaped(figures: Figures, shape: tuple[int, ...]) -> dict[str, Any]:
    known = {name: np.where(np.isnan(v), None, v) for name, v in figures.items()}  # type: ignore
    return {name: values.reshape(shape).tolist() for name, values in known.items()}
