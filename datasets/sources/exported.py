"""Reading our own exports back as they were.

Other formats rename keys and have no place for ids, splits or track segments. An export keeps
those in one file beside its data, which other tools ignore.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.checks import MALFORMED
from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.guards import as_input_error
from trackpolicy.datasets.sources.base import EpisodeRef, Source, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.sources.track_columns import from_columns, track_key
from trackpolicy.datasets.tracks import Segment

log = logging.getLogger(__name__)

NOTES = "trackpolicy.notes"  # Parquet, under a name that no loader takes for data
NOTES_VERSION = 1
NOTES_AT_ONCE = 16  # episodes in a row group


@dataclass(frozen=True)
class Renaming:
    """What an export calls each camera and array, and the arrays that its format adds."""

    names: dict[str, str]
    added: list[str] = field(default_factory=list)
    track_sets: dict[str, str] = field(default_factory=dict)  # in a format with a place for them


def restored(source: FileSource) -> Source:
    """`source` under its original names if it is an unchanged export, and else as it is."""
    folder = source.path
    if not (folder / NOTES).is_file():
        return source
    export = ExportedSource(source, folder / NOTES)
    if export.fits():
        return export
    log.warning(
        f"The episodes of {folder} have changed since it was exported, so {NOTES} is ignored: "
        "keys keep their exported names, and tracks are read as plain arrays."
    )
    return source


class ExportedSource(Source):
    def __init__(self, source: Source, notes: Path) -> None:
        self.source, self.format, self._notes = source, source.format, notes
        with self._open() as file:
            if json.loads(file.schema_arrow.metadata[b"version"]) != NOTES_VERSION:
                raise InputError(f"{notes} is from another version of trackpolicy. Upgrade it.")
            listing = file.read(["id", "length"], use_threads=False).to_pydict()
        self._rows = {episode_id: row for row, episode_id in enumerate(listing["id"])}
        self._lengths = listing["length"]
        self._refs = source.episodes()

    def fits(self) -> bool:
        return len(self._refs) == len(self._lengths) and all(
            ref.length in (None, length)
            for ref, length in zip(self._refs, self._lengths, strict=True)
        )

    def settings(self) -> dict[str, Any]:
        return self.source.settings()

    def episodes(self) -> list[EpisodeRef]:
        stamp = file_stamp(self._notes)
        return [
            EpisodeRef(episode_id, stable_hash(ref.stamp, stamp), ref.length)
            for episode_id, ref in zip(self._rows, self._refs, strict=True)
        ]

    def load(self, episode_id: str) -> SourceEpisode:
        if (row := self._rows.get(episode_id)) is None:
            raise InputError(f"{self._notes.parent} has no episode {episode_id!r}.")
        episode = self.source.load(self._refs[row].id)
        if episode.length != self._lengths[row]:
            raise InputError(
                f"Episode {episode_id} has {episode.length} steps, but {self._lengths[row]} were "
                f"exported. Copy the data set again, or delete {self._notes} if you edited it."
            )
        with self._open() as file:
            group = file.read_row_group(row // NOTES_AT_ONCE, ["notes"], use_threads=False)
            notes = json.loads(group["notes"][row % NOTES_AT_ONCE].as_py())
        return _restore(episode, notes)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        fix = "Copy it again, or delete it to read the data set under its exported names."
        kinds = (pa.ArrowException, OSError, *MALFORMED)
        with (
            as_input_error(kinds, f"{self._notes} is damaged", fix),
            pq.ParquetFile(fetched(self._notes)) as file,
        ):
            yield file


def _restore(episode: SourceEpisode, notes: dict[str, Any]) -> SourceEpisode:
    renaming = Renaming(**notes["renaming"])
    original = {exported: key for key, exported in renaming.names.items()}
    arrays = {
        original.get(key, key): values
        for key, values in episode.arrays.items()
        if key not in renaming.added
    }
    for key, shape in notes["shapes"].items():  # LeRobot makes (T,) of (T, 1)
        if key in arrays and arrays[key][0].size == np.prod(shape):
            arrays[key] = arrays[key].reshape(episode.length, *shape)

    tracks: dict[str, dict[str, list[Segment]]] = {}
    for name, cameras in notes["tracks"].items():
        for camera, description in cameras.items():
            keys = [track_key(name, camera, part) for part in ("xy", "visible", "point_id")]
            xy, visible, _ = (arrays.pop(key, None) for key in keys)
            read = episode.tracks.get(renaming.track_sets.get(name, ""), {})
            for whole in read.get(renaming.names[camera], []):
                xy, visible = whole.xy, whole.visible
            if description and xy is not None and visible is not None:  # unless `ignore`d
                segments = from_columns(xy, visible.reshape(xy.shape[:2]), description)
                tracks.setdefault(name, {})[camera] = segments

    return replace(
        episode,
        cameras={original.get(name, name): camera for name, camera in episode.cameras.items()},
        arrays={key: arrays[key] for key in notes["shapes"] if key in arrays} | arrays,
        columns={key: names for key, names in notes["columns"].items() if key in arrays},
        tracks=tracks,
        # Where the format has a place for these two, the user may have edited them there.
        instruction=episode.instruction or notes["instruction"],
        fps=episode.fps or notes["fps"],
        timestamps=None if notes["timestamps"] is None else np.array(notes["timestamps"]),
        split=notes["split"],
        metadata=notes["metadata"],
    )
