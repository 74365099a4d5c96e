"""Reading a part: some episodes of one schema, end to end."""

from functools import cached_property
from pathlib import Path
from typing import Any

from trackpolicy.common.checks import all_typed
from trackpolicy.common.names import escape
from trackpolicy.datasets.spec.schema import Schema
from trackpolicy.datasets.store import layout
from trackpolicy.datasets.store.codecs import CODECS, FrameCodec
from trackpolicy.datasets.store.index import read_part
from trackpolicy.datasets.store.metadata import attributes_of
from trackpolicy.datasets.store.track_sets import PartTracks


class Part:
    """Touches the disk only when asked for data."""

    def __init__(self, path: Path, schema: Schema, rows: int) -> None:
        self.path = path
        self.schema = schema
        self.rows = rows
        self._arrays: dict[str, layout.ArrayFile] = {}
        self._cameras: dict[str, FrameCodec] = {}
        self._tracks: dict[str, PartTracks] = {}

    @classmethod
    def open(cls, path: Path) -> "Part":
        """For a part that no index knows yet."""
        schema, rows, _ = read_part(path)
        if schema is None:
            raise layout.damaged(path, "the part has no schema")
        return cls(path, schema, rows)

    def array(self, key: str) -> layout.ArrayFile:
        if key not in self._arrays:
            array = self.schema.arrays[key]
            path = self.path / "arrays" / escape(key)
            self._arrays[key] = layout.ArrayFile(path, array.dtype, array.shape)
        return self._arrays[key]

    def camera(self, name: str) -> FrameCodec:
        if name not in self._cameras:
            path = self.path / "cameras" / escape(name)
            if (camera := self.schema.cameras[name]).codec not in CODECS:
                raise layout.damaged(path, f"the codec {camera.codec!r} is unknown")
            self._cameras[name] = CODECS[camera.codec](path, camera.size, self.rows)
        return self._cameras[name]

    def tracks(self, name: str) -> PartTracks:
        if name not in self._tracks:
            self._tracks[name] = PartTracks(self.path, name)
        return self._tracks[name]

    @cached_property
    def timestamps(self) -> layout.ArrayFile:
        return layout.ArrayFile(self.path / "timestamps", "float64")

    def as_written(self, start: int) -> tuple[str | None, dict[str, Any]]:
        """The split and the metadata of the episode at this row, whatever it is called by now."""
        if start not in self._written:
            raise layout.damaged(self.path, f"it holds no episode at row {start}")
        return self._written[start]

    @cached_property
    def _written(self) -> dict[int, tuple[str | None, dict[str, Any]]]:
        with attributes_of(self.path) as attributes:
            metadata = attributes["metadata"]
            all_typed("an episode's metadata", metadata.values(), dict)
            return {r["start"]: (r["split"], metadata[r["id"]]) for r in attributes["records"]}
