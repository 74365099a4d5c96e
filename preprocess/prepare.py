"""The preparation stage: ingest and track whatever a store lacks, on any number of ranks."""

import logging
import threading
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from trackpolicy.common.coordinator import Coordinator
from trackpolicy.common.errors import InputError
from trackpolicy.common.files import folder_size, is_storage_error, write_json
from trackpolicy.datasets.exclusions import (
    Entry,
    exclusion_file,
    pin_entries,
    read_entries,
    read_exclusion_file,
)
from trackpolicy.datasets.sources.listing import key_in, listing_of
from trackpolicy.datasets.store import EpisodeStore, is_store
from trackpolicy.datasets.store.copies import StoredCopies
from trackpolicy.datasets.store.format import require_store
from trackpolicy.datasets.store.index import FAILED, STORED, Index, Record
from trackpolicy.datasets.store.lock import StoreLock
from trackpolicy.datasets.store.serials import record_serials
from trackpolicy.datasets.store.writer import StoreWriter
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.manifest import (
    PENDING,
    build_manifest,
    departed,
    manifest_path,
    summary,
)
from trackpolicy.preprocess.plan import Plan, Shard, departures, make_plan, untracked
from trackpolicy.preprocess.previews import write_previews
from trackpolicy.preprocess.progress import forecast, show_progress
from trackpolicy.preprocess.track_part import track_part
from trackpolicy.preprocess.tracking import SegmentMaker

log = logging.getLogger(__name__)


