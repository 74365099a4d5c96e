"""Figures over all steps of a data set, with the steps kept on disk rather than in memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}

_BLOCK_VALUES = 2**20
_QUANTILE_VALUES = 4 * 2**20  # quantiles are exact up to here, and from a seeded sample beyond


class Spool:
    """Rows of `columns` numbers, in a nameless file in `folder`, that can be gone through again.

    Values that are not finite come back as NaN, and count towards no figure.
    """

    def __init__(self, columns: int, folder: Path) -> None:
        self.columns, self.rows = columns, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add(self, values: np.ndarray) -> None:
        self._file.seek(0, 2)
        self._file.write(np.where(np.isfinite(values), values, np.nan).astype(np.float64).tobytes())
        self.rows += values.size // self.columns

    def blocks(self) -> Iterator[np.ndarray]:
        """float64 (rows, columns)"""
        self._file.seek(0)
        while block := self._file.read(8 * self.columns * max(1, _BLOCK_VALUES // self.columns)):
            yield np.frombuffer(block).reshape(-1, self.columns)

    def moments(self) -> dict[str, np.ndarray]:
        """Each column's min, max, mean and std, which are 0 if it has no finite value."""
        low = high = np.full(self.columns, np.nan)
        count, total, squares = np.zeros((3, self.columns))
        for block in self.blocks():
            low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
            count += np.isfinite(block).sum(axis=0)
            total += np.nansum(block, axis=0)
        mean = total / np.maximum(count, 1)
        for block in self.blocks():
            squares += np.nansum((block - mean) ** 2, axis=0)
        std = np.where(high > low, np.sqrt(squares / np.maximum(count, 1)), 0)
        return {"min": np.nan_to_num(low), "max": np.nan_to_num(high), "mean": mean, "std": std}

    def quantiles(self) -> dict[str, np.ndarray]:
        rng, share = np.random.default_rng(0), _QUANTILE_VALUES / (self.rows * self.columns)
        sample = np.concatenate([block[rng.random(len(block)) < share] for block in self.blocks()])
        sample[:, np.isnan(sample).all(axis=0)] = 0
        values = np.nanquantile(sample, list(QUANTILES.values()), axis=0)
        return dict(zip(QUANTILES, values, strict=True))

    def close(self) -> None:
        self._file.close()
