"""Adding tracks to a committed part, saving progress after each episode."""

import json
import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError, describe
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.store import Episode
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.part import Part
from trackpolicy.datasets.store.track_sets import EpisodeTracks, PartTracks
from trackpolicy.datasets.store.writer import StoreWriter
from trackpolicy.datasets.tracks import Segment
from trackpolicy.preprocess.tracking import SegmentMaker

_SEGMENT_FIELDS = ("xy", "visible", "start", "queries", "groups", "confidence")


def track_part(
    writer: StoreWriter,
    records: list[Record],
    tracker: SegmentMaker,
    name: str,
    on_episode: Callable[[], object],
) -> dict[int, str]:
    """Give `records`, all of one part, the set `name`. Returns the failures by first row."""
    part = Part.open(writer.path / "parts" / records[0].part)
    if name in part.schema.known_tracks:
        raise InputError(f"The source has tracks named {name!r}. Choose another tracks.name.")
    records = [*{record.start: record for record in records}.values()]  # equal episodes share rows
    progress = writer.progress_folder(part.path.name, name)
    failures: dict[int, str] = {}
    # A second round happens only when another job committed to this part in the meantime.
    while True:
        committed = PartTracks(part.path, name)
        missing = [record for record in records if record.start not in committed.metrics]
        if all(r.start in failures and r.start in committed.failures for r in missing):
            break
        try:
            episodes = {r.start: Episode(r, part, ()) for r in missing if r.start not in failures}
            failures |= _track_into(progress, episodes, tracker, on_episode)
            rows = [r.start for r in missing]
            same_failures = {row for row, _ in failures.items() & committed.failures.items()}
            if not {*rows} <= same_failures:
                outcomes = ((row, _outcome(progress, row, failures)) for row in rows)
                writer.commit_tracks(part.path.name, name, committed.attempts, outcomes)
        except OSError:  # the other job clears the progress folder once it has committed
            if PartTracks(part.path, name).attempts == committed.attempts:
                raise
    shutil.rmtree(progress, ignore_errors=True)
    return failures


def _track_into(
    progress: Path,
    episodes: dict[int, Episode],
    tracker: SegmentMaker,
    on_episode: Callable[[], object],
) -> dict[int, str]:
    failures = {}
    saving: Future[None] | None = None
    with ThreadPoolExecutor(1) as saver:  # so that a GPU does not wait for the disk
        for row, episode in episodes.items():
            if not (file := progress / f"{row}.npz").exists():
                try:
                    tracked = EpisodeTracks(*tracker(episode))
                except Exception as error:
                    failures[row] = describe(error)
                else:
                    if saving:
                        saving.result()
                    saving = saver.submit(_save, file, tracked)
            on_episode()
    if saving:
        saving.result()
    return failures


def _save(file: Path, tracked: EpisodeTracks) -> None:
    segments = [(camera, s) for camera, some in tracked.cameras.items() for s in some]
    arrays: dict[str, Any] = {
        f"{number}.{field}": getattr(segment, field)
        for number, (_, segment) in enumerate(segments)
        for field in _SEGMENT_FIELDS
        if getattr(segment, field) is not None
    }
    metrics = {key: float(value) for key, value in tracked.metrics.items()}
    header = json.dumps({"cameras": [camera for camera, _ in segments], "metrics": metrics})
    with atomic_file(file) as draft:
        np.savez(draft, header=header, **arrays)


def _outcome(progress: Path, row: int, failures: dict[int, str]) -> EpisodeTracks:
    if row in failures:
        return EpisodeTracks(failure=failures[row])
    with np.load(progress / f"{row}.npz") as saved:
        header = json.loads(saved["header"].item())
        tracked = EpisodeTracks(metrics=header["metrics"])
        for number, camera in enumerate(header["cameras"]):
            fields: dict[str, Any] = {
                f: saved[key] for f in _SEGMENT_FIELDS if (key := f"{number}.{f}") in saved
            }
            fields["start"] = int(fields["start"])
            tracked.cameras.setdefault(camera, []).append(Segment(**fields))
    return tracked
