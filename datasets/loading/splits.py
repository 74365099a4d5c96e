"""Which episodes train, which validate, and which have video but no actions."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.interventions import interventions
from trackpolicy.datasets.spec.fields import INTERVENTIONS
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.serials import recording_keys, serials

log = logging.getLogger(__name__)

_TRAIN_NAMES = ("train", None)
_VALIDATION_NAMES = ("val", "valid", "validation")
_RULES = ("stable", "diffusion_policy")
_FIRST, _FIRST_SHARE = 12, 0.2  # so that a small set holds out more than one episode
_GOLDEN = (5**0.5 - 1) / 2
_PHASE = 0.4345  # the default seed then holds out serial 1, and so one of any two episodes


@dataclass(frozen=True)
class Split:
    """Episode ids, in the store's order."""

    train: list[str]
    val: list[str]
    action_free: list[str]  # training episodes whose actions are withheld, or were never recorded
    corrections: list[str] = field(default_factory=list)  # training episodes that were taken over


@dataclass
class SplitRule:
    rule: str = "stable"  # or diffusion_policy, which draws as that project does
    seed: int = 42  # decides which episodes are held out
    val_ratio: float = 0.02  # the fraction to hold out; `stable` takes a fifth of the first twelve
    max_train_episodes: int | None = None  # train on at most this many episodes
    from_source: bool | None = None  # use the source's own split; by default if it has one
    action_episodes: int | None = None  # how many keep their actions; by default all
    per_task: bool = False  # count `action_episodes` for each instruction

    def __post_init__(self) -> None:
        if self.rule not in _RULES:
            raise InputError(f"data.split.rule={self.rule} is unknown. Use: {', '.join(_RULES)}.")
        counts = (self.max_train_episodes, self.action_episodes)
        if not self.val_ratio < 1 or any(count is not None and count < 1 for count in counts):
            raise InputError(f"data.split needs val_ratio below 1 and counts of 1 or more: {self}.")

    def split(self, store: EpisodeStore, excluded: Collection[str] = ()) -> Split:
        records = [record for record in store.records if record.id not in excluded]
        if not records:
            raise InputError(f"Every episode of {store.path} is excluded or has left its source.")
        if filmed := _filmed(store, records):
            records = [record for record in records if record.id not in filmed]
        rollouts = _rollouts(store, records)
        corrections = [name for name, is_corrected in rollouts.items() if is_corrected]
        if not ((records := [r for r in records if r.id not in rollouts]) or corrections):
            raise InputError(
                f"A policy drove every step of {store.path}, as its {INTERVENTIONS[0]!r} says, and "
                f"none is imitated. If a person did, add '+reader.ignore=[{INTERVENTIONS[0]}]'."
            )
        train, val = self._hold_out(store, records) if records else ([], [])
        if val and not (val := _unseen(store, val, train)) and not self.from_source:
            train, val = self._hold_out(store, train)  # the source's were all copies
            val = _unseen(store, val, train)
        train = self._at_most(train, self.max_train_episodes)
        tasks = defaultdict(list)
        for record in train:
            tasks[record.instruction if self.per_task else None].append(record)
        acting = {
            r.id for task in tasks.values() for r in self._at_most(task, self.action_episodes)
        }
        ids = [record.id for record in train]
        withheld = [*(name for name in ids if name not in acting), *filmed]
        return Split([*ids, *corrections, *filmed], [r.id for r in val], withheld, corrections)

    def _hold_out(
        self, store: EpisodeStore, records: list[Record]
    ) -> tuple[list[Record], list[Record]]:
        marked = [record for record in records if record.split in _VALIDATION_NAMES]
        if self.from_source or (marked and self.from_source is None):
            train = [record for record in records if record.split in _TRAIN_NAMES]
            if not (train and marked):
                raise InputError(
                    f"The source marks {len(train)} episodes for training and {len(marked)} for "
                    "validation. Set data.split.from_source=false to split at random."
                )
            return train, marked
        if self.from_source is None:  # a test set is never trained on unasked
            records = [record for record in records if record.split != "test"] or records
        held: set[int] = set()
        if self.val_ratio > 0 and self.rule == "stable":
            known = serials(store)
            held = {n for n, record in enumerate(records) if self._is_held(known[record.id])}
        elif self.val_ratio > 0:
            count = min(max(1, round(len(records) * self.val_ratio)), len(records) - 1)
            held = set(self._draw(len(records), count))
        train = [record for number, record in enumerate(records) if number not in held]
        return (train, [records[number] for number in sorted(held)]) if train else (records, [])

    def _is_held(self, serial: int) -> bool:
        """Multiples of the golden ratio spread evenly, so any stretch of serials has its share."""
        share = max(self.val_ratio, _FIRST_SHARE) if serial < _FIRST else self.val_ratio
        return ((serial + self.seed) * _GOLDEN + _PHASE) % 1 < share

    def _at_most(self, records: list[Record], count: int | None) -> list[Record]:
        if count is None or len(records) <= count:
            return records
        return [records[number] for number in sorted(self._draw(len(records), count))]

    def _draw(self, population: int, count: int) -> list[int]:
        return np.random.default_rng(self.seed).choice(population, count, replace=False).tolist()


def _filmed(store: EpisodeStore, records: list[Record]) -> dict[str, None]:
    """The ids of those that have only frames, where others have more. None is held out."""
    schemas, parts = store.index.schemas, store.index.parts
    ids = dict.fromkeys(r.id for r in records if not schemas[parts[r.part][0] or 0].arrays)
    return ids if len(ids) < len(records) else {}


def _rollouts(store: EpisodeStore, records: list[Record]) -> dict[str, bool]:
    """By id, the episodes that a policy drove, and whether a person took over in each."""
    index = store.index
    marked = {
        n for n, schema in enumerate(index.schemas) if schema.arrays.keys() & {*INTERVENTIONS}
    }
    own = (record for record in records if index.parts[record.part][0] in marked)
    return {record.id: bool(np.any(interventions(store.episode(record)))) for record in own}


def _unseen(store: EpisodeStore, val: list[Record], train: list[Record]) -> list[Record]:
    """Without those that repeat a training episode, whose error would flatter the policy."""
    lengths = {record.length for record in val}
    train = [record for record in train if record.length in lengths]
    trained = dict(zip(recording_keys(store, train), (r.id for r in train), strict=True))
    keys = zip(val, recording_keys(store, val), strict=True)
    copies = {record.id: trained[key] for record, key in keys if key in trained}
    for copy, original in list(copies.items())[:1]:
        log.info(
            f"{len(copies)} validation episodes repeat training ones, as {copy} repeats "
            f"{original}, and are not scored"
        )
    return [record for record in val if record.id not in copies]
