"""What a policy reads unless it is told: what a robot knows at the moment when it acts."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.identity import is_next_step, is_numbering
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.spec.schema import ArraySchema, Schema
from trackpolicy.datasets.store import Episode, EpisodeStore

UNREAD_PICTURES = (
    "shaped like pictures, but not RGB from 0 to 255 or to 1. Save each camera as uint8 "
    "(T, H, W, 3)"
)

_STATE = re.compile(r"state|pos|joint|gripper|proprio|eef|(^|_)ee(_|$)|quat|qvel|tcp")
_FUTURE = re.compile(r"(^|[_./])(next|goal)([_./]|$)")
_DEPTH = re.compile(r"depth|points?(_|$|cloud|map)|pcd|xyz|normals|flow|seg|mask")
_ROBOMIMIC_OBJECT = "obs/object"
_REASONS = {
    r"act(ion)?s?\b|action|command|target|desired": "commands",
    r"next|goal|reward|discount|done|^(initial_state|states)/": "not known when the robot acts",
    r"object|environment|keypoint|^states$|(^|[_./])(sim|env)_": "a simulator's knowledge",
    r"prev|index|time|camera|(^|[_./])is_": "bookkeeping",
}


def default_inputs(schemas: Sequence[Schema], sample: Mapping[str, np.ndarray]) -> dict[str, str]:
    """For each camera and array, why it is left out; or "". `sample` has one episode's vectors."""
    cameras = [name for schema in schemas for name in schema.cameras]
    verdicts = {c: "of a later step" if _FUTURE.search(c.lower()) else "" for c in cameras}
    arrays = {key: array for schema in schemas for key, array in schema.arrays.items()}
    verdicts |= {key: _verdict(key.lower(), array) for key, array in arrays.items()}
    if _ROBOMIMIC_OBJECT in arrays and not cameras:  # all that its low-dimensional sets show
        verdicts[_ROBOMIMIC_OBJECT] = ""
    kept = {key: values for key, values in sample.items() if verdicts.get(key) == ""}
    for key, values in kept.items():
        for other in (other for other in kept if is_next_step(values, kept[other])):
            verdicts[key] = f"{other} one step later, so not known when the robot acts"
    return {key: why for key, why in verdicts.items() if key != ACTION and not is_numbering(key)}


def state_keys(arrays: Mapping[str, ArraySchema]) -> list[str]:
    """Those that are named as the robot's own state."""
    return [key for key, array in arrays.items() if not _verdict(key.lower(), array)]


def vectors_of(
    episode: Episode, schema: Schema, aliases: Mapping[str, str]
) -> dict[str, np.ndarray]:
    names = {stored: alias for alias, stored in aliases.items()}
    keys = [key for key, array in schema.arrays.items() if _is_vector(array)]
    return {names.get(key, key): episode.array(key) for key in keys}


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
