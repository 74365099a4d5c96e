"""What a policy reads unless it is told: what a robot knows at the moment when it acts."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.identity import is_numbering
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.spec.schema import ArraySchema, Schema
from trackpolicy.datasets.store import Episode, EpisodeStore

UNREAD_PICTURES = (
    "shaped like pictures, but not RGB from 0 to 255 or to 1. Save each camera as uint8 "
    "(T, H, W, 3)"
)

Vectors = dict[str, np.ndarray]  # (T, D) of one episode

_STATE = re.compile(r"state|pos|joint|gripper|proprio|eef|(^|_)ee(_|$)|quat|qvel|tcp")
_FUTURE = re.compile(r"(^|[_./])(next|goal)([_./]|$)")
_DEPTH = re.compile(r"depth|points?(_|$|cloud|map)|pcd|xyz|normals|flow|seg|mask")
_ROBOMIMIC_OBJECT = "obs/object"
_MAX_LEAD = 50  # steps by which an array is searched for running ahead of another
_REASONS = {
    r"act(ion)?s?\b|action|command|target|desired": "commands",
    r"next|goal|reward|discount|done|^(initial_state|states)/": "not known when the robot acts",
    r"object|environment|keypoint|^states$|(^|[_./])(sim|env)_": "a simulator's knowledge",
    r"prev|index|time|camera|(^|[_./])is_": "bookkeeping",
}


def default_inputs(schemas: Sequence[Schema], samples: Sequence[Vectors]) -> dict[str, str]:
    """For each camera and array, why it is left out; or "". `samples` are of a few episodes."""
    cameras = [name for schema in schemas for name in schema.cameras]
    verdicts = {c: "of a later step" if _FUTURE.search(c.lower()) else "" for c in cameras}
    arrays = {key: array for schema in schemas for key, array in schema.arrays.items()}
    verdicts |= {key: _verdict(key.lower(), array) for key, array in arrays.items()}
    if _ROBOMIMIC_OBJECT in arrays and not cameras:  # all that its low-dimensional sets show
        verdicts[_ROBOMIMIC_OBJECT] = ""
    kept = [key for key, why in verdicts.items() if not why]
    for key in kept:
        if what := _hindsight(key, kept, [sample for sample in samples if key in sample]):
            verdicts[key] = f"{what}, so not known when the robot acts"
    return {key: why for key, why in verdicts.items() if key != ACTION and not is_numbering(key)}


def state_keys(arrays: Mapping[str, ArraySchema]) -> list[str]:
    """Those that are named as the robot's own state."""
    return [key for key, array in arrays.items() if not _verdict(key.lower(), array)]


def vectors_of(episode: Episode, schema: Schema, aliases: Mapping[str, str]) -> Vectors:
    names = {stored: alias for alias, stored in aliases.items()}
    keys = [key for key, array in schema.arrays.items() if _is_vector(array)]
    return {names.get(key, key): episode.array(key).reshape(len(episode), -1) for key in keys}


def require_one_layout(store: EpisodeStore, ids: Sequence[str], keys: Sequence[str]) -> None:
    """Raise unless each of the stored `keys` has the same columns in all these episodes."""
    examples = {store.index.records[name].part: name for name in reversed(ids)}
    for key in keys:
        layouts: dict[object, str] = {}
        for part, name in examples.items():
            if array := store.part(part).schema.arrays.get(key):
                layouts.setdefault(f"the shape {array.shape}", name)
                layouts.setdefault(tuple(array.columns or ()), name)
        for kind in (str, tuple):
            if len(found := [(k, n) for k, n in layouts.items() if k and isinstance(k, kind)]) > 1:
                (one, first), (other, second) = found[:2]
                raise InputError(
                    f"{key!r} has {one} in episode {first}, but {other} in {second}, so a column "
                    "would mean two things. Choose the columns by name, as in "
                    f"'mapping.arrays={{{key}: {{columns: [...]}}}}', or exclude the odd episodes."
                )


def _hindsight(key: str, inputs: list[str], samples: list[Vectors]) -> str:
    """What an array is in all of the episodes, if that was known only after its step."""
    samples = [sample for sample in samples if len(sample[key]) >= 4]
    if not samples:
        return ""
    own = [sample[key] for sample in samples]
    others = [other for other in samples[0] if other != key and all(other in s for s in samples)]
    if all(np.array_equal(values, values[[0] * len(values)]) for values in own):
        if len(own) > 1 and all(np.array_equal(values[0], own[0][0]) for values in own):
            return ""  # it tells nothing of any episode
        for other in others:
            ends = np.array([[s[other][0], s[other][-1]] for s in samples]).swapaxes(0, 1)
            firsts = np.array([values[0] for values in own])
            if _holds(ends[1], firsts) and not _holds(ends[0], firsts):
                return f"the last step of {other}"
    for other in (other for other in others if other in inputs):
        for lead in range(1, min(min(map(len, own)) // 2, _MAX_LEAD) + 1):
            pairs = [(s[other][lead:], s[other][:-lead], s[key][:-lead]) for s in samples]
            later, now, values = (np.vstack(each) for each in zip(*pairs, strict=True))
            curves = any(np.diff(each, 2, axis=0).any() for each in own)  # a count proves nothing
            if curves and _holds(later, values) and not _holds(now, values):
                return f"{other} {'one step' if lead == 1 else f'{lead} steps'} later"
    is_ramp = all(np.allclose(v, np.linspace(v[0], v[-1], len(v)), atol=1e-5) for v in own)
    ends_alike = np.allclose([v[-1] for v in own], own[0][-1]) and np.ptp(own[0], axis=0).all()
    return "the time to the end" if is_ramp and ends_alike and len({*map(len, own)}) > 1 else ""


def _holds(table: np.ndarray, columns: np.ndarray) -> bool:
    """Whether each of `columns` (N, D) is a column of `table` (N, E), up to float32's rounding."""
    return all(np.isclose(table, c[:, None], 1e-6, 1e-9).all(axis=0).any() for c in columns.T)


def _verdict(name: str, array: ArraySchema) -> str:
    sides = sorted(array.shape)
    if len(sides) == 3 and 3 <= sides[0] <= 16 <= sides[1] and not _DEPTH.search(name):
        return UNREAD_PICTURES
    for pattern, reason in _REASONS.items():
        if re.search(pattern, name):
            return reason
    return "" if _is_vector(array) and _STATE.search(name) else "not a vector named as robot state"


def _is_vector(array: ArraySchema) -> bool:
    return array.dtype != "str" and np.dtype(array.dtype).kind == "f" and len(array.shape) < 2
