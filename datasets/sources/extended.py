"""A source of demonstrations, with more episodes from elsewhere: corrections, or plain videos."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.images import resize, same_aspect, size_of
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.sources.detect import open_source
from trackpolicy.datasets.spec.fields import INTERVENTIONS

_SAME_RATE = 0.05


class _Extended(Source):
    """It has the demonstrations' settings, so it fills their store and keeps their split."""

    prefix: str  # of the added episodes' ids

    def __init__(self, source: Source, path: str, aliases: Mapping[str, str]) -> None:
        """The added episodes have the policy's names, for which `aliases` gives the stored ones."""
        self.source, self.format = source, source.format
        self._path, self._added, self._aliases = path, open_source(path), aliases

    def settings(self) -> dict[str, Any]:
        return self.source.settings()

    def episodes(self) -> list[EpisodeRef]:
        added = (ref._replace(id=self.prefix + ref.id) for ref in self._added.episodes())
        return [*self.source.episodes(), *added]

    def load(self, episode_id: str) -> SourceEpisode:
        if not episode_id.startswith(self.prefix):
            return self.source.load(episode_id)
        return self._load_added(episode_id.removeprefix(self.prefix))

    @abstractmethod
    def _load_added(self, episode_id: str) -> SourceEpisode: ...

    def _stored(self, by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {self._aliases.get(key, key): value for key, value in by_name.items()}

    @cached_property
    def _demonstration(self) -> SourceEpisode:
        for ref in self.source.episodes():
            try:
                return self.source.load(ref.id)
            except (InputError, SkipEpisode):  # its own outcome says so
                continue
        return SourceEpisode(0)


class CorrectedSource(_Extended):
    """With the rollouts in which a person took over from a policy."""

    prefix = "corrections/"

    def _load_added(self, episode_id: str) -> SourceEpisode:
        episode = self._added.load(episode_id)
        if not episode.arrays.keys() & {*INTERVENTIONS}:
            raise InputError(
                f"It has no {INTERVENTIONS[0]!r} to tell a person's steps from a policy's. Record "
                "it with ControlLoop(policy, record=...), or put it with the demonstrations."
            )
        # A policy is given frames as the source had them, and ingest treats them alike.
        known, cameras = self._demonstration.cameras, self._stored(episode.cameras)
        return replace(
            episode,
            cameras={
                k: Camera(c.read, known[k].transform) for k, c in cameras.items() if k in known
            },
            arrays=self._stored(episode.arrays),
            columns=self._stored(episode.columns),
            split=None,
        )


class FilmedSource(_Extended):
    """With videos, of which only the frames and the instruction are read."""

    prefix = "added videos/"

    def _load_added(self, episode_id: str) -> SourceEpisode:
        episode, fps = self._added.load(episode_id), self._demonstration.fps
        if fps and episode.fps and abs(episode.fps / fps - 1) > _SAME_RATE:
            if episode.fps < fps or self._added.format != "videos":
                raise InputError(
                    f"It has {episode.fps:g} frames a second, and the demonstrations {fps:g} "
                    "steps. Film at their rate. A plain video may also be faster."
                )
            episode = self._resampled.load(episode_id)
        given = self._stored(episode.cameras)
        if len(given) == 1 and not given.keys() & self._firsts.keys():
            given = {self._likeliest(camera): camera for camera in given.values()}
        if not (cameras := {k: self._alike(k, c) for k, c in given.items() if k in self._firsts}):
            raise InputError(
                f"Its cameras are {[*given]}, and the demonstrations' {[*self._firsts]}. Give "
                "them the same names."
            )
        return SourceEpisode(episode.length, cameras, instruction=episode.instruction, fps=fps)

    def _likeliest(self, camera: Camera) -> str:
        """The demonstrations' camera that shows most nearly the same."""
        frame = resize(next(camera.frames()), (16, 16)).astype(int)
        gaps = {k: abs(resize(first, (16, 16)) - frame).mean() for k, first in self._firsts.items()}
        return min(gaps, key=gaps.__getitem__, default="")

    def _alike(self, name: str, camera: Camera) -> Camera:
        """At the size of the demonstrations' frames, and then treated as they are."""
        (rows, columns), (height, width) = (
            size_of(next(camera.frames())),
            size_of(self._firsts[name]),
        )
        if not same_aspect(columns / rows, width / height):
            raise InputError(
                f"Its frames are {columns}x{rows}, and those of {name!r} {width}x{height}, so it "
                "shows another view. Film with that camera, from where it stood."
            )
        transform = self._demonstration.cameras[name].transform
        return Camera(lambda: (resize(f, (height, width)) for f in camera.frames()), transform)

    @cached_property
    def _resampled(self) -> Source:
        return open_source(self._path, step_rate=self._demonstration.fps)

    @cached_property
    def _firsts(self) -> dict[str, np.ndarray]:
        """One frame of each of the demonstrations' cameras, as it was recorded."""
        return {k: next(Camera(c.read).frames()) for k, c in self._demonstration.cameras.items()}
