"""Statistics of more values than fit in memory, a block at a time."""

from collections.abc import Mapping

import numpy as np

Figures = dict[str, np.ndarray]  # min, max, mean, std and quantiles: one value for each column

_SAMPLE_VALUES = 2_000_000  # quantiles are exact up to here, and from a seeded sample beyond


class Summary:
    """Running moments, and a uniform sample that thins out as it fills.

    Values that are not finite are left out, and a column with no others has NaN as its figures.
    """

    def __init__(self, columns: int) -> None:
        self.rows = 0
        self.counts = np.zeros(columns, np.int64)  # of finite values
        self._mean, self._squares = np.zeros(columns), np.zeros(columns)
        self._extremes: list[np.ndarray] = []  # in the values' own type, so integers stay exact
        self._sample: list[np.ndarray] = []
        self._sampled = 0
        self._share = 1.0
        self._rng = np.random.default_rng(0)

    def add(self, values: np.ndarray) -> None:
        """`values` is (rows, columns)."""
        if not len(values):
            return
        finite = np.isfinite(values)
        values = values if finite.all() else np.where(finite, values, np.nan)
        ends = [*self._extremes, np.fmin.reduce(values), np.fmax.reduce(values)]
        self._extremes = [np.fmin.reduce(ends), np.fmax.reduce(ends)]

        added = finite.sum(axis=0)
        total = np.maximum(self.counts + added, 1)
        mean = np.nansum(values, axis=0, dtype=np.float64) / np.maximum(added, 1)
        gap = mean - self._mean  # Chan's update, which stays exact far from zero
        self._squares += np.nansum((values - mean) ** 2, axis=0)
        self._squares += gap**2 * self.counts * added / total
        self._mean += gap * added / total
        self.counts += added
        self.rows += len(values)

        self._sample.append(self._thinned(values, self._share))
        self._sampled += self._sample[-1].size
        while self._sampled > max(_SAMPLE_VALUES, 1000 * values.shape[1]):
            self._share /= 2
            self._sample = [self._thinned(np.concatenate(self._sample), 0.5)]
            self._sampled = self._sample[0].size

    def figures(self, quantiles: Mapping[str, float] = {}) -> Figures:
        """`quantiles` gives shares by name, as in {"median": 0.5}."""
        low, high = self._extremes
        empty = np.where(self.counts, 0, np.nan)
        std = np.sqrt(self._squares / np.maximum(self.counts, 1)) * (high > low)
        figures = {"min": low, "max": high, "mean": self._mean + empty, "std": std + empty}
        if quantiles:
            sample = np.concatenate(self._sample, dtype=np.float64)
            sample[:, np.isnan(sample).all(axis=0)] = 0
            values = np.nanquantile(sample, list(quantiles.values()), axis=0) + empty
            figures |= zip(quantiles, values, strict=True)
        return figures

    def _thinned(self, values: np.ndarray, share: float) -> np.ndarray:
        return values if share == 1 else values[self._rng.random(len(values)) < share]


def count_levels(frame: np.ndarray) -> np.ndarray:
    """int64 (3, 256): how often each level occurs in each channel of uint8 (H, W, 3)."""
    import cv2

    return np.array(
        [cv2.calcHist([frame], [c], None, [256], [0, 256]).ravel() for c in range(3)], int
    )


def level_figures(counts: np.ndarray, quantiles: Mapping[str, float] = {}) -> Figures:
    """What `Summary` would give, exactly, for pixels with these `counts` (columns, 256)."""
    levels, totals = np.arange(256), counts.sum(axis=1)
    mean = counts @ levels / totals
    std = np.sqrt((counts * (levels - mean[:, None]) ** 2).sum(axis=1) / totals)

    def ranked(rank: np.ndarray) -> np.ndarray:
        return (counts.cumsum(axis=1) > rank[:, None]).argmax(axis=1)

    figures = {"min": ranked(0 * totals), "max": ranked(totals - 1), "mean": mean, "std": std}
    for name, share in quantiles.items():
        part, rank = np.modf(share * (totals - 1))
        figures[name] = (1 - part) * ranked(rank) + part * ranked(rank + 1)
    return figures


def unexplained(causes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What is left of each row of `values` (N, D) by a ridge fit to the other rows' `causes`."""
    causes, values = causes - causes.mean(axis=0), values - values.mean(axis=0)
    axes, sizes, _ = np.linalg.svd(causes, full_matrices=False)
    tries = []
    for ridge in 10.0 ** np.arange(-4, 4) * max(sizes.max(initial=0) ** 2, 1e-12):
        kept = sizes**2 / (sizes**2 + ridge)
        leverages = axes**2 @ kept + 1 / len(values)
        left = values - (axes * kept) @ (axes.T @ values)
        tries.append(left / np.maximum(1 - leverages, 1e-9)[:, None])
    return min(tries, key=lambda left: float(np.square(left).sum()))


def align(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of `first` (T, D), the row of `second` that dynamic time warping gives it."""
    from scipy.spatial.distance import cdist

    costs = cdist(first, second)
    totals = np.full((len(first) + 1, len(second) + 1), np.inf)
    totals[0, 0] = 0
    for row, cost in enumerate(costs):
        entered, along = cost + np.minimum(totals[row, 1:], totals[row, :-1]), np.cumsum(cost)
        totals[row + 1, 1:] = np.minimum.accumulate(entered - along) + along
    (row, column), matched = costs.shape, np.zeros(len(first), int)
    while row:
        matched[row - 1] = column - 1
        ways = ((row - 1, column - 1), (row - 1, column), (row, column - 1))
        row, column = min(ways, key=lambda way: totals[way])
    return matched
