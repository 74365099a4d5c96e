"""The order of training samples, as a function of the seed and a position alone.

There is no state to save, so a resumed run, or one with other workers, sees the same samples.
"""

from collections.abc import Sequence

import numpy as np

from trackpolicy.datasets.hashing import stable_seed

_ROUNDS = 4
_ODD = np.uint64(0x9E3779B97F4A7C15)


def shuffled(positions: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The samples at `positions` of an endless stream that shuffles `count` anew each epoch."""
    epochs, samples = np.divmod(positions, count)
    for epoch in np.unique(epochs).tolist():
        samples[epochs == epoch] = _permute(samples[epochs == epoch], count, seed, epoch)
    return samples


def shares(total: int, weights: Sequence[float]) -> list[int]:
    """How many of the first `total` samples come from each store. None falls as `total` grows."""
    counts = []
    for number, weight in enumerate(weights):
        counts.append(int(total * (weight / sum(weights[number:]))))
        total -= counts[-1]
    return counts


def _permute(samples: np.ndarray, count: int, seed: int, epoch: int) -> np.ndarray:
    """A Feistel network, which needs no table. A result past `count` goes through it again."""
    half = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.default_rng(stable_seed(seed, epoch)).integers(2**63, size=_ROUNDS)
    values = samples.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & mask
        for key in keys.astype(np.uint64):
            mixed = (right + key) * _ODD
            mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)
