"""From the config's `data.actions` and the demonstrations to a run's action space."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.survey import Survey
from trackpolicy.datasets.spec.actions import ActionSpace
from trackpolicy.datasets.spec.envelope import STILL
from trackpolicy.datasets.spec.fields import ACTION, Fields
from trackpolicy.datasets.spec.rotations import Rotations
from trackpolicy.datasets.spec.schema import Schema

log = logging.getLogger(__name__)

_MODES = ("absolute", "delta", "relative", "auto")


@dataclass
class ActionSettings:
    """Dimensions go by number or by name."""

    mode: str = "absolute"  # or delta, relative, or auto: relative where the data allows it
    state: str | None = None  # the input that holds the robot's own value of each dimension
    state_columns: list[int] | None = (
        None  # one for each changed dimension; by default its namesake
    )
    absolute: list[Any] = field(default_factory=list)  # dimensions left alone, as a gripper's
    angles: list[Any] = field(default_factory=list)  # dimensions in radians, which wrap at ±π
    quaternions: list[Any] = field(default_factory=list)  # the first dimension of each

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise InputError(f"data.actions.mode={self.mode} is unknown. Use: {', '.join(_MODES)}.")
        if self.mode in ("delta", "relative") and self.state is None:
            raise InputError(
                f"data.actions.mode={self.mode} counts from the robot's state. "
                "Name the input that holds it with data.actions.state=KEY."
            )
        if self.mode == "auto" and self.state_columns is not None:
            raise InputError(
                "data.actions.mode=auto finds the state's columns itself. With state_columns, "
                "give data.actions.mode=relative."
            )

    def space(
        self, schema: Schema, inputs: Fields, surveys: Callable[[], list[Survey]]
    ) -> ActionSpace:
        """`schema` is the first store's, and `surveys` gives one of each store with actions."""
        size, names = inputs.action_size, list(schema.arrays[ACTION].columns or ())
        absolute, angles = (_numbers(each, names, size) for each in (self.absolute, self.angles))
        firsts = _numbers(self.quaternions, names, size - 3)
        quaternions = [list(range(first, first + 4)) for first in firsts]
        if self.state and self.mode != "absolute" and len(inputs.arrays.get(self.state, "..")) > 1:
            raise InputError(
                f"data.actions.state={self.state} must be a vector among the inputs "
                f"{[*inputs.arrays]}."
            )
        absolute += [n for own in quaternions for n in own if n not in absolute]
        space = ActionSpace(
            self.mode, self.state, self.state_columns, absolute, angles, [], quaternions
        )
        if self.mode == "auto":
            space = _decided(space, inputs, surveys())
        elif self.mode != "absolute":
            space = _paired(space, schema, inputs)
        stay = range(size) if space.mode == "absolute" else space.absolute
        return replace(space, circular=[angle for angle in space.angles if angle in stay])


def _numbers(dimensions: Sequence[int | str], names: list[str], size: int) -> list[int]:
    if unknown := [d for d in dimensions if isinstance(d, str) and d not in names]:
        raise InputError(f"The action has no column {unknown[0]!r}. It has: {names}.")
    numbers = [names.index(d) if isinstance(d, str) else d for d in dimensions]
    if beyond := [n for n in numbers if type(n) is not int or not -size <= n < size]:
        raise InputError(
            f"data.actions does not fit the action: it names dimension {beyond[0]}. "
            "Check absolute, angles and quaternions."
        )
    return [number % size for number in numbers]


def _paired(space: ActionSpace, schema: Schema, inputs: Fields) -> ActionSpace:
    """Columns go by name where each has its namesake in the state, and else by position."""
    (key,), size = space.state_keys, inputs.action_size
    own, theirs = (
        list(schema.arrays[k].columns or ()) if k in schema.arrays else [] for k in (ACTION, key)
    )
    changed = space.changed(size).tolist()
    if space.state_columns is None and len(own) == size and len({*theirs}) == len(theirs):
        columns = [theirs.index(own[n]) if own[n] in theirs else None for n in changed]
        if any(column not in (n, None) for n, column in zip(changed, columns, strict=True)):
            if None in columns:
                raise InputError(
                    f"{key!r} has the action's columns in another order, but none named "
                    f"{own[changed[columns.index(None)]]!r}. List that in data.actions.absolute, "
                    "or give data.actions.state_columns."
                )
            space = replace(space, state_columns=[theirs.index(own[n]) for n in changed])
    try:
        space.anchor(np.zeros((1, int(np.prod(inputs.arrays[key])))), size)
    except (IndexError, ValueError) as error:
        raise InputError(
            f"data.actions does not fit an action of {size} numbers and {key!r} of shape "
            f"{inputs.arrays[key]} ({error}). Check absolute, angles and state_columns."
        ) from error
    return space


def _decided(given: ActionSpace, inputs: Fields, surveys: list[Survey]) -> ActionSpace:
    """What all stores agree on, and what the config lists."""
    found, first = [survey.rotations() for survey in surveys], surveys[0]
    angles = sorted({*given.angles, *set.intersection(*({*each.angles} for each in found))})
    shared = [[*own] for own in found[0].quaternions if all(own in f.quaternions for f in found)]
    quaternions = [*given.quaternions, *(own for own in shared if own not in given.quaternions)]
    rotations, spans = Rotations(angles, quaternions), np.ptp(first.actions, axis=0)
    if given.state:
        surveys = [
            replace(s, states={k: v for k, v in s.states.items() if k == given.state})
            for s in surveys
        ]
    follows = [dict(enumerate(survey.follows(rotations))) for survey in surveys]
    relative, told = {}, dict[str, list[str]]()
    for number, column in follows[0].items():
        if number in np.ravel(quaternions):
            kind = "quaternions, learned as their products"
        elif number in given.absolute:
            kind = "absolute, as data.actions.absolute says"
        elif spans[number] < STILL:
            kind = "constant"
        elif number not in angles and first.is_gripper(number, column):
            kind = "absolute, as grippers"
        elif column and all(each.get(number) == column for each in follows):
            kind, relative[number] = f"relative to {column[0]}", column
        else:
            kind = "absolute, as they follow no state"
        name = first.names[number] or str(number)
        if number in relative and first.label(column) != f"{column[0]}[{name}]":  # type: ignore
            name += f" from {first.label(relative[number]).removeprefix(relative[number][0])}"
        told.setdefault(kind, []).append(name + " (an angle that wraps)" * (number in angles))
    for kind, names in told.items():
        log.info("Actions %s: %s", kind, ", ".join(names))
    if not relative:
        return ActionSpace(angles=angles, quaternions=quaternions)
    keys = list(dict.fromkeys(key for key, _ in relative.values()))
    starts = np.cumsum([0, *(int(np.prod(inputs.arrays[key])) for key in keys)]).tolist()
    columns = [starts[keys.index(key)] + number for key, number in relative.values()]
    absolute = [number for number in range(inputs.action_size) if number not in relative]
    state = keys if len(keys) > 1 else keys[0]
    return ActionSpace("relative", state, columns, absolute, angles, [], quaternions)
