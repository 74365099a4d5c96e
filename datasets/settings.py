"""Telling the user how two sets of settings differ."""

import json
from collections.abc import Iterator
from typing import Any


def differences(recorded: dict[str, Any], wanted: dict[str, Any]) -> str:
    """Each differing key with both values, as in "a.b was 1, now 2". Empty if there is none."""
    old, new = (dict(_leaves(json.loads(json.dumps(tree)))) for tree in (recorded, wanted))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    shown = [f"{key} was {old.get(key, 'unset')}, now {new.get(key, 'unset')}" for key in changed]
    return "; ".join(shown[:4] + ([f"{len(shown) - 4} more"] if len(shown) > 4 else []))


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
