"""Which episodes a store holds, in which order, and where.

The parts are the truth and the index is their cache. Loading it reads any part that it does not
know yet, so it is right after a kill and needs no lock when several jobs write.
"""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from trackpolicy.common.checks import MALFORMED, all_typed, count, typed
from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.limits import MAX_STEPS
from trackpolicy.datasets.spec.schema import Schema
from trackpolicy.datasets.store import layout
from trackpolicy.datasets.store.metadata import attributes_of, read_attributes

log = logging.getLogger(__name__)

STORED, SKIPPED, FAILED = "stored", "skipped", "failed"
FORGOTTEN = "left the source"  # the reason of a skip that no account mentions


class Record(NamedTuple):
    """The outcome for one episode of the source."""

    id: str
    position: int  # in the source's order
    stamp: str  # the source's stamp when the episode was last judged
    generation: int = 0  # a higher one supersedes a lower
    outcome: str = STORED
    reason: str = ""  # why it was skipped or failed
    detail: str = ""
    # The last stored copy. It outlives a skip, so that a readmitted episode keeps its tracks.
    part: str = ""
    start: int = 0  # first row in the part
    length: int = 0
    digest: str = ""  # of the stored content
    split: str | None = None
    fps: float | None = None
    instruction: str | None = None

    @property
    def precedence(self) -> tuple[int, bool, str, str]:
        return self.generation, self.outcome == STORED, self.part, self.stamp


def check_records(records: Sequence[Record]) -> None:
    """Raise ValueError for a field of the wrong type or size. By columns, since DROID has many."""
    columns = dict(zip(Record._fields, zip(*records, strict=True), strict=False))
    for name, values in columns.items():
        kind = Record.__annotations__[name]
        all_typed(name, values, int | float | None if name == "fps" else kind)
        if kind is int:
            count(name, min(values))
            count(name, max(values), most=MAX_STEPS if name == "length" else 2**53)
    for outcome in set(columns.get("outcome", ())) - {STORED, SKIPPED, FAILED}:
        raise ValueError(f"the outcome {outcome!r} is unknown")
    for fps in set(columns.get("fps", ())) - {None}:
        if not 0 < float(fps) < math.inf:
            raise ValueError(f"fps is {fps}, and must be above 0 and finite")


def read_part(path: Path) -> tuple[Schema | None, int, list[Record]]:
    """A part's schema (None if it holds outcomes alone), its rows and its records."""
    with attributes_of(path) as attributes:
        schema = None if attributes["schema"] is None else Schema.from_json(attributes["schema"])
        records = [Record(**record) for record in typed("records", attributes["records"], list)]
        check_records(records)
        rows = count("rows", attributes["rows"])
        if not records or rows != (sum(record.length for record in records) if schema else 0):
            raise ValueError(f"its records do not add up to its {rows} rows")
        return schema, rows, records


@dataclass
class Index:
    records: dict[str, Record] = field(default_factory=dict)  # by id, in order
    schemas: list[Schema] = field(default_factory=list)
    parts: dict[str, tuple[int | None, int]] = field(default_factory=dict)  # schema number, rows
    is_saved: bool = False

    @classmethod
    def load(cls, root: Path, accept_lost_parts: bool = False) -> "Index":
        # The index first: whatever it names was committed before the listing that follows.
        index = cls._read(root)
        folder = root / "parts"
        names = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208
        names = {name for name in names if name[0].isdigit()}
        if lost := sorted(index.parts.keys() - names):
            if not accept_lost_parts:
                raise InputError(
                    f"The store {root} lacks {len(lost)} of its parts, such as parts/{lost[0]}. "
                    "Finish copying it, or run the preparation with its source to make them again."
                )
            index = cls()
        if unknown := sorted(names - index.parts.keys()):
            for name in unknown:
                index._merge(folder / name)
            index.is_saved = False
            orphans = [r for r in index.records.values() if r.part and r.part not in names]
            for record in orphans:  # its data went with a lost part, so it must be read again
                index.records[record.id] = Record(
                    record.id, record.position, "", record.generation, FAILED, "part lost"
                )
            if astray := index._misplaced():
                raise layout.damaged(folder / astray.part, f"it does not hold episode {astray.id}")
            ordered = sorted(index.records.values(), key=lambda r: (r.position, r.id))
            index.records = {record.id: record for record in ordered}
        return index

    def save(self, root: Path) -> None:
        if not self.is_saved:
            attributes = {
                "fields": Record._fields,
                "episodes": list(self.records.values()),
                "schemas": [asdict(schema) for schema in self.schemas],
                "parts": self.parts,
            }
            layout.publish_group(root / "index", attributes | {"digest": stable_hash(attributes)})
            self.is_saved = True

    @classmethod
    def _read(cls, root: Path) -> "Index":
        if not (root / "index" / "zarr.json").exists():
            return cls()
        try:
            saved = read_attributes(root / "index")
            if "digest" in saved and saved.pop("digest") != stable_hash(saved):
                raise ValueError("it has changed")
            records = [Record._make(row) for row in typed("episodes", saved["episodes"], list)]
            check_records(records)
            schemas = [Schema.from_json(schema) for schema in saved["schemas"]]
            last = len(schemas) - 1
            parts = {
                name: (
                    None if number is None else count("schema", number, 0, last),
                    count("rows", rows),
                )
                for name, (number, rows) in saved["parts"].items()
            }
            index = cls({record.id: record for record in records}, schemas, parts, is_saved=True)
            if index._misplaced():
                raise ValueError("an episode lies outside its part")
            return index
        except MALFORMED:
            log.warning("The index of %s is unreadable, so its parts are read instead.", root)
            return cls()

    def _misplaced(self) -> Record | None:
        """A record whose stored copy is not within a part that has data."""
        for record in self.records.values():
            if record.part or record.outcome == STORED:
                schema, rows = self.parts.get(record.part, (None, 0))
                if schema is None or not 0 < record.length <= rows - record.start:
                    return record
        return None

    def _merge(self, part: Path) -> None:
        schema, rows, records = read_part(part)
        if schema and schema not in self.schemas:
            self.schemas.append(schema)
        self.parts[part.name] = (self.schemas.index(schema) if schema else None, rows)
        for record in records:
            known = self.records.get(record.id)
            if known is None or record.precedence > known.precedence:
                self.records[record.id] = record
