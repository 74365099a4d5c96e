"""Taking a batch apart into items that PyTorch's default collation rejoins without a copy.

A DataLoader wants a list of items, and stacking them again would cost more than decoding them.
"""

import operator
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np


class _Row(np.ndarray):
    """A row of a stacked array. The first row knows the array and the other rows."""

    whole: np.ndarray | None = None
    others: tuple[np.ndarray, ...] = ()


def split(batch: Mapping[str, Any], size: int) -> list[dict[str, Any]]:
    """The `size` items of `batch`, whose arrays are views of its own."""
    _register()
    columns = [split(v, size) if isinstance(v, dict) else _rows(v) for v in batch.values()]
    rows = zip(*columns, strict=True) if columns else [()] * size
    return [dict(zip(batch, row, strict=True)) for row in rows]


def _rows(array: np.ndarray) -> list[Any]:
    if array.ndim == 1 or not len(array):
        return array.tolist()
    rows = list(array.view(_Row))
    rows[0].whole, rows[0].others = array, tuple(rows[1:])
    return rows


@cache
def _register() -> None:
    import torch
    from torch.utils.data._utils.collate import default_collate_fn_map

    def collate(rows: list[_Row], **_: Any) -> torch.Tensor:
        whole, others = rows[0].whole, rows[0].others
        untouched = len(rows) == 1 + len(others) and all(map(operator.is_, rows[1:], others))
        stacked = whole if untouched and whole is not None else np.stack(rows)
        return torch.from_numpy(np.ascontiguousarray(stacked))

    default_collate_fn_map[_Row] = collate
