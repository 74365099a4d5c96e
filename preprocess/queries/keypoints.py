"""Strategies that start from known positions, such as a projected gripper."""

from dataclasses import dataclass

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.store import Episode
from trackpolicy.datasets.tracks import Tracks, inside
from trackpolicy.preprocess.queries.base import Queries, Strategy, View, known_tracks
from trackpolicy.preprocess.queries.spread import on_frame

_OFF_FRAME = -1.0


@dataclass(frozen=True)
class Keypoints(Strategy):
    """All points of the track set `name`, in order and as a group of that name.

    With `scale`, in pixels a unit, `name` is an array (T, K, 2) instead. A point that is hidden in
    the first frame keeps its place, but lies off the frame and is never marked visible.
    """

    name: str
    scale: float | None = None
    optional: bool = False  # an episode without them gives no points instead of failing

    def __post_init__(self) -> None:
        self._check("scale")

    def choose(self, view: View) -> Queries:
        known = self.tracks(view.episode, view.camera)
        xy, visible = known.xy[view.span.start], known.visible[view.span.start]
        usable = visible | (np.isfinite(xy).all(axis=1) & ~inside(xy, view.size))
        return Queries.at(np.where(usable[:, None], xy, _OFF_FRAME), self.name)

    def tracks(self, episode: Episode, camera: str) -> Tracks:
        """The known positions at every step."""
        if self.scale is None:
            known = known_tracks(episode, camera, self.name)
        else:
            known = self._from_array(episode)
        if known is not None:
            return Tracks(known.xy, known.visible & inside(known.xy, episode.frame_size(camera)))
        if self.optional:
            return Tracks(np.empty((len(episode), 0, 2)), np.empty((len(episode), 0), bool))
        raise InputError(
            f"Camera {camera!r} has no keypoints {self.name!r}. Name one of the episode's "
            f"known track sets ({', '.join(episode.known_track_sets) or 'it has none'}), or give "
            f"`scale` and one of its arrays ({', '.join(episode.keys) or 'it has none'})."
        )

    def _from_array(self, episode: Episode) -> Tracks | None:
        if self.name not in episode.keys:
            return None
        values = episode.array(self.name)
        if values.ndim not in (2, 3) or values.shape[-1] != 2:
            raise InputError(
                f"The array {self.name!r} has shape {values.shape}, so it does not hold "
                "keypoints. Name an array of shape (T, K, 2) or (T, 2)."
            )
        xy = ((values.reshape(len(values), -1, 2) + 0.5) * self.scale - 0.5).astype(np.float32)
        return Tracks(xy, np.ones(xy.shape[:2], bool))


@dataclass(frozen=True)
class Around(Strategy):
    """`count` Gaussian points around each visible keypoint, clipped to the frame."""

    keypoints: Keypoints
    count: int
    sigma: float  # pixels
    group: str = "around"

    def __post_init__(self) -> None:
        self._check("sigma")

    def choose(self, view: View) -> Queries:
        centres = np.repeat(_visible_at_start(self.keypoints, view), self.count, axis=0)
        return Queries.at(on_frame(view.rng.normal(centres, self.sigma), view.size), self.group)


@dataclass(frozen=True)
class Along(Strategy):
    """`count` evenly spaced points between each visible keypoint and the next visible one."""

    keypoints: Keypoints
    count: int
    group: str = "along"

    def __post_init__(self) -> None:
        self._check()

    def choose(self, view: View) -> Queries:
        ends = _visible_at_start(self.keypoints, view)
        xy = np.linspace(ends[:-1], ends[1:], self.count + 2, axis=1)[:, 1:-1]
        return Queries.at(xy.reshape(-1, 2), self.group)


@dataclass(frozen=True)
class WhenVisible(Strategy):
    """Starts `strategy` at the first frame that shows `at_least` of the keypoints."""

    strategy: Strategy
    keypoints: Keypoints
    at_least: int = 1

    def __post_init__(self) -> None:
        self._check()

    def spans(self, view: View) -> list[range]:
        visible = self.keypoints.tracks(view.episode, view.camera).visible[view.span]
        if not visible.size:  # optional keypoints that this episode lacks
            return self.strategy.spans(view)
        enough = visible.sum(axis=1) >= self.at_least
        if not enough.any():
            raise InputError(
                f"No frame of camera {view.camera!r} shows {self.at_least} of the points "
                f"{self.keypoints.name!r}. Lower `at_least`, or exclude the episode."
            )
        return self.strategy.spans(view.during(view.span[int(enough.argmax()) :]))

    def choose(self, view: View) -> Queries:
        return self.strategy.choose(view)


def _visible_at_start(keypoints: Keypoints, view: View) -> np.ndarray:
    known = keypoints.tracks(view.episode, view.camera)
    return known.xy[view.span.start, known.visible[view.span.start]]
