"""The scripted expert's demonstrations, offered like any other data set."""

from functools import cached_property
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.tracks import Segment
from trackpolicy.evaluation.metaworld.env import FPS, HAND, MetaWorld
from trackpolicy.evaluation.metaworld.truth import SurfacePoints

_VERSION = 1  # raise it when the pictures or the episodes change, so that stores are refreshed
_SUCCESSFUL_STEPS = 5  # a demonstration ends after this many
_ATTEMPTS = 20  # starts tried for each episode
_FIRST_TUNING_SEED = 50_000


class MetaWorldSource(Source):
    """Episode k is the expert's first success from the starts 20 * (`first` + k) onwards.

    `truth` adds a track set of that name, with exact tracks for measuring trackers.
    """

    format = "metaworld"

    def __init__(self, name: str, episodes: int = 10, first: int = 0, truth: bool = False) -> None:
        most = _FIRST_TUNING_SEED // _ATTEMPTS
        if not (type(first) is type(episodes) is int and 0 <= first < first + episodes <= most):
            raise InputError(
                f"reader.first={first!r} and reader.episodes={episodes!r} must give episodes "
                f"from 0 to {most - 1}, since later starts are kept for evaluation."
            )
        self._name, self._truth = name, truth
        self._numbers = {f"episode_{k:06d}": k for k in range(first, first + episodes)}

    def episodes(self) -> list[EpisodeRef]:
        return [
            EpisodeRef(episode_id, stable_hash(_VERSION, self._env.name))
            for episode_id in self._numbers
        ]

    def settings(self) -> dict[str, Any]:
        return {"task": self._name, "truth": self._truth}

    def load(self, episode_id: str) -> SourceEpisode:
        if episode_id not in self._numbers:
            raise InputError(f"There is no episode {episode_id!r} among the expert's.")
        first = _ATTEMPTS * self._numbers[episode_id]
        for seed in range(first, first + _ATTEMPTS):
            if episode := self._demonstrate(seed):
                return episode
        raise InputError(f"The expert failed at {self._name} from {_ATTEMPTS} starts in a row.")

    @cached_property
    def _env(self) -> MetaWorld:
        return MetaWorld(self._name)

    def _demonstrate(self, seed: int) -> SourceEpisode | None:
        env, steps, successes = self._env, [], 0
        observation, _ = env.reset(seed=seed)
        truth = SurfacePoints(env.simulator.model, env.simulator.data) if self._truth else None
        while True:
            if truth:
                truth.record()
            steps.append((observation["image"], observation["hand"], env.expert_action()))
            observation, _, _, is_over, info = env.step(steps[-1][2])
            if (successes := successes + info["is_success"]) == _SUCCESSFUL_STEPS:
                break
            if is_over:
                return None
        frames, hand, actions = map(np.array, zip(*steps, strict=True))
        tracks: dict[str, dict[str, list[Segment]]]
        tracks = {"truth": {"image": [truth.segment()]}} if truth else {}
        return SourceEpisode(
            length=len(steps),
            cameras={"image": Camera(lambda: iter(frames))},
            arrays={"hand": hand, "action": actions},
            columns={"hand": HAND, "action": ["dx", "dy", "dz", "grip"]},
            instruction=self._name.replace("-", " "),
            fps=FPS,
            metadata={"seed": seed},
            tracks=tracks,
        )
