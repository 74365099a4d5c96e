"""Taking the network through a clip. The device holds one window at a time.

Points are given as `starts` (N,), the frame of each query, and `origin` (N, 2), its position in
cells. A sweep returns positions (N, T, 2) in cells and visibility (N, T).
"""

import hashlib
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, takewhile

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trackpolicy.common.errors import InputError
from trackpolicy.preprocess.trackers.base import Frames
from trackpolicy.preprocess.trackers.cotracker.network import CoTrackerNetwork, Pyramid

_STEP = 8  # frames decoded at once, and the online model's advance: half of its window
_SHORT_CLIP = 64  # frames, up to which their features are kept for the next clip
_OFFLINE_VISIBLE = 0.9  # upstream's thresholds
_ONLINE_VISIBLE = 0.6


def sweep_offline(
    network: CoTrackerNetwork,
    frames: Frames,
    starts: Tensor,
    origin: Tensor,
    support_grid: bool,
    window: int,
    backward: bool,
    known: dict[bytes, Pyramid] | None = None,
) -> tuple[Tensor, Tensor]:
    """Track in the fewest equal windows of at most `window` frames.

    A point enters a window where it left the last one, but keeps its query's template. Querying
    it afresh would attach a hidden point to whatever hides it. `known` carries features from one
    short clip to the next, since re-seeded segments overlap.
    """
    count = math.ceil(len(frames) / window)
    spans = [range(*ends) for ends in pairwise(len(frames) * i // count for i in range(count + 1))]
    pyramid = network.empty_pyramid(max(map(len, spans)))
    templates = network.blank_templates(len(starts))
    grid = network.support_grid() if support_grid else origin[:0]
    state = _at_rest(origin, len(frames))

    def encode(span: range) -> None:
        if known is not None and count == 1 and len(span) <= _SHORT_CLIP:
            return _encode_once(network, frames, pyramid, known)
        for start, piece in _read_ahead(frames, span):
            network.encode(piece, pyramid, start - span.start)

    def follow(span: range, points: Tensor, entry: Tensor, reverse: bool) -> Tensor:
        """The state of `points` over the encoded `span`, searched for from `entry` (N, 2)."""
        slots = torch.arange(len(span)).flip(0) if reverse else torch.arange(len(span))
        looks = torch.cat([templates[points], network.templates(pyramid, torch.tensor(0), grid)])
        guess = _at_rest(torch.cat([entry[points], grid]), len(span))
        return network.refine(pyramid, slots, looks, guess)[: int(points.sum()), slots]

    for span in spans:
        if not (begun := starts < span.stop).any():
            continue
        encode(span)
        new = begun & (starts >= span.start)
        templates[new] = network.templates(pyramid, starts[new] - span.start, origin[new])
        entry = state[:, max(span.start - 1, 0), :2]
        state[begun, span.start : span.stop] = follow(span, begun, entry, reverse=False)
        state[new, starts[new], :2] = origin[new]

    for span in reversed(spans if backward else []):
        earlier = torch.arange(span.start, span.stop) < starts[:, None]
        if not earlier.any():
            continue
        entry = origin
        if span is not spans[-1]:  # the last window's features are still there
            encode(span)
            entry = torch.where(starts[:, None] >= span.stop, state[:, span.stop, :2], origin)
        begun = starts >= span.start
        found = follow(span, begun, entry, reverse=True)
        state[:, span.start : span.stop][earlier] = found[earlier[begun]]

    visible = state[..., 2].sigmoid() > _OFFLINE_VISIBLE
    visible[torch.arange(len(starts)), starts] = True
    return state[..., :2], visible if backward else _from_query_on(visible, starts)


def sweep_online(
    network: CoTrackerNetwork, frames: Frames, starts: Tensor, origin: Tensor, support_grid: bool
) -> tuple[Tensor, Tensor]:
    """Track in windows of 16 frames that overlap by half, encoding each frame only once."""
    points, length, window = len(starts), len(frames), 2 * _STEP
    if support_grid:
        grid = network.support_grid()
        starts, origin = torch.cat([starts, starts.new_zeros(len(grid))]), torch.cat([origin, grid])
    pyramid = network.empty_pyramid(window)  # a ring: frame t lies in slot t % window
    templates = network.blank_templates(len(starts))
    state = _at_rest(origin, length)

    for first, piece in _read_ahead(frames, range(length)):
        stop = first + len(piece)
        network.encode(piece, pyramid, first % window)
        new = (first <= starts) & (starts < stop)
        templates[new] = network.templates(pyramid, starts[new] % window, origin[new])
        if stop < min(window, length):
            continue
        start = max(first - _STEP, 0)
        times = torch.arange(start, start + window)
        guess = _at_rest(origin, window)
        if start:
            known = starts < first
            guess[known] = state[:, times.clamp(max=first - 1)][known]
        # A window that runs past the end repeats the last frame.
        found = network.refine(pyramid, times.clamp(max=stop - 1) % window, templates, guess)
        state[:, start:stop] = found[:, : stop - start]

    visible = _from_query_on(state[..., 2:].sigmoid().prod(-1) > _ONLINE_VISIBLE, starts)
    return state[:points, :, :2], visible[:points]


def _encode_once(
    network: CoTrackerNetwork, frames: Frames, pyramid: Pyramid, known: dict[bytes, Pyramid]
) -> None:
    """Take what `known` has, by the frames' content, and leave this clip's features in it."""
    keys: list[bytes] = []
    for start, piece in _read_ahead(frames, range(len(frames))):
        keys += [hashlib.sha256(frame).digest() for frame in piece]
        shared = [*takewhile(known.__contains__, keys[start:])]
        for slot, key in enumerate(shared, start):
            for maps, features in zip(pyramid, known[key], strict=True):
                maps[slot] = features
        network.encode(piece[len(shared) :], pyramid, start + len(shared))
    known.clear()
    known.update({key: [maps[slot] for maps in pyramid] for slot, key in enumerate(keys)})


def _from_query_on(visible: Tensor, starts: Tensor) -> Tensor:
    """Going forward, what the model says of the frames before a query is only a guess."""
    return visible & (torch.arange(visible.shape[1]) >= starts[:, None])


def _at_rest(xy: Tensor, frames: int) -> Tensor:
    """The state (N, frames, 4) of points that stay at `xy` (N, 2), their visibility unknown."""
    return functional.pad(xy, (0, 2))[:, None].repeat(1, frames, 1)


def _read_ahead(frames: Frames, span: range) -> Iterator[tuple[int, np.ndarray]]:
    """Pieces of `span` with their first frame's number. The next is decoded while one is used."""

    def read(start: int) -> np.ndarray:
        piece = np.require(frames[start : min(start + _STEP, span.stop)], requirements=["C", "W"])
        if piece.dtype != np.uint8:
            raise InputError(f"Frames must be uint8 RGB, from 0 to 255, not {piece.dtype}.")
        return piece

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read, span.start)
        for start in span[::_STEP]:
            piece = coming.result()
            if start + _STEP < span.stop:
                coming = reader.submit(read, start + _STEP)
            yield start, piece
