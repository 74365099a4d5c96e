"""Statistics of what a model sees, over the training episodes, in bounded memory."""

import itertools
import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import user_cache, write_json
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.statistics import Summary
from trackpolicy.datasets.spec.actions import ActionSpace
from trackpolicy.datasets.spec.data_spec import Embodiment
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.spec.normalization import Statistics
from trackpolicy.datasets.store.index import Record
from trackpolicy.datasets.store.part import Part
from trackpolicy.datasets.windows import WindowDataset

_VERSION = 4  # raise it when results change, so that cached ones are not used
_QUANTILES = {"median": 0.5, "q01": 0.01, "q99": 0.99}
_WINDOWS_AT_ONCE = 20_000
_VALUES_AT_ONCE = 2_000_000


def cached_statistics(
    windows: WindowDataset, actions: ActionSpace, robot: Embodiment
) -> Statistics:
    """`compute_statistics`, remembered under the content of the episodes."""
    content = "".join(r.digest + "-+"[r.id in windows.action_free] for r in windows.records)
    steps = windows.locate(range(min(1, len(windows))))[1].tolist(), windows.n_obs_steps
    fields = windows.fields.arrays, windows.fields.action_size, windows.aliases
    spaces = asdict(actions), {key: asdict(space) for key, space in robot.states.items()}
    key = stable_hash(
        _VERSION, content, steps, windows.n_latency_steps, len(windows), fields, spaces
    )
    file = user_cache() / "statistics" / f"{key}.json"
    with suppress(OSError, ValueError):
        digest, cached = json.loads(file.read_bytes())
        if digest == stable_hash(cached):
            return cached
    statistics = compute_statistics(windows, actions, robot)
    with suppress(OSError):  # a read-only home costs only the time to compute them again
        write_json(file, [stable_hash(statistics), statistics])
    return statistics


def compute_statistics(
    windows: WindowDataset, actions: ActionSpace, robot: Embodiment
) -> Statistics:
    """Each step counts once. A relative action counts once for each window that holds it."""
    summaries: dict[str, Summary] = {}

    def add(key: str, values: np.ndarray) -> None:
        if len(values):
            summaries.setdefault(key, Summary(values.shape[1])).add(values)

    for run in _by_part(windows):
        states = {}
        for key, shape in _stored(windows, run.part).items():
            for values, rows in _blocks(run, windows.stored_name(key), shape):
                seen = robot.without_parked(robot.unwrap({key: values[rows]}))[key]
                add(key, seen.reshape(-1, (1, *shape)[-1]))
            if key in actions.state_keys:
                states[key] = _read(run.part, windows.stored_name(key), shape, run.acting)
        for encoded in _actions(windows, actions, run, actions.state_of(robot.unwrap(states))):
            add(ACTION, encoded)
    return {key: figures(summary) for key, summary in summaries.items()}


def require_finite(windows: WindowDataset) -> None:
    for run in _by_part(windows):
        for key, shape in _stored(windows, run.part).items():
            deque(_blocks(run, windows.stored_name(key), shape), maxlen=0)


def found_statistics(windows: WindowDataset) -> Statistics:
    """Of the points that were found in the frames, which the episodes' digests do not cover."""
    summaries = {key: Summary(2) for key, (points, _) in windows.points.items() if points.names}
    for key, summary in summaries.items():
        for xy in windows.episode_arrays(key):
            summary.add(xy.reshape(-1, 2).astype(np.float64))
    return {key: figures(summary) for key, summary in summaries.items() if summary.rows}


def figures(summary: Summary) -> dict[str, list[float]]:
    return {name: values.tolist() for name, values in summary.figures(_QUANTILES).items()}


class _PartEpisodes(NamedTuple):
    """Consecutive episodes of one part."""

    part: Part
    numbers: range  # their positions in `windows.records`
    acting: list[Record]  # those that keep their actions


def _by_part(windows: WindowDataset) -> Iterator[_PartEpisodes]:
    records = windows.records
    for name, group in itertools.groupby(range(len(records)), lambda n: records[n].part):
        numbers = list(group)
        if acting := [records[n] for n in numbers if not windows.withheld[n]]:
            yield _PartEpisodes(
                windows.store.part(name), range(numbers[0], numbers[-1] + 1), acting
            )


