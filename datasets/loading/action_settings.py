"""From the config's `data.actions` and the demonstrations to a run's action space."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.survey import Survey
from trackpolicy.datasets.spec.actions import ActionSpace
from trackpolicy.datasets.spec.envelope import STILL
from trackpolicy.datasets.spec.fields import ACTION, Fields
from trackpolicy.datasets.spec.find_rotations import declared_angle
from trackpolicy.datasets.spec.rotations import Angle, Rotations
from trackpolicy.datasets.spec.schema import Schema

log = logging.getLogger(__name__)

_MODES = ("absolute", "delta", "relative", "auto")


@dataclass
class ActionSettings:
    """Dimensions go by number or by name."""

    mode: str = "auto"  # relative where the data allows it; or absolute, delta, relative
    state: str | None = None  # the input that holds the robot's own value of each dimension
    state_columns: list[int] | None = (
        None  # one for each changed dimension; by default its namesake
    )
    absolute: list[Any] = field(default_factory=list)  # dimensions left alone, as a gripper's
    angles: list[Any] = field(default_factory=list)  # angles that wrap, besides the detected ones
    quaternions: list[Any] = field(default_factory=list)  # the first dimension of each quaternion
    rotation_vectors: list[Any] = field(default_factory=list)  # the first dimension of each one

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

    def space(self, schema: Schema, inputs: Fields, surveys: list[Survey]) -> ActionSpace:
        """`schema` is the first store's, and there is a survey of each store with actions."""
        size, names = inputs.action_size, list(schema.arrays[ACTION].columns or ())
        vectors = [key for key, shape in inputs.arrays.items() if len(shape) < 2]
        known = surveys[0].readings if self.mode == "auto" else vectors
        if self.state and self.mode != "absolute" and self.state not in known:
            raise InputError(
                f"data.actions.state={self.state} must be a vector among the inputs {vectors}."
            )
        rotations, absolute = self._rotations(surveys, size), _numbers(self.absolute, names, size)
        absolute += [number for number in rotations.joint if number not in absolute]
        space = ActionSpace(self.mode, self.state, self.state_columns, absolute, rotations)
        if self.mode == "auto":
            space = _decided(space, inputs, surveys)
        elif self.mode != "absolute":
            space = _paired(space, schema, inputs)
        stay = range(size) if space.mode == "absolute" else space.absolute
        return replace(space, circular=[angle for angle in rotations.wrapping if angle in stay])

    def require_positions(self, survey: Survey, setting: str) -> None:
        """For steps that `setting` has thinned. A skipped velocity is motion that is lost."""
        declared = _numbers(self.absolute, survey.names, len(survey.names)) if self.absolute else []
        for kind, numbers in (("are", survey.velocities), ("may be", survey.doubtful)):
            if names := [survey.names[n] or str(n) for n in numbers if n not in declared]:
                listed = ",".join([*map(str, self.absolute), *names])
                raise InputError(
                    f"{setting} skips steps, but the action's dimensions {', '.join(names)} {kind} "
                    "velocities or deltas, so the robot would go only part of the way. Train at "
                    "the recorded rate. If they are positions, say so with "
                    f"'data.actions.absolute=[{listed}]'."
                )

    def _rotations(self, surveys: list[Survey], size: int) -> Rotations:
        """Those that the config lists, and those that any store shows."""
        names, actions = surveys[0].names, surveys[0].actions
        size = min(size, len(names))
        angles = [declared_angle(actions[:, n], n) for n in _numbers(self.angles, names, size)]
        groups = [
            list(range(first, first + count))
            for firsts, count in ((self.quaternions, 4), (self.rotation_vectors, 3))
            for first in _numbers(firsts, names, size - count + 1)
        ]
        taken = {*(angle.dimension for angle in angles), *(n for own in groups for n in own)}
        for found in (survey.rotations for survey in surveys):
            angles += [a for a in found.angles if a.dimension not in taken and _fits(a, surveys)]
            for own in (*found.quaternions, *found.vectors):
                is_shared = all(
                    own in (*s.rotations.quaternions, *s.rotations.vectors) for s in surveys
                )
                groups += [own] if is_shared and taken.isdisjoint(own) else []
            taken |= {*found.wrapping, *found.joint}
        return Rotations(
            sorted(angles), *([own for own in groups if len(own) == n] for n in (4, 3))
        )


def _fits(angle: Angle, surveys: list[Survey]) -> bool:
    """Whether the dimension stays within the angle's range in every store that has it."""
    columns = (s.actions[:, angle.dimension : angle.dimension + 1] for s in surveys)
    middle = angle.low + angle.turn / 2
    return all((np.abs(column - middle) < 0.501 * angle.turn).all() for column in columns)


def _numbers(dimensions: Sequence[int | str], names: list[str], size: int) -> list[int]:
    if unknown := [d for d in dimensions if isinstance(d, str) and d not in names]:
        raise InputError(f"The action has no column {unknown[0]!r}. It has: {names}.")
    numbers = [names.index(d) if isinstance(d, str) else d for d in dimensions]
    if beyond := [n for n in numbers if type(n) is not int or not -size <= n < size]:
        raise InputError(
            f"data.actions does not fit the action: it names dimension {beyond[0]}. "
            "Check absolute, angles, quaternions and rotation_vectors."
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
    first, rotations = surveys[0], given.rotations
    spans, keys = np.ptp(first.actions, axis=0), given.state_keys or list(inputs.arrays)
    follows = [
        dict(enumerate(s.follows(rotations.within(len(s.names)), {*keys} & {*s.inputs})))
        for s in surveys
    ]
    # An episode without the state would have nothing to count from.
    lacking = {
        k for s in surveys for k, v in s.readings.items() if any(np.isnan(e).any() for e in v)
    }
    relative, told = {}, dict[str, list[str]]()
    for number, column in follows[0].items():
        if number in rotations.joint:
            kind = "rotations, learned as their quaternion's outer product"
        elif number in given.absolute:
            kind = "absolute, as data.actions.absolute says"
        elif spans[number] < STILL:
            kind = "constant"
        elif number in first.grippers:
            kind = "absolute, since they drive a gripper"
        elif column and column[0] not in lacking and all(f.get(number) == column for f in follows):
            kind, relative[number] = f"relative to {column[0]}", column
        elif number in first.velocities:
            kind = "velocities or deltas"
        else:
            kind = "absolute, as they follow no state"
        name = first.names[number] or str(number)
        if number in relative and first.label(column) != f"{column[0]}[{name}]":  # type: ignore
            name += f" from {first.label(relative[number]).removeprefix(relative[number][0])}"
        told.setdefault(kind, []).append(
            name + " (an angle that wraps)" * (number in rotations.wrapping)
        )
    for kind, names in told.items():
        log.info("Actions %s: %s", kind, ", ".join(names))
    if not relative:
        return ActionSpace(rotations=rotations)
    keys = list(dict.fromkeys(key for key, _ in relative.values()))
    starts = np.cumsum([0, *(int(np.prod(inputs.arrays[key])) for key in keys)]).tolist()
    columns = [starts[keys.index(key)] + number for key, number in relative.values()]
    absolute = [number for number in range(inputs.action_size) if number not in relative]
    return ActionSpace("relative", keys if len(keys) > 1 else keys[0], columns, absolute, rotations)
