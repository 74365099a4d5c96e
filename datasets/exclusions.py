"""The list of episodes that the user has dropped. Ingest and training honour it.

Ids change, so a second file beside the list says which recording each entry meant.
"""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trackpolicy.common.checks import MALFORMED
from trackpolicy.common.files import write_json
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.guards import as_input_error
from trackpolicy.datasets.marker import is_store

log = logging.getLogger(__name__)

_MOST_COMPARED = 2000  # episodes that are read to find a dropped one's duplicates


@dataclass(frozen=True)
class Listing:
    """The episodes of a store or a source, as they are now."""

    format: str
    stamps: Mapping[str, str]  # by id; while one stays the same, so does the episode
    key: Callable[[str], str]  # the `recording_key` of an id; empty if it cannot be read
    lengths: Mapping[str, int | None] = field(default_factory=dict)  # as they are listed


class Pin(NamedTuple):
    stamp: str
    key: str
    duplicates: int = 0  # copies that were not dropped, and are never taken for this recording


class Entry(NamedTuple):
    reason: str
    pin: Pin | None = None


def exclusion_file(path: Path) -> Path:
    """Inside a store, but beside a source, since a source is never written to."""
    path = path.expanduser().resolve()
    return path / "excluded.json" if is_store(path) else Path(f"{path}.excluded.json")


def read_exclusions(file: Path, listing: Callable[[], Listing]) -> dict[str, str]:
    """Reasons by today's ids."""
    return {name: entry.reason for name, entry in read_entries(file, listing).items()}


def read_entries(file: Path, listing: Callable[[], Listing]) -> dict[str, Entry]:
    reasons = _reasons(file)
    if not (reasons and (every := _read_pins(file))):
        return {name: Entry(reason) for name, reason in reasons.items()}
    now = listing()
    pins, entries, lost = every.get(now.format, {}), {}, {}
    for name, reason in reasons.items():
        pin = pins.get(name)
        if pin is None or now.stamps.get(name) == pin.stamp:
            entries[name] = Entry(reason, pin)
        elif name in now.stamps and not pin.duplicates and now.key(name) == pin.key:
            entries[name] = Entry(reason, Pin(now.stamps[name], pin.key))
        else:
            lost[name] = Entry(reason, pin)
    return entries | _followed(lost, now, {*entries})


def unpinned_ids(file: Path) -> list[str]:
    """The entries that have never been seen to name a recording, and so may be mistyped."""
    if not (reasons := _reasons(file)):
        return []
    pinned = {name for pins in _read_pins(file).values() for name in pins}
    return [name for name in reasons if name not in pinned]


def first_id(name: str, entry: Entry) -> str:
    """Without what was added to it when another recording took it."""
    return name.removesuffix(f"@{entry.pin.key}") if entry.pin else name


def write_entries(file: Path, entries: Mapping[str, Entry], listing: Listing) -> None:
    _write_pins(file, {listing.format: _pinned(entries, listing)})
    write_json(file, {name: entries[name].reason for name in sorted(entries)})


def pin_entries(file: Path, listing: Callable[[], Listing]) -> None:
    """Note what the entries of a list that was written by hand mean today, where that can be."""
    if not (reasons := _reasons(file)):
        return
    now, every = listing(), _read_pins(file)
    known = every.get(now.format, {})
    pins = _pinned({name: Entry("", known.get(name)) for name in reasons}, now)
    if pins != known:
        with suppress(OSError):  # a list in a read-only place goes by its ids alone
            _write_pins(file, every | {now.format: pins})


def read_exclusion_file(file: Path) -> dict[str, str]:
    fix = 'Write it as {"ID": "reason"}.'
    with as_input_error((OSError, *MALFORMED), f"Cannot read the exclusion list {file}", fix):
        reasons = json.loads(file.read_bytes())
        if not isinstance(reasons, dict):
            raise ValueError("it is not a JSON object")
    return {episode: "" if why is None else str(why) for episode, why in reasons.items()}


def _reasons(file: Path) -> dict[str, str]:
    return read_exclusion_file(file) if file.exists() else {}


def _followed(lost: dict[str, Entry], now: Listing, settled: set[str]) -> dict[str, Entry]:
    """Each entry under the id that its recording has now, or else under one that nothing has."""
    holders = defaultdict(list)
    for name in now.stamps if any(entry.pin and entry.pin.key for entry in lost.values()) else ():
        if name not in settled and (key := now.key(name)):
            holders[key].append(name)
    entries, unplaced = {}, {}
    for name, (reason, pin) in lost.items():
        assert pin
        if len(own := holders[pin.key]) <= pin.duplicates:
            unplaced[name] = pin
            continue
        own.remove(new := name if name in own else own[-1])
        entries[new] = Entry(reason, pin._replace(stamp=now.stamps[new]))
        if new != name:
            log.info(f"The excluded episode {name} is now called {new}")
    for name, pin in unplaced.items():
        is_taken = name in now.stamps
        if is_taken and name not in entries:
            log.warning(f"{name} was excluded, but is another recording now, and is admitted.")
        entries[f"{name}@{pin.key}" if is_taken else name] = lost[name]
    return entries


def _pinned(entries: Mapping[str, Entry], listing: Listing) -> dict[str, Pin]:
    new = [name for name, entry in entries.items() if not entry.pin and name in listing.stamps]
    lengths = {listing.lengths.get(name) for name in new}
    alike = [n for n in listing.stamps if n not in entries and listing.lengths.get(n) in lengths]
    duplicates = Counter(map(listing.key, alike if len(alike) <= _MOST_COMPARED else ()))
    pins = {name: entry.pin for name, entry in entries.items() if entry.pin}
    for name, key in zip(new, map(listing.key, new), strict=True):
        pins[name] = Pin(listing.stamps[name], key, duplicates[key] if key else 0)
    return pins


def _pin_file(file: Path) -> Path:
    return file.with_suffix(".recordings.json")


def _read_pins(file: Path) -> dict[str, dict[str, Pin]]:
    """By format, since one list may serve a source and its store."""
    if not _pin_file(file).exists():
        return {}
    fix = f"Delete it, and check the ids in {file}."
    with as_input_error(MALFORMED, f"{_pin_file(file)} is damaged", fix):
        saved = json.loads(_pin_file(file).read_bytes())
        if saved["digest"] != stable_hash(saved["pins"]):
            raise ValueError("it has changed")
        return {k: {name: Pin(*pin) for name, pin in v.items()} for k, v in saved["pins"].items()}


def _write_pins(file: Path, pins: dict[str, dict[str, Pin]]) -> None:
    if any(pins.values()):
        write_json(_pin_file(file), {"pins": pins, "digest": stable_hash(pins)}, indent=None)
    else:
        _pin_file(file).unlink(missing_ok=True)
