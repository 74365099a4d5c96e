"""From the hand's track in a whole episode to its path, the rest of the state, and the actions.

One camera does not see how far away the hand is. The model learns that from what the hand is
doing, on copies of the demonstrations that are moved about the table. Lengths are in centimetres.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor, nn

from trackpolicy.common.statistics import align
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.policy.labelling.fitting import fit

STEPS = 600
_BATCH, _LONGEST, _WIDTH = 8, 160, 48  # episodes; steps of each; channels
_GUESS_CM = np.array([6.0, 6.0, 1.0])  # how far the network's guess of a place may be off
_RAY_CM = 0.1
_MOVED_CM, _KNOT_STEPS = 1.5, 40  # a copy is moved by this much, anew every so many steps
_PARTNERS = 6  # demonstrations whose heights a copy may take on
_PACE = 0.12  # by which a copy is faster or slower
_NOISE_PX, _NOISE_READ = 0.2, 0.15  # the last in deviations
_NOISE_CM = 3.0  # of a distance that is read off the hand's look


class Motion(NamedTuple):
    hand: np.ndarray  # (T, 3)
    rest: np.ndarray  # (T, V): the other numbers of the state
    actions: np.ndarray  # (T, A)


class InverseModel(nn.Module):
    def __init__(
        self,
        cameras: Sequence[Pinhole],
        control: Control,
        demos: Sequence[Motion],
        read: Sequence[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        """`read` is the rest of each demonstration's state, as the trackers saw it."""
        super().__init__()
        self._cameras, self._control = cameras, control
        hand = np.vstack([each.hand for each in demos])
        self._middle, self._extent = hand.mean(axis=0), hand.std(axis=0).max()
        self._speed = np.vstack([np.diff(each.hand, axis=0) for each in demos]).std()
        self._doubt = _GUESS_CM * (1, 1, 1 if control.axes == 3 else 1e-3)
        outputs = np.vstack([self._outputs(each) for each in demos])
        self._mean, self._scale = outputs.mean(axis=0), outputs.std(axis=0) + 1e-6
        self.first = nn.Conv1d(6 + len(cameras) + read[0].shape[1], _WIDTH, 7, padding=3)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GELU(), nn.Conv1d(_WIDTH, _WIDTH, 3, padding=n, dilation=n))
            for n in (1, 2, 4, 8, 16, 32, 1)
        )
        self.last = nn.Conv1d(_WIDTH, 3 + len(self._mean), 1)

        rises = _rises(demos)

        def loss() -> Tensor:
            drawn = rng.integers(len(demos), size=_BATCH)
            return self._loss([self._copy(demos[k], read[k], rises[k], rng) for k in drawn])

        fit(self, loss, STEPS)

    def label(self, xy: np.ndarray, distances: np.ndarray, read: np.ndarray) -> Motion:
        """From each camera's pixels (C, T, 2) and rough distances (C, T), and `read` (T, V)."""
        inputs = (torch.tensor(each[None]).float() for each in self._inputs(xy, distances, read))
        hand, outputs = (each[0].double().numpy() for each in self._predict(*inputs))
        rest, actions = np.split(outputs * self._scale + self._mean, [read.shape[1]], axis=1)
        return Motion(hand, rest, actions + self._origin(hand, actions))

    def _inputs(
        self, xy: np.ndarray, distances: np.ndarray, read: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Features (T, F), the likeliest places (T, 3) with no guess, and their slopes by one."""
        prior, matrices, pulls = np.diag(self._doubt**-2.0), 0.0, 0.0
        for camera, pixels in zip(self._cameras, xy, strict=True):
            rays = camera.rays(pixels)
            across = (np.eye(3) - rays[:, None] * rays[..., None]) / _RAY_CM**2
            matrices, pulls = matrices + across, pulls + across @ (camera.position - self._middle)
        spread = np.linalg.inv(matrices + prior)
        places = np.einsum("tij,tj->ti", spread, pulls)
        steps = np.diff(places, axis=0, append=places[-1:]) / self._speed
        rest = (read - self._mean[: read.shape[1]]) / self._scale[: read.shape[1]]
        further = (distances - self._distances(places + self._middle)).T
        features = np.hstack([places / self._extent, further / self._extent, steps, rest])
        return features, places + self._middle, spread @ prior

    def _distances(self, hand: np.ndarray) -> np.ndarray:
        return np.array([np.linalg.norm(hand - each.position, axis=1) for each in self._cameras])

    def _predict(self, features: Tensor, places: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.first(features.mT)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        guess, outputs = self.last(hidden).mT.tensor_split([3], dim=2)
        return places + (slopes @ guess[..., None])[..., 0] * self._extent, outputs

    def _loss(self, copies: list[tuple[np.ndarray, ...]]) -> Tensor:
        *inputs, hand, outputs, is_real = (
            nn.utils.rnn.pad_sequence([torch.tensor(each).float() for each in own], True)
            for own in zip(*copies, strict=True)
        )
        places, predicted = self._predict(*inputs)
        misses = nn.functional.smooth_l1_loss(places, hand, reduction="none").mean(2) / 3
        errors = nn.functional.smooth_l1_loss(predicted, outputs, reduction="none", beta=0.1)
        return ((misses + errors.mean(2)) * is_real).sum() / is_real.sum()

    def _copy(
        self, demo: Motion, read: np.ndarray, rises: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """The inputs and the labels of a stretch of it, at another place and pace."""
        control, pace = self._control, np.exp(rng.uniform(-_PACE, _PACE))
        times = np.arange(0, len(read) - 1 + 1e-6, pace)
        times = times[rng.integers(max(1, len(times) - _LONGEST)) :][:_LONGEST]
        hand, rest, actions, read = (_at(each, times) for each in (*demo, read))
        knots = rng.normal(0, _MOVED_CM, (_LONGEST // _KNOT_STEPS + 2, 3))
        moves = _at(knots, knot_times := np.arange(len(times) + 1) / _KNOT_STEPS + rng.random())
        rise = rises[:, rng.integers(rises.shape[1], size=2)] @ rng.uniform(-0.6, 1, (2, 1))
        moves[:, 2:] = _at(rise, np.append(times, times[-1] + pace))
        own = moves[:-1] if control.gain is None else np.diff(moves, axis=0) / control.gain
        actions[:, control.action] *= 1 if control.gain is None else pace
        actions[:, control.action] += own[:, : control.axes] * control.centimetre
        moved = Motion(hand + moves[:-1], rest, actions)
        xy = np.array([camera.project(moved.hand) for camera in self._cameras])
        noise = rng.normal(size=read.shape) + rng.normal(size=read.shape[1])
        read = read + _NOISE_READ * noise * self._scale[: read.shape[1]]
        errors = _at(rng.normal(0, _NOISE_CM, (len(knots), len(xy))), knot_times[1:]).T
        distances = self._distances(moved.hand) + errors + rng.normal(0, 1, errors.shape)
        inputs = self._inputs(xy + rng.normal(0, _NOISE_PX, xy.shape), distances, read)
        outputs = (self._outputs(moved) - self._mean) / self._scale
        return *inputs, moved.hand, outputs, np.ones(len(times))

    def _outputs(self, motion: Motion) -> np.ndarray:
        return np.hstack([motion.rest, motion.actions - self._origin(motion.hand, motion.actions)])

    def _origin(self, hand: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(T, A): a target for the hand is measured from the hand."""
        control, origin = self._control, np.zeros_like(actions)
        if control.gain is None:
            origin[:, control.action] = hand[:, : control.axes] * control.centimetre
        return origin


def _rises(demos: Sequence[Motion]) -> list[np.ndarray]:
    """For each, (T, K): how much higher the hand is at the same moment of K others."""
    signals = [np.hstack([each.hand, each.rest, each.actions]) for each in demos]
    scale, rises = np.vstack(signals).std(axis=0) + 1e-6, []
    for number, demo in enumerate(demos):
        others = [(number + k + 1) % len(demos) for k in range(_PARTNERS)]
        steps = (align(signals[number] / scale, signals[k] / scale) for k in others)
        heights = [demos[k].hand[own, 2] for k, own in zip(others, steps, strict=True)]
        rises.append(gaussian_filter1d(np.transpose(heights) - demo.hand[:, 2:], 4, axis=0))
    return rises


def _at(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Rows (T, D), between whole steps too."""
    before = np.minimum(times.astype(int), len(values) - 1)
    after, share = np.minimum(before + 1, len(values) - 1), (times - before)[:, None]
    return values[before] + share * (values[after] - values[before])
