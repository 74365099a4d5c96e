"""One stored episode."""

# Read-only properties stand for the attributes of Recording.
# mypy: disable-error-code="override"

import copy
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.recording import Recording, only_track_set
from trackpolicy.datasets.store import layout
from trackpolicy.datasets.store.digest import Digest, tracks_digest
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.part import Part
from trackpolicy.datasets.tracks import Segment, Tracks

Indices = Sequence[int] | np.ndarray | slice


class Episode(Recording):
    """A stored demonstration of T steps, read on demand."""

    def __init__(self, record: Record, part: Part, tracker_sets: Collection[str]) -> None:
        self.id, self.instruction = record.id, record.instruction
        self.fps, self.split = record.fps, record.split
        self._record = record
        self._part = part
        self._tracker_sets = tracker_sets

    def __len__(self) -> int:
        return self._record.length

    @property
    def cameras(self) -> list[str]:
        return list(self._part.schema.cameras)

    @property
    def keys(self) -> list[str]:
        return list(self._part.schema.arrays)

    @property
    def known_track_sets(self) -> list[str]:
        return list(self._part.schema.known_tracks)

    @property
    def columns(self) -> dict[str, list[str]]:
        arrays = self._part.schema.arrays
        return {key: list(array.columns) for key, array in arrays.items() if array.columns}

    @property
    def metadata(self) -> dict[str, Any]:
        return copy.deepcopy(self._part.as_written(self._record.start)[1])

    @property
    def timestamps(self) -> np.ndarray | None:
        if self._part.schema.timestamps:
            return self._part.timestamps.rows(*self._rows)
        return np.arange(len(self)) / self.fps if self.fps else None

    @property
    def track_sets(self) -> list[str]:
        made = [n for n in self._tracker_sets if self._rows[0] in self._part.tracks(n).metrics]
        return self._part.schema.known_tracks + made

    def array(self, key: str) -> np.ndarray:
        self._require("array", key, self.keys)
        return self._part.array(key).rows(*self._rows)

    def frame_size(self, camera: str) -> Size:
        self._require("camera", camera, self.cameras)
        return self._part.schema.cameras[camera].size

    def frames(self, camera: str, indices: Indices | None = None) -> np.ndarray:
        self._require("camera", camera, self.cameras)
        reader = self._part.camera(camera)
        steps = np.arange(*self._rows)
        try:
            chosen = indices if isinstance(indices, slice | np.ndarray | None) else list(indices)
            rows = steps if chosen is None else steps[chosen]
        except IndexError as error:
            raise IndexError(f"Episode {self.id} has {len(self)} steps: {error}") from None
        return reader.read(rows.tolist())

    def stream(self, camera: str, steps: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        for step in range(len(self)) if steps is None else steps:
            yield self.frames(camera, slice(step, step + 1))[0]

    def clip(self, camera: str) -> "Clip":
        """The frames as a sequence that decodes only what is indexed."""
        return Clip(self, camera)

    def segments(self, camera: str, name: str | None = None) -> list[Segment]:
        """A track set's segments, which are none if the set leaves this camera out."""
        self._require("camera", camera, self.cameras)
        reader = self._part.tracks(self._track_set(name)).camera(self._rows[0], camera)
        if reader is None:
            return []
        rows = reader.rows(self._rows[0])
        if any(row.start + row.length > len(self) for row in rows):
            raise layout.damaged(self._part.path, f"tracks go on after the end of {self.id}")
        return [reader.segment(row) for row in rows]

    def tracks(self, camera: str, name: str | None = None) -> Tracks:
        """A set of one segment, over all T steps. Before a late start, no point is visible."""
        segments = self.segments(camera, name)
        if len(segments) != 1:
            raise InputError(
                f"Episode {self.id} has {len(segments)} segments of tracks for camera {camera!r}, "
                "and tracks() needs exactly one. Use segments()."
            )
        return segments[0].over_episode(len(self))

    def track_metrics(self, name: str | None = None) -> dict[str, float]:
        """What was recorded while tracking, such as the distance from known points."""
        return dict(self._part.tracks(self._track_set(name)).metrics[self._rows[0]])

    def verify(self) -> None:
        """Raise InputError unless the frames, arrays and tracks are what was written."""
        record, schema = self._record, self._part.schema
        digest = Digest(schema, self.instruction, self.fps, *self._part.as_written(record.start))
        digest.add_arrays([self.array(key) for key in self.keys])
        digest.add_arrays([self._part.timestamps.rows(*self._rows)] if schema.timestamps else [])
        for name in schema.known_tracks:
            digest.add_tracks(self._segments_by_camera(name))
        for camera in self.cameras:
            for row in range(*self._rows):
                digest.add_frame(self._part.camera(camera).delimited(row))
        if digest.text() != record.digest:
            raise _changed(f"Episode {self.id}", self._part.path)
        for name in self.track_sets:
            found, tracks = tracks_digest(self._segments_by_camera(name)), self._part.tracks(name)
            if found != tracks.digests.get(record.start):
                is_known = name in schema.known_tracks  # which only ingest can write again
                folder = self._part.path if is_known else tracks.folder(record.start)
                raise _changed(f"The track set {name!r} of episode {self.id}", folder)

    def _segments_by_camera(self, name: str) -> dict[str, list[Segment]]:
        return {camera: self.segments(camera, name) for camera in self.cameras}

    @property
    def _rows(self) -> tuple[int, int]:
        return self._record.start, self._record.start + self._record.length

    def _track_set(self, name: str | None) -> str:
        name = name or only_track_set(self._tracker_sets)
        if failure := self._part.tracks(name).failures.get(self._rows[0]):
            raise InputError(
                f"Tracking failed on episode {self.id} ({failure}). Run the preparation again."
            )
        self._require("track set", name, self.track_sets)
        if self._rows[0] not in self._part.tracks(name).metrics:
            raise layout.damaged(self._part.path, f"it lacks the tracks {name!r} of {self.id}")
        return name


def _changed(what: str, folder: Path) -> InputError:
    return InputError(
        f"{what} differs from what was written. Delete {folder} and run the preparation again."
    )


class Clip:
    """One camera of an episode, indexed like an array of uint8 RGB (T, H, W, 3)."""

    def __init__(self, episode: Episode, camera: str) -> None:
        self.shape = (len(episode), *episode.frame_size(camera), 3)
        self._episode = episode
        self._camera = camera

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Indices) -> np.ndarray:
        if isinstance(index, int | np.integer):
            return self._episode.frames(self._camera, [int(index)])[0]
        return self._episode.frames(self._camera, index)
