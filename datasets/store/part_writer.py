"""Building parts out of a source's episodes."""

import hashlib
import itertools
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from trackpolicy.common.checks import MALFORMED
from trackpolicy.common.errors import InputError
from trackpolicy.common.files import json_value
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.names import escape
from trackpolicy.datasets.guards import as_input_error
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.spec.schema import ArraySchema, CameraSchema, Schema
from trackpolicy.datasets.store import layout
from trackpolicy.datasets.store.codecs import CODECS
from trackpolicy.datasets.store.copies import StoredCopies
from trackpolicy.datasets.store.digest import Digest
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.store.index import Record, check_records
from trackpolicy.datasets.store.track_sets import EpisodeTracks, write_track_set
from trackpolicy.datasets.tracks import Segment, inside


def part_name(records: list[Record]) -> str:
    """Equal work gets equal names, so of two jobs that do it, the second finds it done."""
    return f"{min(record.position for record in records):06d}-{stable_hash(records)[:8]}"


class FrameWriter:
    """Appends encoded frames to a camera's file, and can take the last ones back."""

    def __init__(self, path: Path, schema: CameraSchema) -> None:
        self._codec = CODECS[schema.codec](path, schema.size)
        self._offsets = [0]
        self._file = self._codec.data.path
        self._file.parent.mkdir(parents=True)
        self._file.touch()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def extend(self, frames: Iterable[bytes]) -> None:
        with self._file.open("ab") as file:
            for frame in frames:
                file.write(frame)
                self._offsets.append(self._offsets[-1] + len(frame))

    def truncate(self, frames: int) -> None:
        del self._offsets[frames + 1 :]
        with self._file.open("ab") as file:
            file.truncate(self._offsets[-1])

    def finish(self) -> None:
        layout.write_group(self._codec.path)
        self._codec.finish(np.array(self._offsets, np.int64))


class PartDraft:
    """A part under construction. Frames stream to disk; the rest waits in memory."""

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path = path
        self.schema = schema
        self.records: list[Record] = []
        self.rows = 0
        self.frames = {
            name: FrameWriter(path / "cameras" / escape(name), camera)
            for name, camera in schema.cameras.items()
        }
        self._episodes: list[SourceEpisode] = []

    def accept(self, record: Record, episode: SourceEpisode) -> None:
        """Keep the episode whose frames were just appended."""
        self.records.append(record._replace(start=self.rows))
        self._episodes.append(replace(episode, cameras={}))  # lets go of the source's frames
        self.rows += episode.length

    def drop_unaccepted_frames(self) -> None:
        for writer in self.frames.values():
            if len(writer) != self.rows:
                writer.truncate(self.rows)

    def finish(self) -> str:
        """Complete the folder, and return the name that the part must have."""
        name = part_name(self.records)
        self.records = [record._replace(part=name) for record in self.records]
        for group in ("arrays", "cameras", "tracks"):
            layout.write_group(self.path / group)
        for writer in self.frames.values():
            writer.finish()
        for key in self.schema.arrays:
            values = np.concatenate([episode.arrays[key] for episode in self._episodes])
            layout.write_array(self.path / "arrays" / escape(key), values)
        if self.schema.timestamps:
            times = np.concatenate([np.asarray(episode.timestamps) for episode in self._episodes])
            layout.write_array(self.path / "timestamps", times)
        ends = np.cumsum([record.length for record in self.records])
        layout.write_array(self.path / "episode_ends", ends)
        pairs = list(zip(self.records, self._episodes, strict=True))
        for known in self.schema.known_tracks:
            tracks = [(r.start, EpisodeTracks(episode.tracks[known])) for r, episode in pairs]
            write_track_set(self.path / "tracks" / escape(known), tracks)
        attributes = {
            "schema": asdict(self.schema),
            "rows": self.rows,
            "records": [record._asdict() for record in self.records],
            "metadata": {record.id: episode.metadata for record, episode in pairs},
        }
        layout.write_group(self.path, attributes)
        return name


