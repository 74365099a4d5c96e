"""Checks on values that came from JSON or from a config. They raise ValueError."""

from collections.abc import Iterable
from math import inf
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_type_hints

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import escape

# What JSON of an unexpected form raises in the code that takes it apart.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)

_MAX_NAME = 240  # file systems allow 255 bytes, and an attempt's number may follow


def typed(what: str, value: Any, kind: Any) -> Any:
    """`value`, if it is an instance of `kind`."""
    all_typed(what, [value], kind)
    return value


def all_typed(what: str, values: Iterable[Any], kind: Any) -> None:
    for found in set(map(type, values)):
        if not issubclass(found, kind) or (found is bool and kind is not bool):
            raise ValueError(f"{what} may not be of type {found.__name__}")


def count(what: str, value: Any, least: int = 0, most: int = 2**53) -> int:
    """`value`, if it is a whole number within the bounds."""
    if not least <= typed(what, value, int) <= most:
        raise ValueError(f"{what} is {value}, and must be from {least} to {most:,}")
    return value


def texts(what: str, values: Any) -> list[str]:
    all_typed(f"an entry of {what}", typed(what, values, list), str)
    return values


def folder_name(name: str) -> str:
    """`name`, if a folder can be named after it."""
    if not 0 < len(escape(name)) <= _MAX_NAME:
        raise ValueError(
            f"the name {name!r} must have 1 to {_MAX_NAME} characters once it is percent-encoded"
        )
    return name


def check_fields(settings: Any, prefix: str, positive: Iterable[str] = (), **least: int) -> None:
    """Raise InputError unless a dataclass's options are of their annotated types, and in range.

    A number is at least 0 unless `least` or `positive` says more. Hydra cannot check these, since
    the schema does not know which `_target_` a group will name.
    """
    for name, hint in get_type_hints(type(settings)).items():
        kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        if not all(isinstance(kind, type) and kind not in (Any, str, Path) for kind in kinds):
            continue
        value, low = getattr(settings, name), least.get(name, 0)
        if float in kinds or int in kinds:
            fits = (
                isinstance(value, Real if float in kinds else Integral) and type(value) is not bool
            )
            fits = fits and low <= value < inf and (value > 0 or name not in positive)
            limit = "above 0" if name in positive else f"of at least {low}"
            wanted = f"a {'' if float in kinds else 'whole '}number {limit}"
        else:
            fits = isinstance(value, kinds)
            wanted = "true or false" if bool in kinds else f"the _target_ of a {kinds[0].__name__}"
        if not (fits or (value is None and NoneType in kinds)):
            raise InputError(f"{prefix}{name}={value!r} does not fit. Give {wanted}.")
