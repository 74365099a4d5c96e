"""A part's tracks under one name.

They are committed beside the frames by a rename of their own. Episodes whose tracking failed are
tried again into `name@1`, `name@2` and so on, so nothing committed ever changes.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.checks import all_typed, count, texts, typed
from trackpolicy.common.names import escape
from trackpolicy.datasets.store import layout
from trackpolicy.datasets.store.compact_tracks import BLOCK, blocks, read_block, rounded
from trackpolicy.datasets.store.digest import tracks_digest
from trackpolicy.datasets.store.metadata import attributes_of
from trackpolicy.datasets.tracks import Segment, Tracks

# Data type and row shape. `xy` and `visible` have a row for each point of each frame.
_ARRAYS = {
    "xy": ("float32", (2,)),
    "visible": ("bool", ()),
    "queries": ("float32", (3,)),
    "groups": ("uint16", ()),
}
_PACKED = ("xy", "visible")  # a compact set has `blocks` and `offsets` instead
_CONFIDENCE = "confidence"  # float32, with the rows of `visible`. Most sets have none


@dataclass
class EpisodeTracks:
    """The outcome of tracking one episode."""

    cameras: dict[str, list[Segment]] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    failure: str | None = None


class SegmentRow(NamedTuple):
    """A row of a camera's `segments` array."""

    episode: int  # the episode's first row in the part
    start: int  # the segment's first frame in the episode
    length: int
    points: int
    first_xy: int  # row of `xy` and `visible`
    first_query: int  # row of `queries` and `groups`


def attempt_folder(part: Path, name: str, attempt: int) -> Path:
    return part / "tracks" / (escape(name) + (f"@{attempt}" if attempt else ""))


def write_track_set(
    path: Path,
    episodes: Iterable[tuple[int, EpisodeTracks]],
    settings: dict[str, Any] | None = None,
    compact: bool = False,
) -> None:
    """Write the tracks of `episodes`, each given with its first row in the part."""
    outcomes = {}
    tables: dict[str, list[SegmentRow]] = {}
    groups: dict[str, int] = {}
    sizes: dict[str, list[int]] = defaultdict(list)  # of each camera's compact blocks
    arrays = {key: kind for key, kind in _ARRAYS.items() if not (compact and key in _PACKED)}
    for row, tracked in episodes:
        if compact:
            cameras = {name: [*map(rounded, some)] for name, some in tracked.cameras.items()}
            tracked = replace(tracked, cameras=cameras)
        digest = tracks_digest(tracked.cameras)
        outcomes[row] = {"metrics": tracked.metrics, "failure": tracked.failure, "digest": digest}
        for camera, segments in tracked.cameras.items():
            for segment in segments:
                table = tables.setdefault(camera, [])
                length, points = segment.visible.shape
                table.append(SegmentRow(row, segment.start, length, points, *_ends(table)))
                codes = [groups.setdefault(str(group), len(groups)) for group in segment.groups]
                values = vars(segment) | {"groups": codes}
                for key, (dtype, shape) in arrays.items():
                    rows = np.asarray(values[key], dtype).reshape(-1, *shape)
                    layout.append_rows(path / escape(camera) / key, rows)
                for block in blocks(segment) if compact else ():
                    layout.append_rows(path / escape(camera) / "blocks", np.frombuffer(block, "u1"))
                    sizes[camera].append(len(block))
                if segment.confidence is not None:
                    rows = np.asarray(segment.confidence, np.float32).ravel()
                    layout.append_rows(path / escape(camera) / _CONFIDENCE, rows)
    for camera, table in tables.items():
        folder = path / escape(camera)
        positions, points = _ends(table)
        for key, (dtype, shape) in arrays.items():
            total = positions if key in _PACKED else points
            layout.finish_array(folder / key, np.dtype(dtype), (total, *shape))
        if compact:
            layout.finish_array(folder / "blocks", np.dtype("uint8"), (sum(sizes[camera]),))
            layout.write_array(folder / "offsets", np.cumsum([0, *sizes[camera]]))
        if (folder / _CONFIDENCE).exists():
            layout.finish_array(folder / _CONFIDENCE, np.dtype("float32"), (positions,))
        layout.write_array(folder / "segments", np.array(table, np.int64))
        layout.write_group(folder, {"segment_fields": SegmentRow._fields})
    counts = {camera: len(table) for camera, table in tables.items()}
    attributes = {"episodes": outcomes, "cameras": counts, "groups": list(groups)}
    layout.write_group(path, attributes | ({"settings": settings} if settings else {}))


def _ends(table: list[SegmentRow]) -> tuple[int, int]:
    if not table:
        return 0, 0
    last = table[-1]
    return last.first_xy + last.length * last.points, last.first_query + last.points


