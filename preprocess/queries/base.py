"""What every query strategy offers, and what it gets to see."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from trackpolicy.common.checks import check_fields
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.store import Episode
from trackpolicy.datasets.tracks import Tracks
from trackpolicy.preprocess.trackers.base import Frames, Tracker


@dataclass(frozen=True, eq=False)
class Queries:
    """Points at which tracks begin."""

    points: np.ndarray  # float32 (N, 3): frame counted from the start of the view, x, y
    groups: np.ndarray  # str (N,): what chose each point

    @classmethod
    def at(cls, xy: np.ndarray, group: str, frame: int = 0) -> Queries:
        """Queries at the pixels `xy` (N, 2) of one frame."""
        points = np.column_stack([np.full(len(xy), frame), xy]).astype(np.float32)
        return cls(points, np.full(len(xy), group))

    @classmethod
    def join(cls, parts: Sequence[Queries]) -> Queries:
        points, groups = [part.points for part in parts], [part.groups for part in parts]
        return cls(np.concatenate(points), np.concatenate(groups))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: np.ndarray | slice) -> Queries:
        return Queries(self.points[index], self.groups[index])


@dataclass(frozen=True)
class View:
    """One camera of an episode over the steps `span`."""

    episode: Episode
    camera: str
    span: range
    rng: np.random.Generator
    tracker: Tracker

    @property
    def frames(self) -> Frames:
        """The frames of `span`, decoded when indexed."""
        clip = self.episode.clip(self.camera)
        return clip if len(self.span) == len(clip) else _Excerpt(clip, self.span)

    @property
    def size(self) -> Size:
        return self.episode.frame_size(self.camera)

    def during(self, span: range) -> View:
        return replace(self, span=span)


@dataclass(frozen=True)
class Strategy(ABC):
    """Chooses query points. Subclasses are dataclasses, whose fields are their settings."""

    @abstractmethod
    def choose(self, view: View) -> Queries:
        """The queries of one segment. All randomness comes from `view.rng`."""

    def spans(self, view: View) -> list[range]:
        """The steps of the episode that each segment covers."""
        return [view.span]

    def settings(self) -> dict[str, Any]:
        """All that shapes the result, as JSON values."""
        values = {each.name: _as_json(getattr(self, each.name)) for each in fields(self)}
        return {"strategy": type(self).__name__, **values}

    def _check(self, *positive: str, **least: int) -> None:
        check_fields(self, f"In {type(self).__name__} queries, ", positive, **least)

    def _require_strategies(self, *values: object) -> None:
        for value in values:
            if not isinstance(value, Strategy):
                raise InputError(
                    f"{type(self).__name__} queries hold {value!r}, which is not a strategy. "
                    "Give it a _target_ such as trackpolicy.preprocess.queries.Grid."
                )


def known_tracks(episode: Episode, camera: str, name: str) -> Tracks | None:
    """The positions that the source gave under `name` for this camera, if any."""
    if name in episode.known_track_sets and len(episode.segments(camera, name)) == 1:
        return episode.tracks(camera, name)
    return None


@dataclass(frozen=True)
class _Excerpt:
    clip: Frames
    span: range

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.span), *self.clip.shape[1:])

    def __len__(self) -> int:
        return len(self.span)

    def __getitem__(self, index: Any, /) -> np.ndarray:
        steps = np.arange(self.span.start, self.span.stop)[index]
        return self.clip[steps if steps.ndim else int(steps)]


def _as_json(value: Any) -> Any:
    if isinstance(value, Strategy):
        return value.settings()
    if isinstance(value, Mapping):
        # The order counts, and JSON objects compare equal without it.
        return {f"{place}.{key}": _as_json(value[key]) for place, key in enumerate(value)}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_as_json(item) for item in value]
    return value
