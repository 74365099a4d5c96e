"""Checking the version of a file, and comparing the settings that it records."""

import json
from collections.abc import Iterator
from typing import Any

from trackpolicy.common.errors import InputError


def check_version(what: str, version: object, newest: int) -> None:
    """Older versions pass, and are left to the format's `upgrade`."""
    if type(version) is not int or version < 1:
        raise InputError(f"{what} is damaged: its format version is {version!r}. Restore a copy.")
    if version > newest:
        raise InputError(
            f"{what} has format version {version}, but this trackpolicy reads versions up to "
            f"{newest}. Upgrade trackpolicy."
        )


def with_defaults(record: Any, defaults: Any) -> Any:
    """`record`, with the keys that it lacks at any depth taken from `defaults`."""
    if not (isinstance(record, dict) and isinstance(defaults, dict)):
        return record
    return defaults | {key: with_defaults(item, defaults.get(key)) for key, item in record.items()}


def differences(recorded: dict[str, Any], wanted: dict[str, Any]) -> str:
    """Each differing key with both values, as in "a.b was 1, now 2". Empty if there is none."""
    old, new = (
        dict(leaves(json.loads(json.dumps(tree, default=str)))) for tree in (recorded, wanted)
    )
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    shown = [f"{key} was {old.get(key, 'unset')}, now {new.get(key, 'unset')}" for key in changed]
    return "; ".join(shown[:4] + ([f"{len(shown) - 4} more"] if len(shown) > 4 else []))


def leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested dictionaries, by their dotted keys."""
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