class PartBuilder:
    """Sorts episodes into one draft for each schema, under `folder`."""

    def __init__(self, folder: Path, encoder: FrameEncoder, copies: StoredCopies) -> None:
        self._copies = copies
        self.drafts: list[PartDraft] = []
        self._folder = folder
        self._encoder = encoder

    def add(self, record: Record, episode: SourceEpisode) -> Record | None:
        """Add the episode, or return `record` pointed at a copy that the store has already.

        An error leaves the drafts as they were.
        """
        episode = _normalised(episode)
        streams = {name: self._encoder.encode(name, cam) for name, cam in episode.cameras.items()}
        cameras = {name: schema for name, (schema, _) in streams.items()}
        episode.tracks = {name: _moved(known, cameras) for name, known in episode.tracks.items()}
        candidate = record._replace(
            part="",
            length=episode.length,
            split=episode.split,
            fps=episode.fps,
            instruction=episode.instruction,
        )
        draft = self._draft(_readable(_schema(episode, cameras), candidate))
        schema = draft.schema
        digest = Digest(schema, episode.instruction, episode.fps, episode.split, episode.metadata)
        digest.add_arrays([episode.arrays[key] for key in schema.arrays])
        digest.add_arrays([] if episode.timestamps is None else [episode.timestamps])
        for name in schema.known_tracks:
            digest.add_tracks(episode.tracks[name])
        frames = hashlib.sha256()

        def hashed(frame: bytes) -> bytes:
            frames.update(frame if self._copies else b"")
            return digest.add_frame(frame)

        try:
            for name, writer in draft.frames.items():
                writer.extend(map(hashed, streams[name][1]))
                _require_length(f"Camera {name!r}", len(writer) - draft.rows, episode.length)
            is_same = digest.text() == record.digest
            if copy := record if is_same else self._copies.find(episode, schema, frames.digest()):
                return candidate._replace(part=copy.part, start=copy.start, digest=copy.digest)
            draft.accept(candidate._replace(digest=digest.text()), episode)
            return None
        finally:
            draft.drop_unaccepted_frames()

    def _draft(self, schema: Schema) -> PartDraft:
        for draft in self.drafts:
            if draft.schema == schema:
                return draft
        self.drafts.append(PartDraft(self._folder / str(len(self.drafts)), schema))
        return self.drafts[-1]


def _normalised(episode: SourceEpisode) -> SourceEpisode:
    """A checked copy, with every value in the form in which it is read back."""
    if episode.length < 1:
        raise InputError("The episode has no steps. Remove or exclude it.")
    arrays = {key: _storable(key, np.asarray(values)) for key, values in episode.arrays.items()}
    times = None if episode.timestamps is None else np.asarray(episode.timestamps, np.float64)
    for key, values in arrays.items():
        _require_length(f"Array {key!r}", len(values), episode.length)
    if times is not None:
        _require_length("The list of timestamps", times.size, episode.length)
    for name, cameras in episode.tracks.items():
        for segment in itertools.chain(*cameras.values()):
            if not 0 <= segment.start < segment.start + len(segment) <= episode.length:
                raise InputError(
                    f"The tracks {name!r} cover {len(segment)} frames from frame {segment.start}, "
                    f"but the episode has {episode.length} steps. Repair or exclude the episode."
                )
    return replace(
        episode,
        length=int(episode.length),
        arrays=arrays,
        timestamps=None if times is None else times.ravel(),
        fps=float(episode.fps) if episode.fps else None,
        metadata=json.loads(json.dumps(dict(episode.metadata), default=json_value)),
    )


def _readable(schema: Schema, record: Record) -> Schema:
    """`schema`, once it and `record` pass the reader's checks. Else one would spoil the store."""
    fix = "Correct the reader or the mapping."
    with as_input_error(MALFORMED, "The episode cannot be stored", fix):
        check_records([record])
        Schema.from_json(asdict(schema))
    return schema


def _storable(key: str, values: np.ndarray) -> np.ndarray:
    if values.ndim == 0 or values.dtype.kind not in "biufUOT":
        raise InputError(
            f"Array {key!r} is {values.dtype} {values.shape}, not numbers or text for each step. "
            "Leave it out with mapping.arrays."
        )
    if values.dtype.kind in "UOT":
        return np.array(values.tolist(), str)
    # A copy, because a view would keep all of the source's buffer alive until the commit.
    return np.array(values, values.dtype.newbyteorder("="))


def _require_length(what: str, found: int, steps: int) -> None:
    if found != steps:
        raise InputError(
            f"{what} has {found} entries, but the episode has {steps} steps. "
            "Repair or exclude the episode."
        )


def _schema(episode: SourceEpisode, cameras: dict[str, CameraSchema]) -> Schema:
    arrays = {
        key: ArraySchema(
            "str" if values.dtype.kind == "U" else values.dtype.name,
            values.shape[1:],
            list(episode.columns[key]) if episode.columns.get(key) else None,
        )
        for key, values in episode.arrays.items()
    }
    return Schema(cameras, arrays, episode.timestamps is not None, list(episode.tracks))


def _moved(
    known: dict[str, list[Segment]], cameras: dict[str, CameraSchema]
) -> dict[str, list[Segment]]:
    """Known tracks in the pixels of the stored frames."""

    def move(segment: Segment, camera: CameraSchema) -> Segment:
        xy = camera.transform.points(segment.xy, camera.source_size)
        queries = segment.queries.astype(np.float32)
        queries[:, 1:] = camera.transform.points(queries[:, 1:], camera.source_size)
        cropped = inside(segment.xy, camera.source_size) & ~inside(xy, camera.size)
        return replace(segment, xy=xy, visible=segment.visible & ~cropped, queries=queries)

    return {
        name: [move(segment, cameras[name]) for segment in segments]
        for name, segments in known.items()
        if name in cameras
    }
