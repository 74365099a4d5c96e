"""An export from its checks to its upload."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources.exported import Renaming
from trackpolicy.datasets.sources.track_columns import to_columns, track_key
from trackpolicy.tools.export import hf, lerobot, npz, replay_buffer
from trackpolicy.tools.export.card import write_card
from trackpolicy.tools.export.hub import HubRepository
from trackpolicy.tools.export.inventory import Inventory, Selection, reading, take_inventory
from trackpolicy.tools.export.notes import NotesWriter
from trackpolicy.tools.export.tables import EpisodeRows
from trackpolicy.tools.keys import as_names
from trackpolicy.tools.output import check_output, output_folder
from trackpolicy.tools.recordings import Recordings

log = logging.getLogger(__name__)

_TABLES = {"lerobot": lerobot, "hf": hf, "replay-buffer": replay_buffer}
_FORMATS = [*_TABLES, "npz"]
_MOST_FILES = 9_990  # beside the card, the notes and the list of contents


@dataclass(frozen=True)
class Exported:
    folder: Path
    episodes: int
    steps: int
    url: str | None  # if it was pushed


def export(
    data: str | PathLike[str] | Recordings,
    format: str,
    out: str | PathLike[str],
    *,
    keys: Sequence[str] | None = None,
    without: Sequence[str] = (),
    tracks: Sequence[str] | None = None,
    state: Sequence[str] | None = None,
    fps: float | None = None,
    lossless: bool = False,
    overwrite: bool = False,
    push: str | None = None,
    public: bool = False,
    push_metadata: bool = False,
    description: str | None = None,
    license: str | None = None,
) -> Exported:
    """Write `data` into the folder `out` as "lerobot", "hf", "replay-buffer" or "npz".

    `keys` and `without` choose cameras and arrays, and `tracks` the track sets; the default is
    all. `state` lists the arrays that are joined into the state column of "lerobot" and "hf".
    `fps` states the rate, and resamples nothing. `lossless` keeps LeRobot's frames as PNG; the
    other formats always keep them exactly. `push` names a Hub repository to upload to. The
    export then has no local paths, and no text in its metadata, unless `push_metadata` is set.
    """
    if format not in _FORMATS:
        raise InputError(f"--format {format} is unknown. {suggest(format, _FORMATS)}")
    if fps is not None and not (math.isfinite(fps) and 0.001 <= fps <= 10_000):
        raise InputError(f"--fps {fps} is not a frame rate. Give the steps in a second.")
    if (public or push_metadata) and not push:
        flag = "--public" if public else "--push-metadata"
        raise InputError(f"{flag} applies to an upload. Add --push OWNER/NAME, or drop it.")
    if state is not None and format not in ("lerobot", "hf"):
        raise InputError(f"--format {format} has no state column. Drop --state.")
    data = (data if isinstance(data, Recordings) else Recordings(data)).as_trained()
    folder = check_output(Path(out), data.path, overwrite)
    repository = HubRepository(push, public=public, overwrite=overwrite) if push else None

    anonymous = bool(push) and not push_metadata
    keys, tracks, state = (None if one is None else as_names(one) for one in (keys, tracks, state))
    selection = Selection(keys, as_names(without or ()), tracks, anonymous)
    inventory = take_inventory(data, selection)
    if repository and format == "npz" and len(inventory.ids) > _MOST_FILES:
        raise InputError(
            f"The Hub takes at most 10,000 files in a folder, and there are {len(inventory.ids):,} "
            "episodes. Push it with --format hf or lerobot."
        )
    # LeRobot's splits are ranges of episodes.
    ids = [*chain(*inventory.splits.values())] if format == "lerobot" else inventory.ids
    with output_folder(folder, overwrite) as draft:
        notes = NotesWriter(draft, fps, selection)
        with closing(notes), reading(data, ids, "Exporting", verify=True) as recordings:
            if format == "npz":
                npz.write(draft, recordings, selection, npz.track_set(inventory), fps, notes)
            else:
                table, layout = _TABLES[format], inventory.layout(fps, state)
                renaming = table.rename(layout)
                for name in {"state", "observation.state"} & set(renaming.added):
                    log.info(f"{name} joins {', '.join(layout.state)}. --state picks others.")
                rows = (_rows(one, inventory, renaming, notes) for one in recordings)
                options = {"lossless": lossless} if format == "lerobot" else {}
                table.write(draft, layout, renaming, rows, **options)
        if format in ("lerobot", "hf") or push or description or license:
            tags = ["LeRobot" if format == "lerobot" else format, "trackpolicy"]
            write_card(draft, inventory, _data_files(format, inventory), tags, description, license)
    url = None
    if repository:  # LeRobot downloads the revision that is tagged with its format's version
        url = repository.upload(folder, lerobot.VERSION if format == "lerobot" else None)
    return Exported(folder, len(inventory.ids), inventory.steps, url)


def _rows(
    recording: Recording, inventory: Inventory, renaming: Renaming, notes: NotesWriter
) -> EpisodeRows:
    present = inventory.selection.segments(recording)
    arrays = {key: _as_type(recording.array(key), a.dtype) for key, a in inventory.arrays.items()}
    segments = {key: present.get(key, []) for key in inventory.slots}
    for (name, camera), slots in inventory.slots.items():
        columns = to_columns(segments[name, camera], len(recording), slots)
        arrays |= {track_key(name, camera, part): cells for part, cells in columns.items()}
    notes.add(recording, renaming, segments)
    return EpisodeRows(recording, arrays)


def _as_type(values: np.ndarray, dtype: str) -> np.ndarray:
    return np.array(values.tolist(), str) if dtype == "str" else values.astype(dtype, copy=False)


def _data_files(format: str, inventory: Inventory) -> dict[str, str]:
    if format == "hf":
        return {name: f"data/{name}-*.parquet" for name in map(hf.split_name, inventory.splits)}
    return {"train": "data/*/*.parquet"} if format == "lerobot" else {}
