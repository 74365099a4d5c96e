"""One pass over the data, which feeds every detector."""

import tempfile
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.store import is_store
from trackpolicy.datasets.store.format import require_store
from trackpolicy.tools.check.actions import Actions
from trackpolicy.tools.check.contents import Contents
from trackpolicy.tools.check.duplicates import Duplicates
from trackpolicy.tools.check.findings import KINDS, Finding, known_kinds
from trackpolicy.tools.check.integrity import StoreIntegrity, damaged, failure
from trackpolicy.tools.check.meaning import Meaning
from trackpolicy.tools.check.signals import Signals, idle_start
from trackpolicy.tools.check.timing import clock_faults, miscounts
from trackpolicy.tools.check.tracks import track_faults
from trackpolicy.tools.check.values import ConstantColumns, not_finite
from trackpolicy.tools.check.video import Footage, video_faults, watch
from trackpolicy.tools.recordings import Recordings, Unreadable
from trackpolicy.tools.terminal import with_progress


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
    findings: list[Finding] = []
    with tempfile.TemporaryFile() as spool:
        audit = _Audit(opened, spool, video)
        for episode in with_progress(opened, len(opened), "Checking"):
            findings += audit.episode(episode)
        findings += audit.whole()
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


class _Audit:
    def __init__(self, data: Recordings, spool: IO[bytes], video: bool) -> None:
        self._data, self._video = data, video
        self._integrity = None if data.store is None else StoreIntegrity(data.store)
        self._actions, self._constants = Actions(spool), ConstantColumns()
        self._contents, self._duplicates = Contents(), Duplicates()
        self._meaning = Meaning()

    def episode(self, episode: Recording | Unreadable) -> Iterator[Finding]:
        if isinstance(episode, Unreadable):
            store = self._data.store
            if store is not None and not store.index.records[episode.id].reason:
                yield damaged(episode.message, episode.id)
            else:
                yield failure(episode.id, episode.message)
            return
        if self._integrity:
            yield from self._integrity.verify(episode)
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
            if Signals.takes(values):
                narrow[key] = values
        signals = Signals(episode, narrow)
        yield from miscounts(episode)
        yield from clock_faults(episode, narrow)
        yield from idle_start(signals)
        footage: dict[str, Footage] = {}
        for camera in episode.cameras:
            try:
                if self._video:
                    footage[camera] = watch(episode, camera)
                    yield from video_faults(episode, camera, footage[camera], signals.speed())
                yield from track_faults(episode, camera)
            except InputError as error:
                yield failure(episode.id, str(error), camera)
        self._actions.add(signals)
        self._constants.add(signals)
        self._contents.add(episode, shapes)
        self._duplicates.add(signals, footage)
        self._meaning.add(signals, footage)

    def whole(self) -> Iterator[Finding]:
        for detector in (self._actions, self._constants, self._contents, self._duplicates):
            yield from detector.findings()
        yield from self._meaning.findings()
