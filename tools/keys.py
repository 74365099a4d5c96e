"""Names of cameras and arrays as paths in a tree."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import matches, suggest


def as_names(names: Iterable[str]) -> list[str]:
    """A lone name is not taken for its letters."""
    return [names] if isinstance(names, str) else list(names)


def parts(key: str) -> list[str]:
    """HDF5 and RLDS nest with slashes, and LeRobot with dots."""
    return re.split(r"[/.]", key)


def selects(wanted: str, key: str) -> bool:
    """Whether `wanted` is `key`, a subtree that holds it, or a shell pattern for it."""
    prefix = parts(wanted.strip("/"))
    return parts(key)[: len(prefix)] == prefix or matches(key, [wanted])


def select(wanted: Iterable[str], keys: Collection[str], what: str = "key") -> list[str]:
    """The `keys` that any of `wanted` selects. A name that selects none is an error."""
    names = as_names(wanted)
    for name in names:
        if not any(selects(name, key) for key in keys):
            raise InputError(f"There is no {what} {name!r}. {suggest(name, keys)}")
    return [key for key in keys if any(selects(name, key) for name in names)]


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dictionaries within dictionaries. Below a name that is itself a value, keys stay whole."""
    tree: dict[str, Any] = {}
    leaves = {tuple(parts(key)) for key in values}
    for key, value in values.items():
        node, path, depth = tree, parts(key), 0
        while tuple(path[: depth + 1]) not in leaves:
            node, depth = node.setdefault(path[depth], {}), depth + 1
        name = "/".join(path[depth:])
        node[key if name in node else name] = value
    return tree
