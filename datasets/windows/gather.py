"""Reading chosen steps of many episodes into one array."""

import math
import weakref
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size, resize
from trackpolicy.datasets.spec.image_points import ImagePoints, pack_points
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.part import Part

_spare: deque[bytearray] = deque(maxlen=8)


def gather_frames(
    parts: list[Part], camera: str, rows: np.ndarray, size: Size
) -> tuple[np.ndarray, np.ndarray]:
    """uint8 (B, T, H, W, 3) for `rows` (B, T), and which of the B parts have the camera."""
    clips = _recycled((*rows.shape, *size, 3))
    present = np.ones(len(parts), bool)
    for number, (part, clip_rows) in enumerate(zip(parts, rows.tolist(), strict=True)):
        if camera not in part.schema.cameras:
            present[number], clips[number] = False, 0
        elif (codec := part.camera(camera)).size == size:
            codec.read(clip_rows, clips[number])
        else:
            stored = codec.read(clip_rows, np.empty((len(clip_rows), *codec.shape), np.uint8))
            for step, frame in enumerate(stored):
                clips[number, step] = resize(frame, size)
    return clips, present


def _recycled(shape: tuple[int, ...]) -> np.ndarray:
    """Uninitialised uint8, in the memory of an earlier batch to which nothing refers any more.

    The allocator would hand so large a block back to the system, and touching fresh pages costs
    up to half as much as decoding into them.
    """
    size, memory = math.prod(shape), None
    with suppress(IndexError):  # another thread took the last one
        for _ in range(len(_spare)):
            if len(spare := _spare.popleft()) == size:
                memory = spare
                break
            _spare.append(spare)
    if memory is None:
        memory = bytearray(size)  # were it an array, views would refer to it and not to `array`
    array = np.ndarray(shape, np.uint8, memory)
    weakref.finalize(array, _spare.append, memory)  # views and tensors keep `array` alive
    return array


class ArrayGatherer:
    """One array of some episodes, as float32 of `shape`, with zeros for what an episode lacks."""

    def __init__(
        self,
        store: EpisodeStore,
        records: list[Record],
        key: str,
        shape: tuple[int, ...],
        in_memory: bool,
    ) -> None:
        """`in_memory` reads it all on first use, which makes a batch one indexing operation."""
        self._store, self._records, self._key = store, records, key
        self._shape, self._in_memory = shape, in_memory

    def __call__(self, episodes: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `episodes` (B,) and rising `steps` (B, T): the values, and their true widths (B,)."""
        if self._in_memory:
            table, starts, widths = self._table
            values, widths = table.take(starts[episodes, None] + steps, axis=0), widths[episodes]
        else:
            values = np.zeros((*steps.shape, math.prod(self._shape)), np.float32)
            widths = np.zeros(len(steps), np.int64)
            offsets = steps - steps[:, :1]
            spans = zip(episodes.tolist(), steps[:, [0, -1]].tolist(), strict=True)
            for number, (episode, (first, last)) in enumerate(spans):
                block = self._read(self._records[episode], first, last + 1)
                widths[number] = width = block.shape[1]
                values[number, :, :width] = block.take(offsets[number], axis=0)
        return values.reshape(*steps.shape, *self._shape), widths

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All steps end to end, with each episode's first row and width."""
        bounds = np.cumsum([0, *(record.length for record in self._records)])
        table = np.zeros((bounds[-1], math.prod(self._shape)), np.float32)
        widths = np.zeros(len(self._records), np.int64)
        for number, record in enumerate(self._records):
            block = self._read(record, 0, record.length)
            widths[number] = width = block.shape[1]
            table[bounds[number] : bounds[number + 1], :width] = block
        return table, bounds[:-1], widths

    def _read(self, record: Record, first: int, stop: int) -> np.ndarray:
        """(stop - first, width)"""
        part = self._store.part(record.part)
        if self._key not in part.schema.arrays:
            return np.empty((stop - first, 0))
        rows = part.array(self._key).rows(record.start + first, record.start + stop)
        return rows.reshape(stop - first, -1)


class PointGatherer(ArrayGatherer):
    """The N points that a track set has on the camera `key`, packed as (N, 4)."""

    def __init__(self, points: ImagePoints, size: Size, *arguments: Any) -> None:
        """`size` is that of the stored frames whose pixels they are given in."""
        super().__init__(*arguments)
        self._points, self._size = points, size

    def _read(self, record: Record, first: int, stop: int) -> np.ndarray:
        part, points, count = self._store.part(record.part), self._points, self._shape[0]
        assert points.track_set
        if points.names and self._key in part.schema.cameras:
            self._store.episode(record).track_metrics(
                points.track_set
            )  # raises if they are lacking
        reader = part.tracks(points.track_set).camera(record.start, self._key)
        if not (reader and (rows := reader.rows(record.start))):
            return np.empty((stop - first, 0))
        if [(row.start, row.length, row.points) for row in rows] != [(0, record.length, count)]:
            raise InputError(
                f"In episode {record.id}, {points.track_set!r} is not {count} points from the "
                "first step to the last. Exclude it, or use a set whose points never change."
            )
        span, confidence = (
            reader.span(rows[0], first, stop),
            reader.confidence(rows[0], first, stop),
        )
        xy = points.to_pixels(part.schema.cameras[self._key].size, self._size).invert(span.xy)
        if confidence is None:  # a source's points, which a projection may put anywhere
            xy, confidence = np.nan_to_num(xy).clip(0, np.array(self._size[::-1]) - 1), span.visible
        return pack_points(xy, confidence, span.visible).reshape(stop - first, -1)
