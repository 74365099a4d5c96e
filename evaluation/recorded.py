"""Stored episodes at a policy's rate and under its names, and what their motion depends on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trackpolicy.common.statistics import unexplained
from trackpolicy.datasets.spec.envelope import Envelope
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION
from trackpolicy.datasets.store import Episode
from trackpolicy.evaluation.kinds import GRIPPER, POSITION, Kind

_WORKED = 0.3  # of a gripper's range: an object may keep it from closing further
_WAYPOINTS = 12


@dataclass(frozen=True)
class ResampledEpisode:
    episode: Episode
    aliases: Mapping[str, str]  # stored names by the policy's
    stride: int = 1  # stored steps to one of the policy's

    def __len__(self) -> int:
        return len(range(0, len(self.episode), self.stride))

    @property
    def instruction(self) -> str:
        return self.episode.instruction or ""

    @cached_property
    def actions(self) -> np.ndarray:
        """(T, A)"""
        return self.array(ACTION).reshape(len(self), -1).astype(float)

    def has(self, key: str) -> bool:
        return key == INSTRUCTION or self.is_camera(key) or self.stored(key) in self.episode.keys

    def is_camera(self, key: str) -> bool:
        return self.stored(key) in self.episode.cameras

    def stored(self, key: str) -> str:
        return self.aliases.get(key, key)

    def array(self, key: str) -> np.ndarray:
        if key == INSTRUCTION:  # as in training
            return np.full(len(self), self.instruction)
        return self.episode.array(self.stored(key))[:: self.stride]

    def observations(self, keys: Sequence[str], count: int) -> Iterator[dict[str, np.ndarray]]:
        """The first `count` steps, each as a batch of one."""
        steps = list(range(0, count * self.stride, self.stride))
        columns = (
            self.episode.stream(self.stored(key), steps) if self.is_camera(key) else self.array(key)
            for key in keys
        )
        for _, *values in zip(steps, *columns, strict=False):
            yield {key: np.asarray(value)[None] for key, value in zip(keys, values, strict=True)}


def grasp_step(
    actions: np.ndarray, first: np.ndarray, kinds: Mapping[str, Kind], envelope: Envelope
) -> int | None:
    """Where in `actions` (T, A) a gripper first leaves the place that it has in `first` (A,)."""
    own = kinds[GRIPPER].dimensions if GRIPPER in kinds else []
    spans = np.subtract(envelope.high, envelope.low)[own]
    worked = (np.abs(actions[:, own] - first[own]) > _WORKED * spans).any(axis=1)
    return int(worked.argmax()) if worked.any() else None


def waypoints(
    episode: ResampledEpisode, kinds: Mapping[str, Kind], envelope: Envelope
) -> np.ndarray:
    """(N, D): places at even distances along the hand's path, and then the place of its grasp."""
    actions = envelope.rotations.nearest(episode.actions, np.array(envelope.mean))
    path = np.where(
        np.isin(range(actions.shape[1]), envelope.velocities), actions.cumsum(0), actions
    )
    path = path[:, (kinds.get(POSITION) or next(iter(kinds.values()))).dimensions]
    along = np.cumsum([0, *np.linalg.norm(np.diff(path, axis=0), axis=1)])
    steps = np.searchsorted(along, np.linspace(0, along[-1], _WAYPOINTS)).clip(max=len(path) - 1)
    grasp = grasp_step(actions, actions[0], kinds, envelope)
    return path[[*steps, -1 if grasp is None else grasp]]


def variation(places: np.ndarray, known: np.ndarray) -> float:
    """How far the `waypoints` (E, N, D) of episodes vary beyond what is `known` (E, K) of them.

    It is a share of how far the hand goes, at the waypoint where they vary most.
    """
    scaled = known / (known.std(axis=0) + 1e-9)
    left = unexplained(scaled, places.reshape(len(places), -1)).reshape(places.shape)
    travel = np.linalg.norm(places - places[:, :1], axis=2).max(axis=1).mean()
    return float(np.sqrt((left**2).sum(axis=2).mean(axis=0)).max() / (travel + 1e-9))
