"""Deciding what a store lacks, as jobs that any rank can do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.sources.base import EpisodeRef
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.index import FAILED, FORGOTTEN, SKIPPED, STORED, Record

_EXCLUDED = "excluded"
_WANTED_JOBS = 32  # so that a small source still feeds every rank
_MAX_BLOCK = 128  # so that all of DROID needs about 100,000 inodes


@dataclass
class Job:
    """The work for one block of consecutive episodes."""

    ingest: list[Record] = field(default_factory=list)  # to read, and then to track
    track: list[Record] = field(default_factory=list)  # stored, but without tracks

    def __len__(self) -> int:
        return len(self.ingest) + len(self.track)


@dataclass(frozen=True)
class Shard:
    """One of `count` independent shares of the work."""

    number: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: object) -> "Shard":
        if text is None:
            return cls()
        number, _, count = str(text).partition("/")
        if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
            raise InputError(f"shard={text} is not I/N with I from 0 to N - 1, such as shard=0/4.")
        return cls(int(number), int(count))


@dataclass
class Plan:
    jobs: list[Job]
    notes: list[Record]  # outcomes that need no reading: new positions and exclusions
    listing: list[EpisodeRef]
    spare_parts: list[str]  # with copies that an episode to read may turn out to be


def block_size(episodes: int) -> int:
    """How many episodes share a part. It depends on the source alone, never on the ranks."""
    size = 1
    while size < _MAX_BLOCK and size * _WANTED_JOBS < episodes:
        size *= 2
    return size


def make_plan(
    store: EpisodeStore,
    listing: list[EpisodeRef],
    track_set: str | None,
    shard: Shard,
    dropped: dict[str, str],
    ignored: Collection[str],
) -> Plan:
    """`dropped` episodes are recorded as skipped, with their reasons; `ignored` are left alone."""
    to_read, notes = _compare(store, listing, dropped, ignored)
    busy = {record.id for record in to_read} | dropped.keys()
    settled = (r for r in store.records if r.id not in busy and r.id not in ignored)
    size = block_size(len(listing) or len(store.index.records))
    jobs: dict[int, Job] = defaultdict(Job)
    for record in to_read:
        jobs[record.position // size].ingest.append(record)
    for record in untracked(store, settled, track_set):
        first_position = int(record.part.partition("-")[0])  # keeps a part's episodes together
        jobs[first_position // size].track.append(record)
    ours = [jobs[block] for block in sorted(jobs) if block % shard.count == shard.number]
    listed, used = {ref.id for ref in listing} - busy, Counter[str]()
    for part, _, length in {
        (r.part, r.start, r.length) for r in store.index.records.values() if r.id in listed
    }:
        used[part] += length
    spare = [name for name, (_, rows) in store.index.parts.items() if used[name] < rows]
    return Plan(ours, notes, listing, spare)


def departures(
    store: EpisodeStore, listing: list[EpisodeRef], excluded: Callable[[], Collection[str]]
) -> list[Record]:
    """Notes that forget ids which have left the source, unless only they hold their recording.

    `excluded` gives the keys of the recordings that the user has dropped.
    """
    listed, records = {ref.id for ref in listing}, store.index.records.values()
    gone = [r for r in records if listing and r.id not in listed and r.reason != FORGOTTEN]
    if not gone:
        return []
    stored = [record for record in gone if record.outcome == STORED]
    lengths, dropped = {r.length for r in stored}, {*excluded()} if stored else set()
    held = {store.key(r, True) for r in records if r.id in listed and r.length in lengths}
    divided = {name.rpartition("/")[0] for name in listed}  # a file that now has several episodes
    leaving = [record for record in gone if record.outcome == FAILED]
    for record in stored:
        key = store.key(record, True)
        if record.id in divided or (key and (key in held or store.key(record) in dropped)):
            leaving.append(record)
        held.add(key)
    forgotten = {"stamp": "", "outcome": SKIPPED, "reason": FORGOTTEN, "detail": ""}
    return [r._replace(generation=r.generation + 1, **forgotten) for r in leaving]  # type: ignore


def untracked(store: EpisodeStore, records: Iterable[Record], name: str | None) -> list[Record]:
    if name is None:
        return []
    return [r for r in records if r.start not in store.part(r.part).tracks(name).metrics]


def _compare(
    store: EpisodeStore,
    listing: list[EpisodeRef],
    dropped: dict[str, str],
    ignored: Collection[str],
) -> tuple[list[Record], list[Record]]:
    """The next generation of each record that differs from the listing: to read, and to note."""
    to_read, notes = [], []
    for position, ref in enumerate(listing):
        known = store.index.records.get(ref.id) or Record(ref.id, position, "", -1, FAILED)
        changed = known.stamp != ref.stamp or known.outcome == FAILED
        if not changed and known.position == position and ref.id not in dropped:
            continue
        new = known._replace(position=position, generation=known.generation + 1)
        if ref.id in dropped:
            if (known.stamp, known.position) != (_EXCLUDED, position):
                notes.append(_excluded(new, dropped))
        elif not changed:
            notes.append(new)
        elif ref.id not in ignored:
            to_read.append(new._replace(stamp=ref.stamp, outcome=STORED, reason="", detail=""))
    for moved_away in sorted(dropped.keys() - {ref.id for ref in listing}):
        if (stored := store.index.records.get(moved_away)) and stored.stamp != _EXCLUDED:
            notes.append(_excluded(stored._replace(generation=stored.generation + 1), dropped))
    return to_read, notes


def _excluded(record: Record, reasons: dict[str, str]) -> Record:
    """Its stamp matches no source's, so the episode is judged again once it is readmitted."""
    detail = reasons[record.id]
    return record._replace(stamp=_EXCLUDED, outcome=SKIPPED, reason=_EXCLUDED, detail=detail)
