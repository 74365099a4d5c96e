"""The demonstrations of Meta-World's scripted experts."""

from dataclasses import replace
from typing import Any

from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.evaluation.metaworld.env import MetaWorld
from trackpolicy.evaluation.metaworld.truth import SurfacePoints
from trackpolicy.evaluation.simulation.source import ExpertSource


class MetaWorldSource(ExpertSource):
    """`truth` adds a track set of that name, with exact tracks for measuring trackers."""

    format = "metaworld"

    def __init__(self, name: str, episodes: int = 10, first: int = 0, truth: bool = False) -> None:
        super().__init__(episodes, first)
        self._name, self._truth = name, truth

    def make_env(self) -> MetaWorld:
        return MetaWorld(self._name)

    def settings(self) -> dict[str, Any]:
        return {"task": self._name, "truth": self._truth}

    def demonstrate(self, seed: int) -> SourceEpisode | None:
        if not self._truth:
            return super().demonstrate(seed)
        self.env.reset(seed=seed)
        truth = SurfacePoints(self.env.simulator.model, self.env.simulator.data)
        episode = self.roll_out(seed, truth.record)
        return episode and replace(episode, tracks={"truth": {"image": [truth.segment()]}})
