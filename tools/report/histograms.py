"""Exact histograms over all episodes, as the page's JSON values."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from trackpolicy.common.statistics import Summary

_BINS = 40

Histogram = dict[str, Any]
# Read more than once, since the edges of the bins come from all rows. Each is float64 (T, columns).
_Blocks = Callable[[], Iterable[np.ndarray]]


def length_histogram(lengths: list[int]) -> Histogram:
    """Every bin holds the same number of whole lengths."""
    low, high = min(lengths), max(lengths)
    width = -(-(high - low + 1) // _BINS)
    counts = np.bincount((np.array(lengths) - low) // width)
    edges = low + width * np.arange(len(counts) + 1) if high > low else np.array([low, low])
    note = f"{low:,} to {high:,} steps, median {np.median(lengths):g}" if high > low else "constant"
    return _histogram("Episode length", note, "episode", edges, counts)


def action_histograms(name: str, columns: list[str], actions: _Blocks) -> list[Histogram]:
    """Of the distance from each step to the next, and of each column that varies."""
    summary = _summary(actions, len(columns))
    spread = np.nan_to_num(summary.figures()["std"])

    def distances() -> Iterator[np.ndarray]:
        for action in actions():
            with np.errstate(invalid="ignore"):
                changes = np.diff(action, axis=0) / np.where(spread > 0, spread, 1)
            yield np.linalg.norm(changes, axis=1, keepdims=True)

    moves = _summary(distances, 1)
    found = _of_columns(distances, moves, [f"Step-to-step {name} distance"]) if moves.rows else []
    for histogram in found:
        histogram["note"] += ", with each dimension divided by its std"
    own = _of_columns(actions, summary, [f"{name} {column}" for column in columns])
    return found + [each for each in own if each["note"] != "constant"]


def _summary(blocks: _Blocks, columns: int) -> Summary:
    summary = Summary(columns)
    for block in blocks():
        summary.add(block)
    return summary


def _of_columns(blocks: _Blocks, summary: Summary, titles: list[str]) -> list[Histogram]:
    moments = {name: np.nan_to_num(values) for name, values in summary.figures().items()}
    edges = [
        np.linspace(low, high, _BINS + 1 if high > low else 2)
        for low, high in zip(moments["min"], moments["max"], strict=True)
    ]
    counts = [np.zeros(len(bounds) - 1, int) for bounds in edges]
    for block in blocks():
        for values, bounds, total in zip(block.T, edges, counts, strict=True):
            total += np.histogram(values[np.isfinite(values)], bounds)[0]
    histograms = []
    for column, title in enumerate(titles):
        mean, std = moments["mean"][column], moments["std"][column]
        notes = [f"mean {mean:.3g}, std {std:.3g}" if std else "constant"]
        if missing := summary.rows - counts[column].sum():
            notes = [*(notes if missing < summary.rows else []), f"{missing:,} not finite"]
        note = ", ".join(notes)
        histograms.append(_histogram(title, note, "step", edges[column], counts[column]))
    return histograms


def _histogram(
    title: str, note: str, unit: str, edges: np.ndarray, counts: np.ndarray
) -> Histogram:
    return {"title": title, "note": note, "unit": unit, "edges": edges, "counts": counts}
