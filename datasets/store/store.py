"""Reading a store."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.exclusions import Listing, exclusion_file, read_exclusions
from trackpolicy.datasets.identity import FIRST_FRAMES, recording_key
from trackpolicy.datasets.store import layout
from trackpolicy.datasets.store.episode import Episode
from trackpolicy.datasets.store.format import require_store
from trackpolicy.datasets.store.index import SKIPPED, STORED, Index, Record
from trackpolicy.datasets.store.lock import StoreLock
from trackpolicy.datasets.store.metadata import read_attributes
from trackpolicy.datasets.store.part import Part


class EpisodeStore:
    """The episodes that were committed when it was opened, in the source's order.

    Skipped, failed and excluded episodes are left out. It can be pickled and forked.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        with_excluded: bool = False,
        lease: StoreLock | None = None,
    ) -> None:
        self.path = Path(path).expanduser().resolve()
        require_store(self.path)
        self._lock = lease or StoreLock(self.path)
        self.index = Index.load(self.path)
        # The settings of each tracker-made set, by name.
        self.track_sets: dict[str, dict[str, Any]] = {
            unquote(group.parent.name): read_attributes(group.parent)
            for group in sorted(self.path.glob("track_sets/*/zarr.json"))
        }
        self._parts: dict[str, Part] = {}
        self.excluded = read_exclusions(exclusion_file(self.path), self.listing)  # reasons by id
        hidden = {} if with_excluded else self.excluded
        self.records = [
            record
            for record in self.index.records.values()
            if record.outcome == STORED and record.id not in hidden
        ]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, position: int) -> Episode:
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no episode {position} in a store of {len(self)}.")
        return self.episode(self.records[position])

    def __iter__(self) -> Iterator[Episode]:
        return map(self.episode, self.records)

    def __repr__(self) -> str:
        return f"EpisodeStore({str(self.path)!r}, {len(self)} episodes)"

    def episode(self, record: Record) -> Episode:
        return Episode(record, self.part(record.part), self.track_sets)

    def listing(self) -> Listing:
        records = {r.id: r for r in self.index.records.values() if r.outcome != SKIPPED}
        stamps = {name: r.digest if r.outcome == STORED else r.stamp for name, r in records.items()}
        lengths = {name: record.length for name, record in records.items()}
        return Listing("store", stamps, lambda name: self.key(records[name]), lengths)

    def key(self, record: Record, all_arrays: bool = False) -> str:
        """Its `recording_key`, which is empty if it cannot be read."""
        if record.outcome != STORED:
            return ""
        episode, first = self.episode(record), range(min(FIRST_FRAMES, record.length))
        frames = (f for camera in sorted(episode.cameras) for f in episode.stream(camera, first))
        try:
            return recording_key(len(episode), episode.keys, episode.array, frames, all_arrays)
        except InputError:
            return ""

    def part(self, name: str) -> Part:
        if name not in self._parts:
            number, rows = self.index.parts[name]
            if number is None:
                raise layout.damaged(self.path / "parts" / name, "the part has no schema")
            self._parts[name] = Part(self.path / "parts" / name, self.index.schemas[number], rows)
        return self._parts[name]
