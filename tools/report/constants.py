"""Columns that hold one value in every episode. The page lists them, and plots only the others."""

import numpy as np

from trackpolicy.datasets.recording import Recording

_WIDEST = 1024  # a vector with more columns is a map or an embedding


def column_names(recording: Recording, key: str, width: int) -> list[str]:
    names = recording.columns.get(key, [])
    return list(map(str, names if len(names) == width else range(width)))


class Constants:
    def __init__(self) -> None:
        self._values: dict[str, dict[str, float]] = {}  # by key and column; NaN once it has changed

    def add(self, recording: Recording, key: str, values: np.ndarray) -> None:
        if values.dtype.kind not in "biuf" or not 0 < values[:1].size <= _WIDEST:
            return
        values, known = values.reshape(len(values), -1), self._values.setdefault(key, {})
        own = np.where((values == values[0]).all(axis=0), values[0], np.nan).tolist()
        for name, value in zip(column_names(recording, key, len(own)), own, strict=True):
            known[name] = value if known.get(name, value) == value else np.nan

    def found(self) -> dict[str, dict[str, float]]:
        """Their values, by key and column."""
        return {
            key: constant
            for key, known in self._values.items()
            if (constant := {name: value for name, value in known.items() if np.isfinite(value)})
        }
