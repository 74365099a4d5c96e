"""Exact histograms over all episodes, as the page's JSON values."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.statistics import Summary

_BINS = 40
_BLOCK_VALUES = 2**20

Histogram = dict[str, Any]


def length_histogram(lengths: list[int]) -> Histogram:
    """Every bin holds the same number of whole lengths."""
    low, high = min(lengths), max(lengths)
    width = -(-(high - low + 1) // _BINS)
    counts = np.bincount((np.array(lengths) - low) // width)
    edges = low + width * np.arange(len(counts) + 1) if high > low else np.array([low, low])
    note = f"{low:,} to {high:,} steps, median {np.median(lengths):g}" if high > low else "constant"
    return _histogram("Episode length", note, "episode", edges, counts)


class _Rows:
    """Rows that wait in a nameless file, since the edges of their bins come from all of them."""

    def __init__(self, columns: int, folder: Path) -> None:
        self.summary, self._columns = Summary(columns), columns
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, values: np.ndarray) -> None:
        values = values.astype(np.float64)
        self.summary.add(values)
        self._file.write(values.tobytes())

    def moments(self) -> dict[str, np.ndarray]:
        return {name: np.nan_to_num(values) for name, values in self.summary.figures().items()}

    def blocks(self) -> Iterator[np.ndarray]:
        """float64 (rows, columns)"""
        self._file.seek(0)
        while block := self._file.read(8 * self._columns * max(1, _BLOCK_VALUES // self._columns)):
            yield np.frombuffer(block).reshape(-1, self._columns)

    def close(self) -> None:
        self._file.close()


class ActionSteps:
    """The actions of all episodes, and the changes from one step to the next within each."""

    def __init__(self, columns: list[str], scratch: Path) -> None:
        self._columns, self._scratch = columns, scratch
        self._actions, self._changes = _Rows(len(columns), scratch), _Rows(len(columns), scratch)

    def add(self, actions: np.ndarray) -> None:
        """One episode's (T, A)."""
        self._actions.add(actions)
        with np.errstate(invalid="ignore"):
            self._changes.add(np.diff(actions.astype(np.float64), axis=0))

    def histograms(self, name: str) -> list[Histogram]:
        spread = self._actions.moments()["std"]
        distances = _Rows(1, self._scratch)
        for changes in self._changes.blocks():
            distances.add(
                np.linalg.norm(changes / np.where(spread > 0, spread, 1), axis=1)[:, None]
            )
        title = f"Step-to-step {name} distance"
        found = _of_columns(distances, [title]) if distances.summary.rows else []
        distances.close()
        for histogram in found:
            histogram["note"] += ", with each dimension divided by its std"
        own = _of_columns(self._actions, [f"{name} {column}" for column in self._columns])
        return found + [each for each in own if each["note"] != "constant"]

    def close(self) -> None:
        self._actions.close()
        self._changes.close()


def _of_columns(rows: _Rows, titles: list[str]) -> list[Histogram]:
    moments = rows.moments()
    edges = [
        np.linspace(low, high, _BINS + 1 if high > low else 2)
        for low, high in zip(moments["min"], moments["max"], strict=True)
    ]
    counts = [np.zeros(len(bounds) - 1, int) for bounds in edges]
    for block in rows.blocks():
        for values, bounds, total in zip(block.T, edges, counts, strict=True):
            total += np.histogram(values[np.isfinite(values)], bounds)[0]
    histograms = []
    for column, title in enumerate(titles):
        mean, std = moments["mean"][column], moments["std"][column]
        notes = [f"mean {mean:.3g}, std {std:.3g}" if std else "constant"]
        if missing := rows.summary.rows - counts[column].sum():
            notes = [*(notes if missing < rows.summary.rows else []), f"{missing:,} not finite"]
        note = ", ".join(notes)
        histograms.append(_histogram(title, note, "step", edges[column], counts[column]))
    return histograms


def _histogram(
    title: str, note: str, unit: str, edges: np.ndarray, counts: np.ndarray
) -> Histogram:
    return {"title": title, "note": note, "unit": unit, "edges": edges, "counts": counts}
