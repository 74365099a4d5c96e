"""Which episodes train, which validate, and which lend only their video."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.store.index import Record

_TRAIN_NAMES = ("train", None)
_VALIDATION_NAMES = ("val", "valid", "validation")


@dataclass(frozen=True)
class Split:
    """Episode ids, in the store's order."""

    train: list[str]
    val: list[str]
    action_free: list[str]  # training episodes whose actions are withheld


@dataclass
class SplitRule:
    """With equal settings, this picks the episodes that Diffusion Policy does."""

    seed: int = 42
    val_ratio: float = 0.02
    max_train_episodes: int | None = None
    from_source: bool | None = None  # by default, if the source has validation episodes
    action_episodes: int | None = None  # how many keep their actions; by default all
    per_task: bool = False  # count `action_episodes` for each instruction

    def __post_init__(self) -> None:
        counts = (self.max_train_episodes, self.action_episodes)
        if not self.val_ratio < 1 or any(count is not None and count < 1 for count in counts):
            raise InputError(f"data.split needs val_ratio below 1 and counts of 1 or more: {self}.")

    def split(self, records: list[Record]) -> Split:
        train, val = self._hold_out(records)
        train = self._at_most(train, self.max_train_episodes)
        tasks = defaultdict(list)
        for record in train:
            tasks[record.instruction if self.per_task else None].append(record)
        acting = {
            r.id for task in tasks.values() for r in self._at_most(task, self.action_episodes)
        }
        ids = [record.id for record in train]
        return Split(ids, [record.id for record in val], [i for i in ids if i not in acting])

    def _hold_out(self, records: list[Record]) -> tuple[list[Record], list[Record]]:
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
        count = min(max(1, round(len(records) * self.val_ratio)), len(records) - 1)
        held = set(self._draw(len(records), count if self.val_ratio > 0 else 0))
        train = [record for number, record in enumerate(records) if number not in held]
        return train, [records[number] for number in sorted(held)]

    def _at_most(self, records: list[Record], count: int | None) -> list[Record]:
        if count is None or len(records) <= count:
            return records
        return [records[number] for number in sorted(self._draw(len(records), count))]

    def _draw(self, population: int, count: int) -> list[int]:
        return np.random.default_rng(self.seed).choice(population, count, replace=False).tolist()
