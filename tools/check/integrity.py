"""Data that cannot be read, and stores that differ from what was written."""

import json
import re
from collections.abc import Iterator

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.store import Episode, EpisodeStore
from trackpolicy.tools.check.findings import ERROR, WARNING, Finding
from trackpolicy.tools.source_recording import explained

# A store keeps only the message of a failure, so that is what tells its kind.
_MISCOUNT = re.compile(r"has \d+ (rows|frames|entries)\b.*\b(steps|rows)")
_NOT_FINITE = re.compile(r"action is NaN or infinite")
_STEP = re.compile(r"\b(?:at step|for row|at frame) (\d+)")
_KEY = re.compile(r"(?:Camera|Array) '([^']+)' |reader\.ignore=\[([^]]+)\]")


def failure(episode: str, message: str, key: str | None = None) -> Finding:
    """The finding for an error that reading raised."""
    kind = "frame_count_mismatch" if _MISCOUNT.search(message) else "unreadable"
    if _NOT_FINITE.search(message):
        kind, key = "nan_values", "action"
    if key is None and (named := _KEY.search(message)):
        key = named[1] or named[2]
    step = _STEP.search(message)
    return Finding(kind, ERROR, episode, key, int(step[1]) if step else None, message)


def damaged(message: object, episode: str | None = None) -> Finding:
    return Finding("damaged_store", ERROR, episode, None, None, str(message))


class StoreIntegrity:
    def __init__(self, store: EpisodeStore) -> None:
        self._store = store
        self._seen: set[str] = set()

    def verify(self, episode: Recording) -> Iterator[Finding]:
        assert isinstance(episode, Episode)
        try:
            with explained():
                episode.verify()
        except InputError as error:
            yield damaged(error, episode.id)
        record = self._store.index.records[episode.id]
        part = self._store.part(record.part)
        for name in self._store.track_sets:
            if name not in episode.track_sets:
                cause = part.tracks(name).failures.get(record.start)
                state = f"failed ({cause})" if cause else "has not been done"
                message = f"Tracking for the set {name!r} {state}. Run the preparation again."
                yield Finding("absent_tracks", WARNING, episode.id, None, None, message)
        if record.part not in self._seen:
            self._seen.add(record.part)
            # Our own reader needs few of these files, but every other Zarr reader does.
            for file in sorted(part.path.rglob("zarr.json")):
                try:
                    json.loads(file.read_bytes())["node_type"]
                except (OSError, ValueError, LookupError, TypeError):
                    advice = f"Delete {part.path} and run the preparation again."
                    yield damaged(f"{file} is not Zarr metadata. {advice}", episode.id)
