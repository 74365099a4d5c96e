"""A scripted expert's demonstrations, offered like any other data set."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode

_VERSION = 1  # raise it when the pictures or the episodes change, so that stores are refreshed
_SUCCESSFUL_STEPS = 5  # a demonstration ends after this many
_ATTEMPTS = 20  # starts tried for each episode
_FIRST_TUNING_SEED = 50_000


class ExpertSource(Source):
    """Episode k is the expert's first success from the starts 20 * (`first` + k) onwards.

    The environment has a `name`, an `instruction`, the `columns` of its arrays, an
    `expert_action()` and a camera called "image".
    """

    def __init__(self, episodes: int = 10, first: int = 0) -> None:
        most = _FIRST_TUNING_SEED // _ATTEMPTS
        if not (type(first) is type(episodes) is int and 0 <= first < first + episodes <= most):
            raise InputError(
                f"reader.first={first!r} and reader.episodes={episodes!r} must give episodes "
                f"from 0 to {most - 1}, since later starts are kept for evaluation."
            )
        self._numbers = {f"episode_{k:06d}": k for k in range(first, first + episodes)}

    @abstractmethod
    def make_env(self) -> Any: ...

    @cached_property
    def env(self) -> Any:
        return self.make_env()

    def episodes(self) -> list[EpisodeRef]:
        return [EpisodeRef(name, stable_hash(_VERSION, self.env.name)) for name in self._numbers]

    def settings(self) -> dict[str, Any]:
        return {"task": self.env.name}

    def load(self, episode_id: str) -> SourceEpisode:
        if episode_id not in self._numbers:
            raise InputError(f"There is no episode {episode_id!r} among the expert's.")
        first = _ATTEMPTS * self._numbers[episode_id]
        for seed in range(first, first + _ATTEMPTS):
            if episode := self.demonstrate(seed):
                return episode
        raise InputError(f"The expert failed at {self.env.name} from {_ATTEMPTS} starts in a row.")

    def demonstrate(self, seed: int) -> SourceEpisode | None:
        """None if the expert fails."""
        return self.roll_out(seed, lambda: None)

    def roll_out(self, seed: int, watch: Callable[[], None]) -> SourceEpisode | None:
        """`watch` is called before each step."""
        env, steps, successes = self.env, [], 0
        observation, _ = env.reset(seed=seed)
        while successes < _SUCCESSFUL_STEPS:
            watch()
            steps.append(observation | {"action": env.expert_action()})
            observation, _, _, is_over, info = env.step(steps[-1]["action"])
            if (successes := successes + info["is_success"]) < _SUCCESSFUL_STEPS and is_over:
                return None
        return SourceEpisode(
            length=len(steps),
            cameras={"image": Camera(lambda: (step["image"] for step in steps))},
            arrays={key: np.array([step[key] for step in steps]) for key in env.columns},
            columns=env.columns,
            instruction=env.instruction,
            fps=env.metadata["render_fps"],
            metadata={"seed": seed},
        )
