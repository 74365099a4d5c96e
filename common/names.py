"""Ordering, matching and suggesting the names of files, keys and options."""

import difflib
import fnmatch
import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from natsort import natsort_keygen

from trackpolicy.common.errors import InputError

_natural = natsort_keygen()


def natural_key(name: object) -> tuple[Any, str]:
    """A sort key that puts demo_2 before demo_10, folder by folder."""
    return _natural(str(name).casefold().split("/")), str(name)


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence or two that lead from a wrong name to the right one."""
    names = list(known)
    if not names:
        return "There are none."
    leaf = re.split(r"[/.]", str(name))[-1].casefold()
    close = [other for other in names if re.split(r"[/.]", other)[-1].casefold() == leaf]
    close = close[:3] or difflib.get_close_matches(str(name), names, n=3)
    listing = ", ".join(names[:30]) + (f" and {len(names) - 30} more" if len(names) > 30 else "")
    guess = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return f"{guess}Available: {listing}."


def as_patterns(value: Any) -> list[str]:
    """One name or shell pattern from a config, or a list of them."""
    values = [] if value is None else [value] if isinstance(value, str | int) else value
    if not isinstance(values, Sequence) or not all(type(item) in (str, int) for item in values):
        raise InputError(f"{value!r} is not a name or a list of names.")
    return [str(item) for item in values]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def escape(name: str) -> str:
    """A name as one path component that Zarr does not reserve."""
    safe = quote(name, safe="")
    reserved = safe.startswith((".", "__")) or safe == "zarr.json"
    return f"%{ord(safe[0]):02X}{safe[1:]}" if reserved else safe
