"""Fixed-length windows over a store's episodes, padded at both ends."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.interventions import interventions
from trackpolicy.datasets.spec.fields import ACTION, Fields, Window
from trackpolicy.datasets.spec.image_points import ImagePoints, unpack_points
from trackpolicy.datasets.spec.schema import Schema
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.windows.collate import split
from trackpolicy.datasets.windows.future_tracks import FutureTracks, TrackRequest
from trackpolicy.datasets.windows.gather import (
    ArrayGatherer,
    PointGatherer,
    gather_frames,
)

_VALUES_IN_MEMORY = 8_000_000  # arrays larger than this in all are read window by window
_SAMPLED = 16


class Labels(NamedTuple):
    """What has been recovered for an episode of T steps that has only frames."""

    arrays: dict[str, np.ndarray]  # (T, D) of its state and its action
    confidence: np.ndarray  # (T,), from 0 to 1: in the window whose present step that is


class WindowDataset:
    """A window is `horizon` steps, and the last of its first `n_obs_steps` is "now".

    An item has the keys of a `Window`, without the batch axis.
    """

    def __init__(
        self,
        store: EpisodeStore,
        n_obs_steps: int = 2,
        horizon: int = 16,
        *,
        pad_before: int | None = None,
        pad_after: int | None = None,
        n_latency_steps: int = 0,
        stride: int = 1,
        inputs: Sequence[str] | Fields | None = None,
        image_size: Any = None,
        aliases: Mapping[str, str] | None = None,
        episodes: Sequence[str] | None = None,
        action_free: Collection[str] = (),
        labels: Mapping[str, Labels] | None = None,
        corrections: Collection[str] = (),
        tracks: FutureTracks | None = None,
        points: Mapping[str, tuple[ImagePoints, Size]] | None = None,
    ) -> None:
        """By default each step is "now" in one window, and `inputs` are all that are numeric.

        `stride` is the distance between a window's steps. `aliases` gives stored names by the
        names to use. `episodes` are ids, as are those of `action_free`, which give only frames
        and tracks: the state is withheld too, because it reveals the actions. `labels` stand in
        for both, by id. In `corrections`, only a person's actions count. `points` are the inputs
        that track sets hold, each with the size of its camera's stored frames.
        """
        if not 1 <= n_obs_steps <= horizon or n_latency_steps < 0 or stride < 1:
            raise InputError(
                "Windows need 1 <= n_obs_steps <= horizon, n_latency_steps >= 0 and stride >= 1, "
                f"not {n_obs_steps}, {horizon}, {n_latency_steps} and {stride}."
            )
        self.store = store
        self.n_obs_steps, self.horizon = n_obs_steps, horizon
        self.n_latency_steps, self.stride = n_latency_steps, stride
        self.tracks = tracks
        self.aliases = dict(aliases or {})
        self.action_free = frozenset(action_free)
        self.records = store.records if episodes is None else _records(store, episodes)
        self.withheld = np.array([record.id in self.action_free for record in self.records], bool)
        ids = enumerate(record.id for record in self.records)
        self.labels = {n: labels[name] for n, name in ids if labels and name in labels}
        # By position in `records`, bool (T,): where a person had taken over.
        self.marks = {
            number: marks
            for number, record in enumerate(self.records)
            if record.id in corrections
            and (marks := interventions(store.episode(record))) is not None
        }
        if isinstance(inputs, Fields):
            self.fields = inputs
        else:
            self.fields = Fields.of(schemas_of(store, aliases), inputs, image_size)

        span = horizon + n_latency_steps
        pads = (
            n_obs_steps - 1 if pad_before is None else pad_before,
            span - n_obs_steps if pad_after is None else pad_after,
        )
        self._pad_before, after = (min(max(pad, 0), span - 1) * stride for pad in pads)
        self._lengths = np.array([record.length for record in self.records], np.int64)
        counts = self._lengths - (span - 1) * stride + self._pad_before + after
        # Episode e owns windows first_window[e] to first_window[e + 1].
        self.first_window = np.concatenate([[0], np.cumsum(np.maximum(counts, 0))])

        shapes = self.fields.arrays | {ACTION: (self.fields.action_size,)}
        small = self._lengths.sum() * sum(map(math.prod, shapes.values())) <= _VALUES_IN_MEMORY
        self._arrays = {
            key: ArrayGatherer(store, self.records, self.stored_name(key), shape, small)
            for key, shape in shapes.items()
        }
        self.points = dict(points or {})
        for key, (own, size) in self.points.items():
            where = (store, self.records, self.stored_name(own.camera), (shapes[key][0], 4), small)
            self._arrays[key] = PointGatherer(own, size, *where)

    def __len__(self) -> int:
        return int(self.first_window[-1])

    def __getitem__(self, index: int) -> dict[str, Any]:
        return _first(self.batch([index]))

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        return split(self.batch(indices), len(indices))

    def batch(
        self, indices: Sequence[int] | np.ndarray, rng: np.random.Generator | None = None
    ) -> Window:
        """The windows at `indices`, decoded straight into stacked arrays.

        `rng` picks the tracked points; without it the choice follows from `indices`.
        """
        numbers, steps = self.locate(indices)
        lengths = self._lengths[numbers, None]
        real = (steps >= 0) & (steps < lengths)
        steps = np.clip(steps, 0, lengths - 1)
        records = [self.records[number] for number in numbers.tolist()]
        parts = [self.store.part(record.part) for record in records]
        rows = steps + np.array([record.start for record in records], np.int64)[:, None]

        observed = slice(1, 1 + self.n_obs_steps)
        batch: Window = {"obs": {}, "obs_mask": real[:, observed], "present": {}}
        for key, size in self.fields.cameras.items():
            read = gather_frames(parts, self.stored_name(key), rows[:, observed], size)
            batch["obs"][key], batch["present"][key] = read
        for key in self.fields.arrays:
            values, widths = self._read(key, numbers, steps[:, observed])
            batch["obs"][key], batch["present"][key] = values, widths > 0
            if key in self.points:
                unpack_points(batch, key, values)
        if self.fields.action_size:
            first = self.n_latency_steps
            actions, widths = self._read(ACTION, numbers, steps[:, first:])
            batch["action"], batch["previous_action"] = actions[:, 1:], actions[:, 0]
            batch["action_mask"] = real[:, 1 + first :] & (widths > 0)[:, None]
            for row in np.flatnonzero(np.isin(numbers, [*self.marks])):
                batch["action_mask"][row] &= self.marks[numbers[row]][steps[row, 1 + first :]]
            batch["action_dims"] = np.arange(self.fields.action_size) < widths[:, None]
        if self.tracks:
            rng = rng or np.random.default_rng(np.asarray(indices) % len(self))
            now = steps[:, self.n_obs_steps].tolist()
            requests = [TrackRequest(*each) for each in zip(parts, records, now, strict=True)]
            batch["tracks"] = {
                key: self.tracks.read(requests, self.stored_name(key), size, self.stride, rng)
                for key, size in self.fields.cameras.items()
            }
        return batch

    def locate(self, indices: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For B windows: positions in `records` (B,), and steps before clamping (B, 1 + span).

        The steps begin with the one before the window, which delta actions need.
        """
        windows = np.asarray(indices, np.int64)
        if ((windows < -len(self)) | (windows >= len(self))).any():
            raise IndexError(f"There are {len(self)} windows, and {indices} is out of range.")
        windows = np.where(windows < 0, windows + len(self), windows)
        numbers = np.searchsorted(self.first_window, windows, side="right") - 1
        starts = windows - self.first_window[numbers] - self._pad_before
        offsets = np.arange(-1, self.horizon + self.n_latency_steps) * self.stride
        return numbers, starts[:, None] + offsets

    def episode_arrays(self, key: str) -> Iterator[np.ndarray]:
        """The array (steps, ...) of each episode that has it and keeps its actions.

        Of a camera, it gives a few frames from each of a few episodes.
        """
        if size := self.fields.cameras.get(key):
            for record in self.records[:: math.ceil(len(self.records) / _SAMPLED)]:
                rows = record.start + np.arange(
                    0, record.length, math.ceil(record.length / _SAMPLED)
                )
                part = self.store.part(record.part)
                clips, present = gather_frames([part], self.stored_name(key), rows[None], size)
                yield from clips[present]
            return
        for number in range(len(self.records)):
            if (values := self.episode_array(number, key)) is not None:
                yield values

    def episode_array(self, number: int, key: str) -> np.ndarray | None:
        """(steps, ...), or None if that episode lacks it or keeps no actions."""
        steps = np.arange(self.records[number].length)
        values, widths = self._read(key, np.array([number]), steps[None])
        values = values[..., :2] if key in self.points else values
        return values[0] if widths[0] else None

    def stored_name(self, key: str) -> str:
        return self.aliases.get(key, key)

    def _read(
        self, key: str, numbers: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        values, widths = self._arrays[key](numbers, steps)
        if self.action_free and key not in self.points:
            values[self.withheld[numbers]], widths[self.withheld[numbers]] = 0, 0
        for row, number in enumerate(numbers.tolist()) if self.labels else ():
            if number in self.labels and (own := self.labels[number].arrays.get(key)) is not None:
                values[row], widths[row] = own[steps[row]].reshape(values.shape[1:]), own.shape[1]
        return values, widths


def schemas_of(
    store: EpisodeStore, aliases: Mapping[str, str] | None = None, without: Collection[str] = ()
) -> list[Schema]:
    """The schemas that the store's episodes have, in order, under `aliases`. `without` are ids."""
    parts = dict.fromkeys(record.part for record in store.records if record.id not in without)
    numbers = dict.fromkeys(store.index.parts[part][0] for part in parts)
    schemas = [store.index.schemas[number] for number in numbers if number is not None]
    known = {name for schema in schemas for name in (*schema.cameras, *schema.arrays)}
    for stored in (aliases or {}).values():
        if stored not in known:
            raise InputError(f"{store.path} has no {stored!r} to alias. {suggest(stored, known)}")
    names = {stored: alias for alias, stored in (aliases or {}).items()}

    def renamed(items: dict[str, Any]) -> dict[str, Any]:
        shadowed = names.values() - names.keys()
        return {names.get(key, key): item for key, item in items.items() if key not in shadowed}

    return [
        Schema(renamed(s.cameras), renamed(s.arrays), s.timestamps, s.known_tracks) for s in schemas
    ]


def _records(store: EpisodeStore, ids: Sequence[str]) -> list[Record]:
    by_id = {record.id: record for record in store.records}
    if missing := [episode for episode in ids if episode not in by_id]:
        raise InputError(
            f"{len(missing)} episodes, such as {missing[0]}, are not in {store.path} or have been "
            "excluded. Bring them back, or start a new run_dir."
        )
    return [by_id[episode] for episode in ids]


def _first(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {k: _first(value) if isinstance(value, dict) else value[0] for k, value in batch.items()}