class CameraTracks:
    """Reads one camera's segments out of one attempt."""

    def __init__(self, path: Path, segments: int, groups: list[str]) -> None:
        self._files = {key: layout.ArrayFile(path / key, *kind) for key, kind in _ARRAYS.items()}
        table = layout.ArrayFile(path / "segments", "int64", (len(SegmentRow._fields),))
        self._table = table.rows(0, segments)
        self._groups = np.array(groups, str)
        self._path = path
        self._check_table()
        file = path / _CONFIDENCE
        self._confidence = layout.ArrayFile(file, "float32", ()) if file.exists() else None
        self.is_compact = (path / "blocks").exists()
        if self.is_compact:
            self._blocks = layout.ArrayFile(path / "blocks", "uint8")
            self._offsets = layout.ArrayFile(path / "offsets", "int64")
            counts = -(-self._table[:, 2] // BLOCK)
            firsts = (np.cumsum(counts) - counts).tolist()
            self._first_block = dict(zip(self._table[:, 4].tolist(), firsts, strict=True))

    def rows(self, episode: int) -> list[SegmentRow]:
        return [SegmentRow(*row) for row in self._table[self._table[:, 0] == episode].tolist()]

    def span(self, row: SegmentRow, start: int, stop: int) -> Tracks:
        """Frames `start` to `stop` of a segment, counted from its own first frame."""
        if self.is_compact:
            return self._unpacked(row, start, stop)
        rows = row.first_xy + start * row.points, row.first_xy + stop * row.points
        shape = stop - start, row.points
        xy, visible = self._files["xy"].rows(*rows), self._files["visible"].rows(*rows)
        return Tracks(xy.reshape(*shape, 2), visible.reshape(shape))

    def confidence(self, row: SegmentRow, start: int, stop: int) -> np.ndarray | None:
        """(stop - start, N), which only found points have."""
        if not self._confidence:
            return None
        rows = row.first_xy + start * row.points, row.first_xy + stop * row.points
        return self._confidence.rows(*rows).reshape(stop - start, row.points)

    def segment(self, row: SegmentRow) -> Segment:
        tracks = self.span(row, 0, row.length)
        points = row.first_query, row.first_query + row.points
        queries = self._files["queries"].rows(*points)
        codes = self._files["groups"].rows(*points)
        if (codes >= len(self._groups)).any():
            raise layout.damaged(self._path, "a point is in a group that has no name")
        groups, confidence = self._groups[codes], self.confidence(row, 0, row.length)
        return Segment(tracks.xy, tracks.visible, row.start, queries, groups, confidence)

    def _unpacked(self, row: SegmentRow, start: int, stop: int) -> Tracks:
        numbers, own = range(start // BLOCK, -(-stop // BLOCK)), self._first_block[row.first_xy]
        offsets = self._offsets.rows(own + numbers.start, own + numbers.stop + 1).tolist()
        pieces = []
        for number, (first, end) in zip(numbers, pairwise(offsets), strict=True):
            frames = min(BLOCK, row.length - number * BLOCK)
            try:
                pieces.append(
                    read_block(self._blocks.bytes_at(first, end - first), frames, row.points)
                )
            except (RuntimeError, ValueError) as error:
                raise layout.damaged(self._blocks.path, error) from error
        kept = slice(start % BLOCK, start % BLOCK + stop - start)
        return Tracks(*(np.concatenate([getattr(p, key) for p in pieces])[kept] for key in _PACKED))

    def _check_table(self) -> None:
        """Each segment must begin where the one before it ends."""
        _, _, length, points, first_xy, first_query = self._table.T
        if not (
            (self._table >= 0).all()
            and (length > 0).all()
            and (first_xy == np.cumsum(length * points) - length * points).all()
            and (first_query == np.cumsum(points) - points).all()
        ):
            raise layout.damaged(self._path / "segments", "its rows do not add up")


class PartTracks:
    """All attempts at one set in one part. Episodes go by their first row in the part."""

    def __init__(self, part: Path, name: str) -> None:
        self.failures: dict[int, str] = {}
        self.metrics: dict[int, dict[str, float]] = {}  # of every tracked episode
        self.digests: dict[int, str | None] = {}  # likewise
        self._attempt_of: dict[int, tuple[Path, dict[str, Any]]] = {}
        self._readers: dict[tuple[Path, str], CameraTracks] = {}
        self.attempts = 0
        while (path := attempt_folder(part, name, self.attempts)).exists():
            self.attempts += 1
            with attributes_of(path) as attributes:
                self._add_attempt(path, attributes)

    def _add_attempt(self, path: Path, attributes: dict[str, Any]) -> None:
        texts("groups", attributes["groups"])
        for camera, segments in attributes["cameras"].items():
            count(f"the number of segments of {camera}", segments, 1)
        for key, outcome in attributes.pop("episodes").items():
            if (episode := int(key)) in self.metrics:
                continue
            if typed("failure", outcome["failure"], str | None):
                self.failures[episode] = outcome["failure"]
            else:
                all_typed("a metric", outcome["metrics"].values(), int | float)
                self.failures.pop(episode, None)
                self.metrics[episode] = outcome["metrics"]
                self.digests[episode] = outcome.get("digest")
                self._attempt_of[episode] = path, attributes

    def folder(self, episode: int) -> Path:
        """The attempt that holds a tracked episode."""
        return self._attempt_of[episode][0]

    def camera(self, episode: int, camera: str) -> CameraTracks | None:
        if episode not in self._attempt_of:
            return None
        path, attributes = self._attempt_of[episode]
        if camera not in attributes["cameras"]:
            return None
        if (path, camera) not in self._readers:
            self._readers[path, camera] = CameraTracks(
                path / escape(camera), attributes["cameras"][camera], attributes["groups"]
            )
        return self._readers[path, camera]
