"""Copying a source's episodes into a store."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError, describe
from trackpolicy.common.files import is_storage_error
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.sources.base import EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.sources.mapping.source import MappingError
from trackpolicy.datasets.sources.remote_folder import RemoteError
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.copies import StoredCopies
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.store.index import FAILED, SKIPPED, STORED, Record
from trackpolicy.datasets.store.part_writer import PartBuilder
from trackpolicy.datasets.store.writer import StoreWriter

_PROBES = 3  # episodes to read before judging a whole source


@dataclass
class Ingester:
    source: Source
    encoder: FrameEncoder
    location: str  # where the source is now, for telling it from others

    def settings(self) -> dict[str, Any]:
        fixed = {key: value for key, value in asdict(self.encoder).items() if key != "large"}
        return {"format": self.source.format, **self.source.settings(), **fixed}

    def listing(self) -> list[EpisodeRef]:
        listing = self.source.episodes()
        if not listing:
            raise InputError(f"The source {self.location} has no episodes. Check the path.")
        seen: set[str] = set()
        for ref in listing:
            if not (isinstance(ref.id, str) and isinstance(ref.stamp, str)):
                raise InputError(f"The reader lists {ref}. Its id and stamp must be strings.")
            if ref.id in seen:
                raise InputError(f"Two episodes of {self.location} are named {ref.id}. Rename one.")
            seen.add(ref.id)
        return listing

    def check_mapping(self, listing: list[EpisodeRef]) -> None:
        """Raise for a mapping that cannot work, before a new store records it for good."""
        for ref in listing[:_PROBES]:
            try:
                self.source.load(ref.id)
                return
            except (MappingError, RemoteError):
                raise
            except Exception:  # `ingest` meets it again, and lists it
                continue

    def check_same_source(
        self, store: EpisodeStore, writer: StoreWriter, listing: list[EpisodeRef], old: str
    ) -> None:
        """Raise if the store came from other data, which this source would supersede."""
        if old == self.location or not store.records:
            return
        known = {record.id: record for record in store.records}
        shared = [(ref, known[ref.id]) for ref in listing if ref.id in known]
        if any(ref.stamp == record.stamp for ref, record in shared):
            return
        copies = StoredCopies(store.path, store.index.parts)
        spread = listing[:: -(-len(listing) // _PROBES)]
        unknown = [Record(ref.id, 0, ref.stamp) for ref in spread]
        for record in [record for _, record in shared[:_PROBES]] or unknown:
            with writer.draft() as folder:
                outcome = self._add(PartBuilder(folder, self.encoder, copies), record)
                if outcome is not None and outcome.outcome == STORED:
                    return
        raise InputError(
            f"The store {store.path} was made from {old}, and {self.location} holds other "
            "episodes. Give a new store=."
        )

    def ingest(
        self,
        writer: StoreWriter,
        records: list[Record],
        copies: StoredCopies,
        on_episode: Callable[[], object],
    ) -> list[Record]:
        """Read and commit the episodes of `records`, and return their outcomes."""
        notes = []
        with writer.draft() as folder:
            builder = PartBuilder(folder, self.encoder, copies)
            for record in records:
                if note := self._add(builder, record):
                    notes.append(note)
                on_episode()
            drafts = [draft for draft in builder.drafts if draft.records]
            for draft in drafts:
                writer.commit_part(draft)
        writer.commit_records(notes)
        return [record for draft in drafts for record in draft.records] + notes

    def _add(self, builder: PartBuilder, record: Record) -> Record | None:
        """None if the episode went into a draft. Otherwise its outcome, which needs no data."""
        try:
            episode = self.source.load(record.id)
            _check_actions(episode)
            return builder.add(record, episode)
        except SkipEpisode as skip:
            return record._replace(outcome=SKIPPED, reason=skip.reason, detail=skip.detail)
        except Exception as error:
            if isinstance(error, MappingError | RemoteError) or is_storage_error(error):
                raise
            return record._replace(outcome=FAILED, reason="unreadable", detail=describe(error))


def _check_actions(episode: SourceEpisode) -> None:
    action = episode.arrays.get("action")
    if action is not None and action.dtype.kind == "f" and not np.isfinite(action).all():
        step = np.argwhere(~np.isfinite(action))[0, 0]
        raise InputError(
            f"The action is NaN or infinite at step {step}. Repair or exclude the episode."
        )
