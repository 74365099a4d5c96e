"""Random scenes for a demonstration, to train a network on. Lengths are in centimetres."""

import numpy as np
import torch

from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.routes import Routes, Warps

_FREE_CM = 15.0  # an object that goes so far has a goal that may lie anywhere
_CANDIDATES = 6


def draw_warps(
    routes: Routes,
    landmarks: Landmarks,
    tasks: np.ndarray,
    demos: np.ndarray,
    rng: np.random.Generator,
) -> Warps:
    """For the `demos` (B,), where `tasks` (K,) numbers each demonstration's instruction.

    Each stays nearer to its own scene than to any other, so no two routes are averaged.
    """
    events, size = torch.stack([routes.contact, routes.release], 1).numpy(), len(demos)
    hand, marks = routes.hand.numpy(), landmarks.marks.numpy()[demos].any(axis=2)
    every = np.take_along_axis(hand, events[..., None], axis=1)
    keys, in_the_air = every[demos, None], landmarks.usual[..., 2].numpy().any(axis=0)
    spreads = np.full((2, 3), 3 + 6 / np.bincount(tasks).mean() ** 0.7)
    spreads[in_the_air, :2] *= 0.5
    spreads[:, 2] = 0.4 * every[..., 2].std(axis=0) * in_the_air
    moves = rng.normal(size=(size, _CANDIDATES, 2, 3)) * spreads
    moves[:, -1] *= 0.2  # for when no other candidate will do
    moves[~marks[:, 0], :, 0] = moves[~marks[:, 0], :, 1]  # without an object, the goal is all
    freedom = (np.linalg.norm(np.diff(keys, axis=2), axis=3) / _FREE_CM).clip(0, 1)
    free = freedom * moves[:, :, 1] + (1 - freedom) * moves[:, :, 0]
    tied = landmarks.follows.numpy()[demos, None] * moves[:, :, 0]
    moves[:, :, 1] = np.where(marks[:, 1, None, None], free, tied)
    moves = (keys + moves).clip(*routes.workspace.numpy()) - keys

    weights = ((spreads > 0) * marks[..., None])[:, None]
    places, known = ((keys + moves) * weights).reshape(size, -1, 6), every.reshape(-1, 6)
    gaps = weights.reshape(size, 1, 6) @ np.square(known).T - 2 * places @ known.T
    gaps += np.where(tasks[demos, None, None] == tasks, 0, np.inf)
    is_nearest = gaps.argmin(axis=2) == demos[:, None]
    is_nearest[:, -1] = True
    starts = rng.normal(size=(size, 1, 3)) * hand[:, 0].std(axis=0)
    chosen = np.hstack([starts, moves[np.arange(size), is_nearest.argmax(axis=1)]])
    return Warps(torch.from_numpy(demos), torch.from_numpy(chosen).float())
