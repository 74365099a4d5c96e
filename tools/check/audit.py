"""One pass over the data, which feeds every detector."""

import tempfile
from collections.abc import Generator, Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import with_progress
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.store import is_store
from trackpolicy.datasets.store.format import require_store
from trackpolicy.tools.check.actions import ActionFaults
from trackpolicy.tools.check.cameras import MovedCameras
from trackpolicy.tools.check.contents import MissingContents
from trackpolicy.tools.check.duplicates import Duplicates
from trackpolicy.tools.check.findings import KINDS, Finding, known_kinds
from trackpolicy.tools.check.integrity import StoreIntegrity, damaged, failure
from trackpolicy.tools.check.semantics import SemanticFaults
from trackpolicy.tools.check.signals import EpisodeSignals, idle_start
from trackpolicy.tools.check.timing import clock_faults, count_mismatches
from trackpolicy.tools.check.tracks import track_faults
from trackpolicy.tools.check.values import ConstantColumns, not_finite
from trackpolicy.tools.check.video import summarize_video, video_faults
from trackpolicy.tools.recordings import Recordings
from trackpolicy.tools.spool import Spool


def check(
    data: str | PathLike[str] | Recordings, *, ignore: Iterable[str] = (), video: bool = True
) -> list[Finding]:
    """Audit a store or source: first what concerns all of it, then episode by episode.

    `ignore` lists kinds to leave out. Without `video`, no frame is decoded.
    """
    ignored = known_kinds(ignore)
    opened = data if isinstance(data, Recordings) else open_to_check(data)
    if isinstance(opened, Finding):
        return [opened]
    with tempfile.TemporaryFile() as file:
        findings = [*_audit(opened, Spool(file), video)]
    order: dict[str | None, int] = {name: place for place, name in enumerate(opened.ids)}
    kept = [finding for finding in findings if finding.kind not in ignored]
    return sorted(kept, key=lambda one: (order.get(one.episode, -1), KINDS.index(one.kind)))


def open_to_check(path: str | PathLike[str], **options: Any) -> Recordings | Finding:
    """A store that is too damaged to open is a finding, not a mistake in the command."""
    try:
        return Recordings(path, **options)
    except InputError as error:
        if not is_store(path) or options.keys() - {"with_excluded"}:
            raise
        require_store(Path(path).expanduser())
        return damaged(error)


def _audit(data: Recordings, spool: Spool, video: bool) -> Iterator[Finding]:
    store = data.store
    integrity = None if store is None else StoreIntegrity(store)
    # These compare episodes with each other, so they answer only after the last.
    detectors = (
        ActionFaults(spool),
        ConstantColumns(),
        MissingContents(),
        Duplicates(),
        SemanticFaults(),
        MovedCameras(),
    )
    for episode in with_progress(data, len(data), "Checking"):
        if isinstance(episode, Recording):
            yield from integrity.verify(episode) if integrity else ()
            signals = yield from _episode_faults(episode, video)
            for detector in detectors:
                detector.add(signals)
        elif store is not None and not store.index.records[episode.id].reason:
            yield damaged(episode.message, episode.id)
        else:
            yield failure(episode.id, episode.message)
    for detector in detectors:
        yield from detector.findings()


def _episode_faults(episode: Recording, video: bool) -> Generator[Finding, None, EpisodeSignals]:
    """Yields what the episode shows by itself, and returns what was read of it."""
    narrow: dict[str, np.ndarray] = {}
    shapes = {}
    for key in episode.keys:
        try:
            values = episode.array(key)
        except InputError as error:
            yield failure(episode.id, str(error), key)
            continue
        yield from not_finite(episode.id, key, values)
        shapes[key] = values.shape[1:]
        if EpisodeSignals.takes(values):
            narrow[key] = values
    signals = EpisodeSignals(episode, narrow, shapes)
    yield from count_mismatches(episode)
    yield from clock_faults(episode, narrow)
    yield from idle_start(signals)
    for camera in episode.cameras:
        try:
            if video:
                signals.videos[camera] = summary = summarize_video(episode, camera)
                yield from video_faults(episode, camera, summary, signals.speed())
            yield from track_faults(episode, camera)
        except InputError as error:
            yield failure(episode.id, str(error), camera)
    return signals
