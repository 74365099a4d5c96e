"""Writing to a store. Any number of processes may do so at once, with no lock."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trackpolicy.common.drafts import is_abandoned, owner_mark
from trackpolicy.common.errors import InputError
from trackpolicy.common.files import commit_folder
from trackpolicy.common.formats import differences
from trackpolicy.common.names import escape
from trackpolicy.datasets.marker import FORMAT, is_store
from trackpolicy.datasets.store import layout
from trackpolicy.datasets.store.format import recorded_ingest, require_store
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.metadata import read_attributes
from trackpolicy.datasets.store.part import Part
from trackpolicy.datasets.store.part_writer import PartDraft, part_name
from trackpolicy.datasets.store.track_sets import (
    EpisodeTracks,
    PartTracks,
    attempt_folder,
    write_track_set,
)
from trackpolicy.migrations import STORE_VERSION, upgrade_track_settings

log = logging.getLogger(__name__)


class StoreWriter:
    """Everything is built under `staging/`, flushed, and renamed into place."""

    def __init__(self, path: Path, compact_tracks: bool = False) -> None:
        """Opens the store at `path`, or starts one if there is no folder or an empty one."""
        self.path, self._compact_tracks = path, compact_tracks
        occupied = path.is_file() or any(p.name[0] != "." for p in path.glob("*"))
        if not occupied:
            layout.publish_group(path, {"format": FORMAT, "format_version": STORE_VERSION})
        elif not is_store(path):
            raise InputError(
                f"store={path} holds something other than a trackpolicy store. "
                "Give a new or empty folder."
            )
        require_store(path)
        for group in ("parts", "track_sets", "staging"):
            if not (path / group / "zarr.json").exists():
                layout.publish_group(path / group)

    def fix_ingest_settings(self, settings: dict[str, Any], source: str) -> str:
        """Record the settings, or check them against the record. Returns the recorded source."""
        self._commit_group(self.path / "ingest", {"settings": settings, "source": source})
        recorded = recorded_ingest(self.path) or {}
        if changes := differences(recorded["settings"], settings):
            raise InputError(
                f"The store {self.path} was made with other settings ({changes}). Restore them, "
                "give a new store=, or read it as it is with task=custom and no source=."
            )
        return recorded["source"]

    def fix_track_settings(
        self, name: str, settings: dict[str, Any], parts: Iterable[str] = ()
    ) -> None:
        """Record a track set's settings, or check them against the record or its tracks."""
        group = self.path / "track_sets" / escape(name)
        if not group.exists() and (made := self._settings_in(parts, name)):
            self._commit_group(group, made)
        self._commit_group(group, settings)
        if changes := differences(upgrade_track_settings(read_attributes(group)), settings):
            raise InputError(
                f"The track set {name!r} in {self.path} was made with other settings ({changes}). "
                "Restore them, or add a set with tracks.name=NEW_NAME."
            )
        if "tracker.version" in differences(read_attributes(group), settings):
            log.warning(
                f"An earlier, less exact tracker began the set {name!r}, and its tracks stay. To "
                "track all episodes anew, add a set with tracks.name=NEW_NAME."
            )

    def forget_track_settings(self, name: str) -> None:
        """Free the name of a set that has no tracks."""
        shutil.rmtree(self.path / "track_sets" / escape(name), ignore_errors=True)

    def progress_folder(self, part: str, name: str) -> Path:
        """Where finished episodes wait for the rest of their part. It outlives a kill."""
        return self.path / "staging" / f"tracks+{part}+{escape(name)}"

    def remove_progress(self, name: str) -> None:
        """For a set that is complete. A kill just after a commit leaves such a folder behind."""
        for folder in (self.path / "staging").glob(self.progress_folder("*", name).name):
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A private folder on the store's file system, removed afterwards."""
        folder = Path(tempfile.mkdtemp(prefix=f"draft{owner_mark()}", dir=self.path / "staging"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def commit_part(self, draft: PartDraft) -> None:
        name = draft.finish()
        self._raise_version()
        commit_folder(draft.path, self.path / "parts" / name)

    def commit_records(self, records: list[Record]) -> None:
        """Commit outcomes that bring no data: skips, failures, and episodes found unchanged."""
        if records:
            self._raise_version()
            attributes = {"schema": None, "rows": 0, "records": [r._asdict() for r in records]}
            self._commit_group(self.path / "parts" / part_name(records), attributes)

    def commit_tracks(
        self, part: str, name: str, attempt: int, episodes: Iterable[tuple[int, EpisodeTracks]]
    ) -> None:
        """Add tracks to a part. `episodes` go by their first row in it."""
        target = attempt_folder(self.path / "parts" / part, name, attempt)
        with self.draft() as draft:
            settings = read_attributes(self.path / "track_sets" / escape(name))
            write_track_set(draft / "tracks", episodes, settings, self._compact_tracks)
            self._raise_version()
            commit_folder(draft / "tracks", target)

    def remove_abandoned_drafts(self) -> None:
        for draft in (self.path / "staging").glob("draft+*"):
            with suppress(FileNotFoundError):  # its owner has just finished
                if is_abandoned(draft):
                    shutil.rmtree(draft, ignore_errors=True)

    def _raise_version(self) -> None:
        """So that an older release refuses what it could misread."""
        if (root := read_attributes(self.path))["format_version"] < STORE_VERSION:
            layout.publish_group(self.path, root | {"format_version": STORE_VERSION})

    def _settings_in(self, parts: Iterable[str], name: str) -> dict[str, Any] | None:
        """Those of tracks whose record has been deleted."""
        for part in (self.path / "parts" / each for each in parts):
            tracks = PartTracks(part, name)
            if tracks.metrics and name not in Part.open(part).schema.known_tracks:
                made = read_attributes(tracks.folder(min(tracks.metrics))).get("settings")
                if not made:
                    raise InputError(
                        f"{part} still has tracks named {name!r}, of unknown settings. Give "
                        f"tracks.name=NEW_NAME, or delete parts/*/tracks/{escape(name)} too."
                    )
                return made
        return None

    def _commit_group(self, group: Path, attributes: dict[str, Any]) -> None:
        """The first writer's attributes stay."""
        if group.exists():
            return
        with self.draft() as draft:
            layout.write_group(draft / "group", attributes)
            commit_folder(draft / "group", group)
