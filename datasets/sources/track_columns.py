"""Track segments as arrays with a row for each step, which is all that other formats can hold.

Each point takes one of N slots for as long as its segment lasts; a later segment reuses them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trackpolicy.datasets.tracks import Segment

UNTRACKED = -1  # the `point_id` of a slot that is not in use


def track_key(name: str, camera: str, field: str) -> str:
    """The array's name. It is not under `observation`, since tracks have seen the future."""
    return f"tracks.{name}.{camera}.{field}"


def slots_needed(segments: Sequence[Segment]) -> int:
    return max((span.stop for span in _slots(segments)), default=0)


def to_columns(segments: Sequence[Segment], steps: int, slots: int) -> dict[str, np.ndarray]:
    """`xy` (T, N, 2), `visible` (T, N), and `point_id` (T, N), counted through the episode."""
    xy = np.zeros((steps, slots, 2), np.float32)
    visible = np.zeros((steps, slots), bool)
    point_id = np.full((steps, slots), UNTRACKED, np.int32)
    first = 0
    for segment, span in zip(segments, _slots(segments), strict=True):
        cells = slice(segment.start, segment.start + len(segment)), span
        xy[cells], visible[cells] = segment.xy, segment.visible
        point_id[cells] = np.arange(first, first := first + len(segment.queries))
    return {"xy": xy, "visible": visible, "point_id": point_id}


def describe(segments: Sequence[Segment]) -> list[dict[str, Any]]:
    """What `from_columns` needs beside the arrays, as JSON values."""
    return [
        {
            "start": int(segment.start),
            "length": len(segment),
            "slot": span.start,
            "queries": segment.queries.tolist(),
            "groups": segment.groups.tolist(),
        }
        for segment, span in zip(segments, _slots(segments), strict=True)
    ]


def from_columns(
    xy: np.ndarray, visible: np.ndarray, description: Sequence[dict[str, Any]]
) -> list[Segment]:
    segments = []
    for part in description:
        queries = np.array(part["queries"], np.float32).reshape(-1, 3)
        start, slot = part["start"], part["slot"]
        cells = slice(start, start + part["length"]), slice(slot, slot + len(queries))
        groups = np.array(part["groups"], str)
        segments.append(Segment(xy[cells], visible[cells], start, queries, groups))
    return segments


def _slots(segments: Sequence[Segment]) -> list[slice]:
    """For each segment, the lowest run of slots that is free throughout it."""
    spans: dict[int, slice] = {}
    running: list[int] = []
    for index in sorted(range(len(segments)), key=lambda index: segments[index].start):
        start, points = segments[index].start, len(segments[index].queries)
        running = [i for i in running if segments[i].start + len(segments[i]) > start]
        first = 0
        for taken in sorted(spans[i].indices(2**62) for i in running):
            if first + points > taken[0]:
                first = max(first, taken[1])
        spans[index] = slice(first, first + points)
        running.append(index)
    return [spans[index] for index in range(len(segments))]
