"""Writing the file from which `datasets.sources.exported` restores what a format cannot hold."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trackpolicy.common.files import json_value
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources.exported import NOTES, NOTES_AT_ONCE, NOTES_VERSION, Renaming
from trackpolicy.datasets.sources.track_columns import describe
from trackpolicy.datasets.tracks import Segment
from trackpolicy.tools.export.inventory import Selection


class NotesWriter:
    def __init__(self, folder: Path, fps: float | None, selection: Selection) -> None:
        """`fps` replaces the episodes' own."""
        fields = {"id": pa.string(), "length": pa.int64(), "notes": pa.large_string()}
        self._fps, self._selection = fps, selection
        self._schema = pa.schema(fields, {"version": str(NOTES_VERSION)})
        self._writer = pq.ParquetWriter(folder / NOTES, self._schema, compression="zstd")
        self._waiting: list[dict[str, Any]] = []

    def add(
        self,
        recording: Recording,
        renaming: Renaming,
        segments: dict[tuple[str, str], list[Segment]],
    ) -> None:
        tracks: dict[str, dict[str, Any]] = {}
        for (name, camera), parts in segments.items():
            tracks.setdefault(name, {})[camera] = describe(parts)
        keys = [key for key in recording.keys if key in renaming.names]
        times = recording.timestamps
        steps = np.arange(len(recording))
        if recording.fps and times is not None and np.array_equal(times, steps / recording.fps):
            times = None  # they follow from the rate, which --fps may have changed
        notes = {
            "renaming": asdict(renaming),
            "instruction": recording.instruction,
            "fps": self._fps or recording.fps,
            "split": recording.split,
            "timestamps": times,
            "metadata": self._selection.metadata(recording),
            "shapes": {key: recording.array(key).shape[1:] for key in keys},
            "columns": recording.columns,
            "tracks": tracks,
        }
        text = json.dumps(notes, default=json_value)
        self._waiting.append({"id": recording.id, "length": len(recording), "notes": text})
        if len(self._waiting) == NOTES_AT_ONCE:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_pylist(self._waiting, self._schema))
            self._waiting = []
