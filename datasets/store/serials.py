"""A serial number for each recording, which stays when episodes are added, removed or renamed."""

import json
import re
from collections.abc import Iterable

from trackpolicy.common.checks import MALFORMED, count
from trackpolicy.common.files import write_json
from trackpolicy.datasets.guards import as_input_error
from trackpolicy.datasets.store.index import STORED, Record
from trackpolicy.datasets.store.store import EpisodeStore

_FILE = "serials.json"

# By the digest of a stored copy: its recording's key and serial.
Ledger = dict[str, tuple[str, int]]


def serials(store: EpisodeStore) -> dict[str, int]:
    """By id. Copies of one recording share theirs."""
    if not (ledger := _read(store)):
        return _from_ids(store)
    ledger = _extended(store, ledger)
    return {name: ledger[store.index.records[name].digest][1] for name in _from_ids(store)}


def recording_keys(store: EpisodeStore, records: Iterable[Record]) -> list[str]:
    """Equal for copies of one recording, and read from the episodes only if not yet recorded."""
    ledger = _read(store)
    return [ledger[r.digest][0] if r.digest in ledger else _key(store, r) for r in records]


def record_serials(store: EpisodeStore) -> None:
    known = _read(store)
    if (ledger := _extended(store, known)) != known:
        write_json(store.path / _FILE, ledger)


def _from_ids(store: EpisodeStore) -> dict[str, int]:
    """The numbers in the ids if those count the episodes, so that any two stores agree."""
    ids = [record.id for record in store.index.records.values() if record.outcome == STORED]
    stems = (re.sub(r"\.[A-Za-z]\w*$", "", name) for name in ids)  # without the 5 of .hdf5
    numbers = [int(found[-1]) for stem in stems if (found := re.findall(r"\d{1,9}", stem))]
    are_counts = len({*numbers}) == len(ids) and max(numbers, default=0) < 2 * len(ids) + 5
    return dict(zip(ids, numbers if are_counts else range(len(ids)), strict=True))


def _extended(store: EpisodeStore, ledger: Ledger) -> Ledger:
    ledger, by_key = dict(ledger), dict(ledger.values())
    taken = {*by_key.values()}
    for name, serial in _from_ids(store).items():
        record = store.index.records[name]
        if record.digest not in ledger:
            key = _key(store, record)
            while key not in by_key and serial in taken:
                serial += 1
            taken.add(by_key.setdefault(key, serial))
            ledger[record.digest] = key, by_key[key]
    return ledger


def _key(store: EpisodeStore, record: Record) -> str:
    return store.key(record, all_arrays=True) or record.digest


def _read(store: EpisodeStore) -> Ledger:
    if not (file := store.path / _FILE).exists():
        return {}
    fix = "Restore it, or delete it, after which other episodes may be held out."
    with as_input_error(MALFORMED, f"{file} is damaged", fix):
        entries = json.loads(file.read_bytes()).items()
        return {digest: (str(key), count("a serial", n)) for digest, (key, n) in entries}
