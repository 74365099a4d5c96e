"""The order of training samples, as a function of the seed and a position alone.

There is no state to save, so a resumed run, or one with other workers, sees the same samples.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from trackpolicy.common.hashing import stable_seed

_BLOCK = 2048
_ROUNDS = 4
_ODD = np.uint64(0x9E3779B97F4A7C15)


def shuffled(positions: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The samples at `positions` of an endless stream that shuffles `count` anew each epoch."""
    epochs, places = np.divmod(positions, count)
    blocks, offsets = np.divmod(places, _BLOCK)
    pieces = zip(epochs.tolist(), blocks.tolist(), offsets.tolist(), strict=True)
    return np.array(
        [_block(count, seed, epoch, block)[at] for epoch, block, at in pieces], np.int64
    )


def in_turn(positions: np.ndarray, pools: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Like `shuffled`, for a stream that takes one sample from each of `pools` in turn."""
    rounds, turns = np.divmod(positions, len(pools))
    samples = np.empty_like(positions)
    for turn, pool in enumerate(pools):
        samples[turns == turn] = pool[shuffled(rounds[turns == turn], len(pool), seed)]
    return samples


def shares(total: int, weights: Sequence[float]) -> list[int]:
    """How many of the first `total` samples come from each store. None falls as `total` grows."""
    counts = []
    for number, weight in enumerate(weights):
        counts.append(int(total * (weight / sum(weights[number:]))))
        total -= counts[-1]
    return counts


@lru_cache(maxsize=64)
def _block(count: int, seed: int, epoch: int, block: int) -> list[int]:
    """Part of an epoch's order, since permuting a few samples costs as much as a thousand."""
    places = np.arange(block * _BLOCK, min(count, (block + 1) * _BLOCK))
    return _permute(places, count, seed, epoch).tolist()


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
