"""The `mapping:` section of a config, checked and in one canonical form."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.datasets.limits import MAX_FRAME_PIXELS

_TRANSFORM = ("size", "fit", "flip", "swap_channels")


class MappingError(InputError):
    """The mapping does not fit the source. It stops a run, since every episode would fail."""


@dataclass(frozen=True)
class CameraRule:
    key: str
    transform: dict[str, Any] = field(default_factory=dict)  # the FrameTransform fields it sets
    optional: bool = False

    @property
    def keys(self) -> list[str]:
        return [self.key]


@dataclass(frozen=True)
class ArrayPart:
    key: str
    columns: list[int | str] | None = None


@dataclass(frozen=True)
class ArrayRule:
    parts: list[ArrayPart]  # several are flattened and joined
    columns: list[int | str] | None = None  # of the joined array
    names: list[str] | None = None
    optional: bool = False
    shape: list[int] | None = None  # what a shape_meta expects of one step

    @property
    def keys(self) -> list[str]:
        return [part.key for part in self.parts]


@dataclass(frozen=True)
class MappingSpec:
    """All that shapes an episode's content. None keeps what the source has."""

    cameras: dict[str, CameraRule] | None = None
    arrays: dict[str, ArrayRule] | None = None
    transform: dict[str, Any] = field(default_factory=dict)  # for every camera
    stride: int = 1
    fps: float | None = None
    instruction: str | None = None
    shape_meta: dict[str, dict[str, Any]] | None = None
    # An observation gets the action of so many steps later. None asks the source how many.
    shift_actions: int | None = None
    trim_idle: bool | None = None
    next_pose: str | None = None  # the array whose next value is the action


def parse_mapping(mapping: Mapping[str, Any]) -> MappingSpec:
    known: tuple[str, ...] = ("cameras", "arrays", *_TRANSFORM, "stride", "fps", "instruction")
    known += ("shift_actions", "trim_idle", "next_pose")
    known += ("episodes", "shape_meta")  # read elsewhere
    given = section(mapping, known, "mapping")
    cameras = _rules(given.get("cameras"), _camera, "mapping.cameras")
    arrays = _rules(given.get("arrays"), _array, "mapping.arrays")
    fps = given.get("fps")
    if fps is not None and not (type(fps) in (int, float) and 0 < fps < math.inf):
        raise invalid("mapping.fps", fps, "a positive number of steps a second")
    instruction = given.get("instruction")
    if instruction is not None and not isinstance(instruction, str):
        raise invalid("mapping.instruction", instruction, "text in quotes")
    stride = count(given.get("stride", 1), "mapping.stride")
    transform = parse_transform(given, "mapping")
    shift = given.get("shift_actions")
    if shift is not None and not (type(shift) is int and shift >= 0):
        raise invalid("mapping.shift_actions", shift, "a whole number, 0 or more")
    return MappingSpec(
        cameras,
        arrays,
        transform,
        stride,
        fps and float(fps),
        instruction,
        shift_actions=shift,
        trim_idle=flag(given, "trim_idle", "mapping") or None,
        next_pose=_name(given["next_pose"], "mapping.next_pose") if "next_pose" in given else None,
    )


def invalid(where: str, value: object, wanted: str) -> MappingError:
    return MappingError(f"{where} is {value!r}. Give {wanted}.")


def section(value: Any, known: Sequence[str], where: str) -> dict[str, Any]:
    """The entries of a config section that are not null."""
    if not isinstance(value, Mapping):
        raise invalid(where, value, f"a section with some of: {', '.join(known)}")
    for key in value:
        if key not in known:
            raise MappingError(f"{where} has no setting {key!r}. {suggest(key, known)}")
    return {key: item for key, item in value.items() if item is not None}


def count(value: Any, where: str) -> int:
    if type(value) is not int or value < 1:
        raise invalid(where, value, "a whole number, 1 or more")
    return value


def flag(given: Mapping[str, Any], key: str, where: str) -> bool:
    if not isinstance(value := given.get(key, False), bool):
        raise invalid(f"{where}.{key}", value, "true or false")
    return value


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _name(value: Any, where: str) -> str:
    if type(value) not in (str, int) or value == "":
        raise invalid(where, value, "a name (in quotes, if YAML reads it as something else)")
    return str(value)


def _rules(value: Any, parse: Callable[[str, Any, str], Any], where: str) -> dict[str, Any] | None:
    if value is None:
        return None
    if is_list(value):
        value = dict.fromkeys(_name(item, f"An entry of {where}") for item in value)
    if not isinstance(value, Mapping):
        raise invalid(where, value, "a list of names, or {new name: source's name}")
    entries = {_name(name, f"A key of {where}"): entry for name, entry in value.items()}
    rules = {name: parse(name, entry, f"{where}.{name}") for name, entry in entries.items()}
    for name, rule in rules.items():
        if any("*" in key for key in [name, *rule.keys]) and rule.keys != [name]:
            raise MappingError(
                f"{where}.{name}: a pattern keeps the source's names, so it can be neither "
                "renamed nor joined. Name each key."
            )
    return rules


def _entry(name: str, entry: Any, known: Sequence[str], where: str) -> dict[str, Any]:
    """The long form of a rule, which may be given as just its `from`."""
    long = entry if isinstance(entry, Mapping) else {"from": entry}
    return {"from": name, **section(long, ("from", *known, "optional"), where)}


def _camera(name: str, entry: Any, where: str) -> CameraRule:
    given = _entry(name, entry, _TRANSFORM, where)
    key = _name(given["from"], where)
    return CameraRule(key, parse_transform(given, where), flag(given, "optional", where))


def parse_transform(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    fields = {key: given[key] for key in _TRANSFORM if key in given}
    flag(given, "swap_channels", where)
    for key in ("fit", "flip"):
        if not isinstance(fields.get(key, ""), str):
            fields[key] = str(fields[key])  # so that the error below lists the choices
    try:
        size = FrameTransform(**fields).size
    except InputError as error:
        raise MappingError(f"{where}: {error}") from error
    if size:
        if bool in map(type, size) or math.prod(size) > MAX_FRAME_PIXELS:
            raise invalid(f"{where}.size", fields["size"], "[height, width], up to 8192x8192")
        fields["size"] = list(size)
    return fields


def _array(name: str, entry: Any, where: str) -> ArrayRule:
    given = _entry(name, entry, ("columns", "names"), where)
    origins = given["from"] if is_list(given["from"]) else [given["from"]]
    if not origins:
        raise invalid(where, origins, "at least one of the source's arrays")
    names = given.get("names")
    if names is not None:
        if not is_list(names) or len(set(map(str, names))) != len(names):
            raise invalid(f"{where}.names", names, "a list with a different name for each column")
        names = [_name(item, f"An entry of {where}.names") for item in names]
    parts = [_part(origin, where) for origin in origins]
    return ArrayRule(parts, _columns(given, where), names, flag(given, "optional", where))


def _part(origin: Any, where: str) -> ArrayPart:
    if not isinstance(origin, Mapping):
        return ArrayPart(_name(origin, where))
    given = section(origin, ("from", "columns"), where)
    return ArrayPart(_name(given.get("from"), f"{where}.from"), _columns(given, where))


def _columns(given: Mapping[str, Any], where: str) -> list[int | str] | None:
    if (columns := given.get("columns")) is None:
        return None
    if not is_list(columns) or not columns or any(type(c) not in (int, str) for c in columns):
        raise invalid(f"{where}.columns", columns, "a list of positions or names, such as [0, 1]")
    return list(columns)
