"""Where a stage's episodes come from: the source, the stores, and the exclusion lists."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import as_path
from trackpolicy.common.names import suggest
from trackpolicy.common.urls import is_url
from trackpolicy.configs.schema import TaskConfig, TracksConfig
from trackpolicy.datasets.exclusions import (
    exclusion_file,
    pin_entries,
    read_entries,
    read_exclusion_file,
    unpinned_ids,
)
from trackpolicy.datasets.loading.settings import DataConfig
from trackpolicy.datasets.sources import apply_mapping
from trackpolicy.datasets.sources.extended import CorrectedSource, FilmedSource
from trackpolicy.datasets.sources.listing import listing_of
from trackpolicy.datasets.store import EpisodeStore, is_store
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.pipeline.targets import Target, build
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.tools.trash import trash_folder


@dataclass(frozen=True)
class MixEntry:
    store: Path
    weight: float = 1.0
    aliases: dict[str, str] = field(default_factory=dict)  # stored names by the policy's
    tracks: str | None = None


@dataclass(frozen=True)
class DataSource:
    source: str | None
    corrections: str | None
    videos: str | None
    store: str
    task: TaskConfig
    reader: Target
    mapping: dict[str, Any]
    ingest: FrameEncoder
    tracks: TracksConfig
    data: DataConfig
    exclude: str | None
    dry_run: bool

    @property
    def has_source(self) -> bool:
        """False when `store=` is all there is."""
        return self.source is not None or self.task.embedded

    @property
    def local_source(self) -> Path | None:
        """None for a URL, which has neither an exclusion list nor a trash beside it."""
        return as_path(self.source) if self.source and not is_url(self.source) else None

    @property
    def stores(self) -> list[MixEntry]:
        """The run's own, and then those of its mix."""
        entries = [MixEntry(as_path(self.store), 1.0, self.data.aliases, self.tracks.name)]
        for entry in self.data.mix:
            try:
                entries.append(MixEntry(**entry | {"store": as_path(entry["store"])}))
            except (TypeError, KeyError):
                message = f"data.mix takes store, weight, aliases and tracks, not {entry}."
                raise InputError(message) from None
        return entries

    def open(self) -> Ingester | None:
        if not self.has_source:
            return None
        reader = {k: v for k, v in self.reader.items() if k != "path" or not self.task.embedded}
        mapping = {key: value for key, value in self.mapping.items() if value is not None}
        location = str(self.local_source or self.source or self.task.name).rstrip("/")
        source = apply_mapping(build(reader), **mapping)
        for kind, path in ((CorrectedSource, self.corrections), (FilmedSource, self.videos)):
            source = kind(source, path, self.data.aliases) if path else source
        return Ingester(source, self.ingest, location)

    def excluded(self) -> set[str]:
        """Today's ids of the episodes that `exclude=` lists, once every such list is checked."""
        self._check_own_lists()
        if not self.exclude or not read_exclusion_file(file := as_path(self.exclude)):
            return set()
        stores = [EpisodeStore(entry.store) for entry in self.stores if is_store(entry.store)]
        ingester = self.open()
        listing = listing_of(ingester.source) if ingester else stores[0].listing()
        entries = read_entries(file, lambda: listing)
        known = {*listing.stamps, *(name for store in stores for name in store.index.records)}
        _require_known(file, known)
        if not (self.dry_run or (self.local_source and file.is_relative_to(self.local_source))):
            pin_entries(file, lambda: listing)
        return set(entries)

    def _check_own_lists(self) -> None:
        """The lists beside the source and in the store may have been edited by hand."""
        files = [exclusion_file(as_path(path)) for path in (self.local_source, self.store) if path]
        if not (files := [file for file in files if unpinned_ids(file)]):
            return
        known = {*EpisodeStore(self.store).index.records} if is_store(self.store) else set()
        if ingester := self.open():
            known |= listing_of(ingester.source).stamps.keys()
        if self.local_source:  # an id is its file's path, with or without the suffix
            trash = trash_folder(self.local_source)
            moved = [file.relative_to(trash) for file in trash.rglob("*")]
            known |= {name.as_posix() for file in moved for name in (file, file.with_suffix(""))}
        for file in files:
            _require_known(file, known)


def _require_known(file: Path, known: Collection[str]) -> None:
    if unknown := [name for name in unpinned_ids(file) if name not in known]:
        raise InputError(
            f"{file} names {len(unknown)} episodes that the data does not have. Correct or remove "
            f"them, beginning with {unknown[0]!r}. {suggest(unknown[0], sorted(known))}"
        )
