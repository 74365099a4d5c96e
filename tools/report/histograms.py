"""Exact histograms over all episodes, as the page's JSON values."""

from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.tools.spool import Spool

_BINS = 40

Histogram = dict[str, Any]


def length_histogram(lengths: list[int]) -> Histogram:
    """Every bin holds the same number of whole lengths."""
    low, high = min(lengths), max(lengths)
    width = -(-(high - low + 1) // _BINS)
    counts = np.bincount((np.array(lengths) - low) // width)
    edges = low + width * np.arange(len(counts) + 1) if high > low else np.array([low, low])
    note = f"{low:,} to {high:,} steps, median {np.median(lengths):g}" if high > low else "constant"
    return _histogram("Episode length", note, "episode", edges, counts)


class ActionSteps:
    """The actions of all episodes, and the changes from one step to the next within each."""

    def __init__(self, columns: list[str], scratch: Path) -> None:
        self._columns, self._scratch = columns, scratch
        self._actions, self._changes = Spool(len(columns), scratch), Spool(len(columns), scratch)

    def add(self, actions: np.ndarray) -> None:
        """One episode's (T, A)."""
        self._actions.add(actions)
        with np.errstate(invalid="ignore"):
            self._changes.add(np.diff(actions.astype(np.float64), axis=0))

    def histograms(self, name: str) -> list[Histogram]:
        spread = self._actions.moments()["std"]
        distances = Spool(1, self._scratch)
        for changes in self._changes.blocks():
            distances.add(np.linalg.norm(changes / np.where(spread > 0, spread, 1), axis=1))
        title = f"Step-to-step {name} distance"
        found = _of_columns(distances, [title]) if distances.rows else []
        distances.close()
        for histogram in found:
            histogram["note"] += ", with each dimension divided by its std"
        return found + _of_columns(self._actions, [f"{name} {column}" for column in self._columns])

    def close(self) -> None:
        self._actions.close()
        self._changes.close()


def _of_columns(spool: Spool, titles: list[str]) -> list[Histogram]:
    moments = spool.moments()
    edges = [
        np.linspace(low, high, _BINS + 1 if high > low else 2)
        for low, high in zip(moments["min"], moments["max"], strict=True)
    ]
    counts = [np.zeros(len(bounds) - 1, int) for bounds in edges]
    for block in spool.blocks():
        for values, bounds, total in zip(block.T, edges, counts, strict=True):
            total += np.histogram(values[np.isfinite(values)], bounds)[0]
    histograms = []
    for column, title in enumerate(titles):
        mean, std = moments["mean"][column], moments["std"][column]
        notes = [f"mean {mean:.3g}, std {std:.3g}" if std else "constant"]
        if missing := spool.rows - counts[column].sum():
            notes = [*(notes if missing < spool.rows else []), f"{missing:,} not finite"]
        note = ", ".join(notes)
        histograms.append(_histogram(title, note, "step", edges[column], counts[column]))
    return histograms


def _histogram(
    title: str, note: str, unit: str, edges: np.ndarray, counts: np.ndarray
) -> Histogram:
    return {"title": title, "note": note, "unit": unit, "edges": edges, "counts": counts}
