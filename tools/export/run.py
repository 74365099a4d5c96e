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
from trackpolicy.tools.export.notes import NotesWriter
from trackpolicy.tools.export.survey import Selection, Survey, reading, survey
from trackpolicy.tools.export.tables import Plan, Rows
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
    found = survey(data, selection)
    if repository and format == "npz" and len(found.ids) > _MOST_FILES:
        raise InputError(
            f"The Hub takes at most 10,000 files in a folder, and there are {len(found.ids):,} "
            "episodes. Push it with --format hf or lerobot."
        )
    # LeRobot's splits are ranges of episodes.
    ids = [*chain(*found.splits.values())] if format == "lerobot" else found.ids
    episodes = reading(data, ids, "Exporting", verify=True)
    with output_folder(folder, overwrite) as draft:
        with episodes as recordings, closing(NotesWriter(draft, fps, selection)) as notes:
            if format == "npz":
                npz.write(draft, recordings, selection, npz.track_set(found), fps, notes)
            else:
                table, plan = _TABLES[format], found.plan(fps, state)
                renaming = table.rename(plan)
                if joined := {"state", "observation.state"} & set(renaming.added):
                    log.info(f"{joined.pop()} joins {', '.join(plan.state)}. --state picks others.")
                rows = (_rows(one, found, plan, selection, renaming, notes) for one in recordings)
                options = {"lossless": lossless} if format == "lerobot" else {}
                table.write(draft, plan, renaming, rows, **options)
        if format in ("lerobot", "hf") or push or description or license:
            tags = ["LeRobot" if format == "lerobot" else format, "trackpolicy"]
            write_card(draft, found, _data_files(format, found), tags, description, license)
    url = None
    if repository:  # LeRobot downloads the revision that is tagged with its format's version
        url = repository.upload(folder, lerobot.VERSION if format == "lerobot" else None)
    return Exported(folder, len(found.ids), found.steps, url)


def _rows(
    recording: Recording,
    found: Survey,
    plan: Plan,
    selection: Selection,
    renaming: Renaming,
    notes: NotesWriter,
) -> Rows:
    present = selection.segments(recording)
    arrays = {key: _array(recording, key, plan) for key in found.arrays}
    segments = {key: present.get(key, []) for key in found.slots}
    for (name, camera), slots in found.slots.items():
        columns = to_columns(segments[name, camera], len(recording), slots)
        arrays |= {track_key(name, camera, part): cells for part, cells in columns.items()}
    notes.add(recording, renaming, segments)
    return Rows(recording, arrays)


def _array(recording: Recording, key: str, plan: Plan) -> np.ndarray:
    values, dtype = recording.array(key), plan.arrays[key].dtype
    return np.array(values.tolist(), str) if dtype == "str" else values.astype(dtype, copy=False)


def _data_files(format: str, found: Survey) -> dict[str, str]:
    if format == "hf":
        return {name: f"data/{name}-*.parquet" for name in map(hf.split_name, found.splits)}
    return {"train": "data/*/*.parquet"} if format == "lerobot" else {}
