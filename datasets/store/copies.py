"""Finding the stored copy of an episode that has been renamed or renumbered."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.identity import is_numbering
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.spec.schema import Schema
from trackpolicy.datasets.store.digest import Digest
from trackpolicy.datasets.store.episode import Episode
from trackpolicy.datasets.store.index import Record, read_part
from trackpolicy.datasets.store.part import Part


class StoredCopies:
    """The copies in some parts, superseded ones too. Each is read at most once, when it may fit."""

    def __init__(self, root: Path, parts: Iterable[str]) -> None:
        self._paths = [root / "parts" / name for name in parts]
        self._by_digest: dict[int, dict[str, list[tuple[Record, Part]]]] = {}  # by length
        self._frames: dict[Record, bytes] = {}

    def __bool__(self) -> bool:
        return bool(self._paths)

    def find(self, episode: SourceEpisode, schema: Schema, frames: bytes) -> Record | None:
        """`frames` is the SHA-256 of the encoded frames, camera by camera."""
        if episode.length not in self._by_digest:
            copies = self._by_digest[episode.length] = defaultdict(list)
            for record, part in self._by_length[episode.length]:
                with suppress(InputError):  # a damaged copy does not count
                    copies[
                        _digest_without_frames(without_frames(record, part), part.schema)
                    ].append((record, part))
        alike = self._by_digest[episode.length]
        for record, part in alike.get(_digest_without_frames(episode, schema), ()) if alike else ():
            with suppress(InputError):
                if self._frames_of(record, part) == frames:
                    return record
        return None

    @cached_property
    def _by_length(self) -> dict[int, list[tuple[Record, Part]]]:
        copies = defaultdict(list)
        for path in self._paths:
            schema, rows, records = read_part(path)
            if schema:
                part = Part(path, schema, rows)
                for record in records:
                    copies[record.length].append((record, part))
        return copies

    def _frames_of(self, record: Record, part: Part) -> bytes:
        if record not in self._frames:
            digest = hashlib.sha256()
            for camera in part.schema.cameras:
                for row in range(record.start, record.start + record.length):
                    digest.update(part.camera(camera).delimited(row))
            self._frames[record] = digest.digest()
        return self._frames[record]


def _digest_without_frames(episode: SourceEpisode, schema: Schema) -> str:
    """Of all but the frames, the numbering and the split."""
    metadata = {key: value for key, value in episode.metadata.items() if not is_numbering(key)}
    digest = Digest(schema, episode.instruction, episode.fps, metadata)
    digest.add_arrays([episode.arrays[key] for key in schema.arrays if not is_numbering(key)])
    digest.add_arrays([] if episode.timestamps is None else [episode.timestamps])
    for name in schema.known_tracks:
        digest.add_tracks(episode.tracks[name])
    return digest.text()


def without_frames(record: Record, part: Part) -> SourceEpisode:
    episode = Episode(record, part, ())
    return SourceEpisode(
        len(episode),
        arrays={key: episode.array(key) for key in episode.keys},
        instruction=episode.instruction,
        fps=episode.fps,
        timestamps=episode.timestamps if part.schema.timestamps else None,
        metadata=episode.metadata,
        tracks={
            name: {camera: episode.segments(camera, name) for camera in episode.cameras}
            for name in episode.known_track_sets
        },
    )