@dataclass
class Preparation:
    """Rank 0 plans, every rank claims jobs as it becomes free, and rank 0 gives the account."""

    store: Path
    ingester: Ingester | None = None  # None only adds tracks to what is stored
    tracker: SegmentMaker | None = None
    track_set: str | None = None  # the name for the tracker's tracks
    compact: bool = False  # of those tracks
    shard: Shard = field(default_factory=Shard)
    previews: int = 0
    dropped: Path | None = None  # the source's exclusion list
    ignored: Callable[[], set[str]] = set  # episodes that this run leaves alone
    manifest: dict[str, Any] = field(default_factory=dict, init=False)  # set on rank 0

    def run(self, ranks: Coordinator | None = None, plan: Plan | None = None) -> int:
        """Do what is missing, and return how many episodes stand as failed.

        `plan` is what `plan()` has returned, if it was called already. An error that stops one
        rank is raised on every rank, but only once all have stopped.
        """
        ranks = ranks or Coordinator()
        errors: list[str] = []
        totals: dict[str, int] = {}
        if ranks.rank == 0:
            with self._reporting(errors):
                plan = plan or self.plan()
            jobs = plan.jobs if plan else []
            for number, job in enumerate(jobs):
                ranks.post(f"job/{number}", [job.ingest, job.track])
            ranks.post("jobs", [len(jobs), plan.spare_parts if plan else []])
            totals["read"] = sum(len(job.ingest) for job in jobs)
            totals["tracked"] = sum(map(len, jobs)) if self.tracker else 0

        work: Counter[str] = Counter()
        with show_progress(totals, lambda counter: ranks.add(counter, 0)):
            with self._reporting(errors):
                self._work(ranks, work)
            ranks.add("errors", len(errors))
            ranks.post(f"report/{ranks.rank}", {"work": work, "errors": errors})
            reports = [
                ranks.read(f"report/{rank}") for rank in range(ranks.size) if ranks.rank == 0
            ]

        def account() -> int:
            errors = [error for report in reports for error in report["errors"]]
            if plan and not errors:
                with self._reporting(errors):
                    return self.finish(plan, [report["work"] for report in reports])
            raise InputError(errors[0])

        return int(ranks.run_on_first(account))

    def plan(self) -> Plan:
        """Check the settings, create the store if need be, and list what it lacks."""
        # Whatever can be wrong with the input comes out before a store records it.
        track_settings = self.tracker.settings() if self.tracker else {}
        listing = self.ingester.listing() if self.ingester else []
        if not self.ingester:
            require_store(self.store)
        elif not is_store(self.store):
            self.ingester.check_mapping(listing)

        writer = StoreWriter(self.store)
        writer.remove_abandoned_drafts()
        Index.load(self.store, accept_lost_parts=bool(self.ingester)).save(self.store)
        store = EpisodeStore(self.store)
        if ingester := self.ingester:
            if self.shard.count == 1:
                record_serials(store)  # before the source can renumber what the store has
            first_location = writer.fix_ingest_settings(ingester.settings(), ingester.location)
            ingester.check_same_source(store, writer, listing, first_location)
            self._require_exclusions(first_location)
        if self.track_set:
            writer.fix_track_settings(self.track_set, track_settings, store.index.parts)
        pin_entries(exclusion_file(self.store), store.listing)
        # An excluded id whose file has changed may be another recording, which only reading tells.
        known = store.index.records
        changed = {r.id for r in listing if r.id in known and known[r.id].stamp != r.stamp}
        ignored = self.ignored() | (store.excluded.keys() - changed)
        dropped = {name: entry.reason for name, entry in self.dropped_entries.items()}
        plan = make_plan(store, listing, self.track_set, self.shard, dropped, ignored)
        writer.commit_records(plan.notes)
        return plan

    def finish(self, plan: Plan, work: list[dict[str, int]]) -> int:
        """Write the index, the manifest and the previews, given each rank's counts."""
        store = EpisodeStore(self.store)
        if notes := departures(store, plan.listing, self._dropped_keys):
            StoreWriter(self.store).commit_records(notes)
            store = EpisodeStore(self.store)
        changed = not store.index.is_saved or any(work)
        store.index.save(self.store)
        shard = f"shard {self.shard.number}, " if self.shard.count > 1 else ""
        by_rank = {f"{shard}rank {rank}": counts for rank, counts in enumerate(work)}
        ignored = self.ignored() | store.excluded.keys()
        self.manifest = build_manifest(store, plan.listing, self.track_set, ignored, by_rank)
        changed |= self.manifest["gone_from_source"] != departed(self.store)
        if changed or not manifest_path(self.store).exists():
            write_json(manifest_path(self.store), self.manifest, indent=1)
        log.info(summary(self.store, self.manifest))
        counts = self.manifest["counts"]
        if self.ingester and not counts[PENDING]:
            record_serials(store)
        if self.track_set and not counts[PENDING]:
            writer = StoreWriter(self.store)
            missing = untracked(store, store.records, self.track_set)
            if not missing:
                writer.remove_progress(self.track_set)
            if len(missing) < len(store):
                folder = preview_folder(self.store, self.track_set)
                if write_previews(store, self.track_set, folder, self.previews):
                    log.info("Track previews: %s", folder)
            elif counts[FAILED]:  # nothing worked, so the user will try other settings
                writer.forget_track_settings(self.track_set)
        return int(counts[FAILED])

    @cached_property
    def dropped_entries(self) -> dict[str, Entry]:
        """The source's exclusions, under today's ids."""
        if not (self.ingester and self.dropped):
            return {}
        listing = cache(partial(listing_of, self.ingester.source))
        if is_store(self.store):  # and so not in a dry run, which writes nothing
            pin_entries(self.dropped, listing)
        return read_entries(self.dropped, listing)

    def _dropped_keys(self) -> set[str]:
        """As the files have them, and as the mapping makes them."""
        assert self.ingester
        keys = {entry.pin.key for entry in self.dropped_entries.values() if entry.pin}
        return keys | {key_in(self.ingester.source, name) for name in self.dropped_entries}

    def _require_exclusions(self, first_location: str) -> None:
        old = Path(f"{first_location}.excluded.json")
        if self.dropped and not self.dropped.exists() and old.exists() and read_exclusion_file(old):
            raise InputError(
                f"The source has moved without its exclusion list, so dropped episodes would "
                f"return. Move {first_location}.excluded.* beside it, as {self.dropped.stem}.*"
            )

    def _work(self, ranks: Coordinator, work: Counter[str]) -> None:
        jobs, spare_parts = ranks.read("jobs")
        copies, stopped = StoredCopies(self.store, spare_parts), threading.Event()

        def on_read() -> None:
            ranks.add("read")
            if stopped.is_set():
                raise KeyboardInterrupt

        def next_job() -> tuple[list[Record], list[Record]] | None:
            """The outcomes of its reading, and the episodes that were stored already."""
            if ranks.add("errors", 0) or (number := ranks.add("claimed") - 1) >= jobs:
                return None
            ingest, track = ([*map(Record._make, rows)] for rows in ranks.read(f"job/{number}"))
            if not (self.ingester and ingest):
                return [], track
            return self.ingester.ingest(StoreWriter(self.store), ingest, copies, on_read), track

        # The next job is read while this one is tracked, so that a GPU does not wait for it.
        with StoreLock(self.store), ThreadPoolExecutor(1) as reader, ExitStack() as exits:
            exits.callback(stopped.set)
            start, job = time.monotonic(), next_job()
            before = self._size(job[1]) if job and ranks.rank == 0 and jobs > 1 else None
            while job:
                outcomes, track = job
                ahead = reader.submit(next_job).result if self.tracker and outcomes else next_job
                work.update(record.outcome for record in outcomes)
                ranks.add("tracked", sum(record.outcome != STORED for record in outcomes))
                self._track([*track, *(r for r in outcomes if r.outcome == STORED)], ranks, work)
                if before is not None:
                    seconds, size = time.monotonic() - start, self._size(outcomes + track) - before
                    left, before = jobs - 1, None
                    forecast(self.store, seconds * left / ranks.size, size * left)
                job = ahead()

    def _size(self, records: list[Record]) -> int:
        """Bytes of their parts."""
        parts = {record.part for record in records if record.outcome == STORED}
        return sum(folder_size(self.store / "parts" / part) for part in parts)

    def _track(self, records: list[Record], ranks: Coordinator, work: Counter[str]) -> None:
        if not (self.tracker and self.track_set):
            return
        writer, parts = StoreWriter(self.store, self.compact), defaultdict(list)
        for record in records:
            parts[record.part].append(record)
        for own in parts.values():
            tick = partial(ranks.add, "tracked")
            failures = track_part(writer, own, self.tracker, self.track_set, tick)
            work += Counter(tracked=len(own) - len(failures), failed=len(failures))

    @contextmanager
    def _reporting(self, errors: list[str]) -> Iterator[None]:
        """Turn an error into a message, because a rank that exits takes the others with it."""
        try:
            yield
        except InputError as error:
            errors.append(str(error))
        except Exception as error:
            if is_storage_error(error) or isinstance(error, PermissionError):
                errors.append(
                    f"Preparing {self.store} stopped: {error}. What is committed is safe. Free "
                    "some space or fix the permissions, and run the same command again."
                )
            else:
                errors.append(traceback.format_exc())


def preview_folder(store: Path, track_set: str) -> Path:
    return store / "reports" / "previews" / track_set