def _stored(windows: WindowDataset, part: Part) -> dict[str, tuple[int, ...]]:
    arrays = windows.fields.arrays.items()
    return {key: shape for key, shape in arrays if windows.stored_name(key) in part.schema.arrays}


def _blocks(
    run: _PartEpisodes, key: str, shape: tuple[int, ...]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of the part's rows at a time, and which of those belong to the acting episodes."""
    rows, count = _rows(run.acting), max(1, _VALUES_AT_ONCE // int(np.prod(shape)))
    for first in range(0, run.part.rows, count):
        if len(own := rows[(first <= rows) & (rows < first + count)]):
            yield _read(run.part, key, shape, run.acting, slice(first, first + count)), own - first


def _actions(
    windows: WindowDataset, actions: ActionSpace, run: _PartEpisodes, state: np.ndarray | None
) -> Iterator[np.ndarray]:
    """Blocks of encoded actions (rows, A). `state` has all of the part's rows."""
    key, acting = windows.stored_name(ACTION), run.acting
    if key not in run.part.schema.arrays:
        return
    action = _read(run.part, key, (windows.fields.action_size,), acting)
    if actions.mode != "absolute" and state is None:
        raise InputError(
            f"Episode {acting[0].id} has no {actions.state!r} to count its actions from. "
            "Exclude it, or use data.actions.mode=absolute."
        )
    if actions.mode == "relative" and state is not None:
        yield from _relative(windows, actions, run.numbers, action, state)
    else:
        rows = _rows(acting)
        starts = np.repeat([r.start for r in acting], [r.length for r in acting])
        previous = action[np.maximum(rows - windows.stride, starts)]
        yield actions.encode(action[rows, None], previous, state)[:, 0]


def _relative(
    windows: WindowDataset,
    actions: ActionSpace,
    numbers: range,
    action: np.ndarray,
    state: np.ndarray,
) -> Iterator[np.ndarray]:
    table = np.array([(r.start, r.length) for r in windows.records[numbers.start : numbers.stop]])
    first, stop = windows.first_window[[numbers.start, numbers.stop]]
    for begin in range(first, stop, _WINDOWS_AT_ONCE):
        episodes, steps = windows.locate(np.arange(begin, min(begin + _WINDOWS_AT_ONCE, stop)))
        start, length = table[episodes - numbers.start].T[..., None]
        rows = start + np.clip(steps, 0, length - 1)
        chunk = slice(1 + windows.n_latency_steps, None)
        now = state[rows[:, windows.n_obs_steps]]
        encoded = actions.encode(action[rows[:, chunk]], action[rows[:, 0]], now)
        counted = (steps >= 0) & (steps < length) & ~windows.withheld[episodes, None]
        yield encoded[counted[:, chunk]]


def _rows(records: list[Record]) -> np.ndarray:
    lengths = np.array([record.length for record in records])
    shifts = np.array([record.start for record in records]) - (np.cumsum(lengths) - lengths)
    return np.arange(lengths.sum()) + np.repeat(shifts, lengths)


def _read(
    part: Part, key: str, shape: tuple[int, ...], records: list[Record], rows: slice = slice(None)
) -> np.ndarray:
    """A part's `rows` as float64 (rows, *shape), checked to be finite in `records`."""
    first, stop, _ = rows.indices(part.rows)
    stored = part.array(key).rows(first, stop).reshape(stop - first, -1)
    values = np.zeros((len(stored), int(np.prod(shape))))
    values[:, : stored.shape[1]] = stored
    bad = first + np.flatnonzero(~np.isfinite(values).all(axis=1))
    for record in records if len(bad) else ():
        for row in bad[(record.start <= bad) & (bad < record.start + record.length)]:
            raise InputError(
                f"{key!r} is NaN or infinite at step {row - record.start} of episode {record.id}. "
                "Exclude the episode with `trackpolicy clean`, or drop the key from `inputs`."
            )
    return values.reshape(len(values), *shape)
