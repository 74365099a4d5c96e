"""Text for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

Item = TypeVar("Item")


def printable(text: object) -> str:
    """Data may hold control characters, which a terminal would obey instead of showing."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and how many others there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def in_bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B")


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = (), indent: str = "") -> list[str]:
    """Aligned lines. The columns `right` are set flush right; a row's last cell may run on."""
    flush, widths = set(right), dict[int, int]()
    cells = [[printable(cell) for cell in row] for row in rows]
    for row in cells:
        for column, cell in enumerate(row):
            if column < len(row) - 1 or column in flush:
                widths[column] = max(widths.get(column, 0), len(cell))
    return [
        indent
        + "  ".join(
            (cell.rjust if column in flush else cell.ljust)(widths.get(column, 0))
            for column, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def with_progress(items: Iterable[Item], total: int, what: str) -> Iterable[Item]:
    """Shows a bar on a terminal, once the work has taken a second."""
    return tqdm(items, what, total, leave=False, delay=1, unit=" episodes", disable=None)


def as_json(value: Any) -> Any:
    """Plain lists, numbers and text. JSON has no NaN or infinity, so they become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value
