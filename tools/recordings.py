"""The episodes of a store or of any source, opened one at a time."""

import copy
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.exclusions import Listing, exclusion_file, read_exclusions
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources import MappingError, apply_mapping, open_source
from trackpolicy.datasets.sources.listing import listing_of
from trackpolicy.datasets.sources.remote_folder import RemoteError
from trackpolicy.datasets.store import EpisodeStore, is_store
from trackpolicy.datasets.store.index import FAILED, FORGOTTEN, SKIPPED, STORED
from trackpolicy.tools.source_recording import SourceRecording, explained


@dataclass(frozen=True)
class Unreadable:
    """An episode that is listed but cannot be opened, or that ingest failed on."""

    id: str
    message: str


class Recordings:
    """The episodes at `path`, in the source's order. `options` go to a source's reader.

    Iteration gives a Recording or an Unreadable for each of `ids`, and keeps none of them.
    """

    def __init__(
        self, path: str | PathLike[str], *, with_excluded: bool = False, **options: Any
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self.store = EpisodeStore(path, with_excluded=True) if is_store(path) else None
        self.skipped: dict[str, str] = {}  # reasons by id; a source's turn up during iteration
        if self.store is None:
            self.source = open_source(str(path), **options)
            self.format = self.source.format
            self._lengths = {ref.id: ref.length for ref in self.source.episodes()}
        else:
            if options:
                raise InputError(f"{path} is a store, which takes no reader options. Drop them.")
            self.format = "store"
            records = self.store.index.records.values()
            self.skipped = {
                r.id: r.reason for r in records if r.outcome == SKIPPED and r.reason != FORGOTTEN
            }
            self._lengths = {r.id: r.length for r in records if r.outcome in (STORED, FAILED)}
        self.excluded = read_exclusions(exclusion_file(self.path), self.listing)  # reasons by id
        self.listed = list(self._lengths)  # with the excluded ones
        self.ids = [name for name in self.listed if with_excluded or name not in self.excluded]

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Recording | Unreadable]:
        return self.read(self.ids)

    def listing(self) -> Listing:
        return listing_of(self.source) if self.store is None else self.store.listing()

    def as_trained(self) -> "Recordings":
        """With each action beside the observation that it was taken on, as a store has it."""
        paired = copy.copy(self)
        if self.store is None and self.source.action_shift():
            paired.source = apply_mapping(self.source)
        return paired

    def without(self, ids: Container[str]) -> "Recordings":
        fewer = copy.copy(self)
        fewer.ids = [name for name in self.ids if name not in ids]
        return fewer

    def read(self, ids: Iterable[str]) -> Iterator[Recording | Unreadable]:
        for episode_id in ids:
            try:
                yield self._open(episode_id)
            except SkipEpisode as skip:
                self.skipped[episode_id] = skip.reason
            except (MappingError, RemoteError):
                raise
            except InputError as error:
                yield Unreadable(episode_id, str(error))

    def load(self, episode: str | int) -> Recording:
        """One episode, by id or position. Raises InputError if it cannot be read."""
        episode_id = self.find(episode)
        try:
            return self._open(episode_id)
        except (InputError, SkipEpisode) as error:
            raise InputError(f"Episode {episode_id} cannot be read. {error}") from error

    def length(self, episode: str | int) -> int:
        """A source's episode is opened for this, since its listing may only estimate it."""
        stored = self.store is not None and self._lengths[self.find(episode)]
        return stored or len(self.load(episode))

    def find(self, episode: str | int) -> str:
        """The id of an episode that is given by id or by position."""
        if isinstance(episode, str) and episode in self.ids:
            return episode
        if episode in self.excluded and episode in self._lengths:
            raise InputError(
                f"Episode {episode} is excluded ({self.excluded[str(episode)]}). Add "
                "--with-excluded, or bring it back with `trackpolicy clean --restore`."
            )
        if not re.fullmatch(r"0|-?[1-9][0-9]*", str(episode)):  # 010 is a mistyped id
            raise InputError(
                f"{self.path} has no episode {episode!r}. {suggest(episode, self.ids)}"
            )
        if not -len(self) <= int(episode) < len(self):
            raise InputError(
                f"There is no episode {episode}: {self.path} has {len(self)}, counted from 0."
            )
        return self.ids[int(episode)]

    def _open(self, episode_id: str) -> Recording:
        with explained():
            if self.store is None:
                return SourceRecording(episode_id, self.source.load(episode_id))
            record = self.store.index.records[episode_id]
            if record.outcome == FAILED:
                raise InputError(f"Ingest failed: {record.detail or record.reason}")
            episode = self.store.episode(record)
            _ = episode.metadata, episode.timestamps, episode.track_sets  # damage shows here
            return episode
