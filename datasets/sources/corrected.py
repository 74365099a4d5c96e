"""A source of demonstrations, with the rollouts in which a person corrected a policy."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.datasets.sources.base import EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.spec.fields import INTERVENTIONS

_PREFIX = "corrections/"


class CorrectedSource(Source):
    """It has the demonstrations' settings, so it fills their store and keeps their split."""

    def __init__(self, source: Source, rollouts: Source, aliases: Mapping[str, str]) -> None:
        """Rollouts have the policy's names, for which `aliases` gives the stored ones."""
        self.source, self.format = source, source.format
        self._rollouts, self._aliases = rollouts, aliases

    def settings(self) -> dict[str, Any]:
        return self.source.settings()

    def episodes(self) -> list[EpisodeRef]:
        rollouts = (ref._replace(id=_PREFIX + ref.id) for ref in self._rollouts.episodes())
        return [*self.source.episodes(), *rollouts]

    def load(self, episode_id: str) -> SourceEpisode:
        if not episode_id.startswith(_PREFIX):
            return self.source.load(episode_id)
        episode = self._rollouts.load(episode_id.removeprefix(_PREFIX))
        if not episode.arrays.keys() & {*INTERVENTIONS}:
            raise InputError(
                f"It has no {INTERVENTIONS[0]!r} to tell a person's steps from a policy's. Record "
                "it with ControlLoop(policy, record=...), or put it with the demonstrations."
            )
        known, cameras = self._transforms, self._stored(episode.cameras)
        return replace(
            episode,
            cameras={k: replace(c, transform=known[k]) for k, c in cameras.items() if k in known},
            arrays=self._stored(episode.arrays),
            columns=self._stored(episode.columns),
            split=None,
        )

    def _stored(self, by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {self._aliases.get(key, key): value for key, value in by_name.items()}

    @cached_property
    def _transforms(self) -> dict[str, FrameTransform]:
        """A policy is given frames as the source had them, and ingest treats them alike."""
        for ref in self.source.episodes():
            try:
                return {
                    k: camera.transform for k, camera in self.source.load(ref.id).cameras.items()
                }
            except (InputError, SkipEpisode):  # its own outcome says so
                continue
        return {}
