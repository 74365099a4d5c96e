"""Tracks one stored episode: chooses queries, runs the tracker and measures the result."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_seed
from trackpolicy.datasets.store import Episode
from trackpolicy.datasets.tracks import Segment, inside
from trackpolicy.preprocess.queries.base import Strategy, View, known_tracks
from trackpolicy.preprocess.trackers.base import Tracker


class SegmentMaker(Protocol):
    """What preparation runs on each episode: an `EpisodeTracker`, or a finder of named points."""

    def settings(self) -> dict[str, Any]: ...

    def __call__(
        self, episode: Episode, /
    ) -> tuple[dict[str, list[Segment]], dict[str, float]]: ...


@dataclass(frozen=True)
class EpisodeTracker:
    """An episode's tracks depend on these settings and on that episode alone."""

    tracker: Tracker
    queries: Strategy
    cameras: list[str] | None = None  # None tracks every camera that an episode has
    seed: int = 0
    round_trip: int = 0  # steps that are also tracked backwards, for a figure

    def __post_init__(self) -> None:
        if isinstance(self.cameras, str):
            raise InputError(f"The cameras to track must be a list: write [{self.cameras}].")

    def settings(self) -> dict[str, Any]:
        """All that shapes the result, as JSON values."""
        return {
            "tracker": self.tracker.settings(),
            "queries": self.queries.settings(),
            "cameras": None if self.cameras is None else sorted(self.cameras),
            "seed": self.seed,
        }

    def __call__(self, episode: Episode) -> tuple[dict[str, list[Segment]], dict[str, float]]:
        """Segments by camera, and figures about them named `<camera>/<figure>`."""
        segments: dict[str, list[Segment]] = {}
        metrics = {}
        for camera in self._cameras_of(episode):
            rng = np.random.default_rng(stable_seed(self.seed, episode.id, camera))
            view = View(episode, camera, range(len(episode)), rng, self.tracker)
            segments[camera], runs = [], []
            for span in self.queries.spans(view):
                segments[camera].append(self._track(view.during(span)))
                runs.append(dict(getattr(self.tracker, "last_run", {})))
            # A tracker that works in pieces reports their size. The hardest run is recorded.
            hardest = max(runs, key=lambda run: (run.get("retries", 0), run.get("window", 0)))
            figures = {**_measure(view, segments[camera]), **hardest}
            figures |= self._forward_backward_error(view, segments[camera][len(runs) // 2])
            metrics.update({f"{camera}/{name}": value for name, value in figures.items()})
        return segments, metrics

    def _forward_backward_error(self, view: View, segment: Segment) -> dict[str, float]:
        """How far the points of the segment's middle miss their way when tracked backwards."""
        first = max(0, (len(segment) - self.round_trip) // 2)
        last = min(len(segment) - 1, first + self.round_trip)
        seen = segment.visible[first] & segment.visible[last]
        if first == last or not seen.any():
            return {}
        steps = range(segment.start + first, segment.start + last + 1)
        frames = view.episode.frames(view.camera, steps)[::-1].copy()
        back = self.tracker.track(frames, np.pad(segment.xy[last, seen], ((0, 0), (1, 0))))
        misses = np.linalg.norm(back.xy[-1] - segment.xy[first, seen], axis=1)
        return {"forward_backward_px": float(misses.mean())}

    def _cameras_of(self, episode: Episode) -> list[str]:
        if self.cameras is None:
            return list(episode.cameras)
        if missing := [camera for camera in self.cameras if camera not in episode.cameras]:
            raise InputError(
                f"There is no camera {missing[0]!r} to track. "
                f"Choose from: {', '.join(episode.cameras) or 'none'}."
            )
        return [camera for camera in episode.cameras if camera in self.cameras]

    def _track(self, view: View) -> Segment:
        queries = self.queries.choose(view)
        if not len(queries):
            raise InputError(
                f"The queries chose no points for camera {view.camera!r}. "
                "Put them in a Combine with a `total`, which fills up with uniform points."
            )
        tracks = self.tracker.track(view.frames, queries.points)
        if tracks.visible.shape != (len(view.span), len(queries)):
            raise InputError(
                f"The tracker gave tracks of shape {tracks.xy.shape} for {len(view.span)} frames "
                f"and {len(queries)} queries. It must follow every query through every frame."
            )
        # A track that starts off the frame follows nothing, whatever the tracker says.
        on_frame = inside(tracks.xy, view.size) & inside(queries.points[:, 1:], view.size)
        visible = tracks.visible & on_frame
        return Segment(tracks.xy, visible, view.span.start, queries.points, queries.groups)


def _measure(view: View, segments: list[Segment]) -> dict[str, float]:
    """The share of points that are visible, and mean distances from known positions."""
    samples: dict[str, list[np.ndarray]] = defaultdict(list)
    for segment in segments:
        samples["visible_share"].append(segment.visible.ravel())
        for group in dict.fromkeys(segment.groups.tolist()):
            samples[f"{group}_error_px"].append(_distances_from_known(view, segment, group))
    joined = {name: np.concatenate(parts) for name, parts in samples.items()}
    return {name: float(values.mean()) for name, values in joined.items() if len(values)}


def _distances_from_known(view: View, segment: Segment, group: str) -> np.ndarray:
    """How far `group` lies from the track set of its name, wherever that set is visible.

    Points that the tracker has lost count too. Empty unless the group starts on the set's points.
    """
    known, members = known_tracks(view.episode, view.camera, group), segment.groups == group
    if known is None or known.xy.shape[1] != members.sum():
        return np.empty(0)
    steps = slice(segment.start, segment.start + len(segment))
    xy, visible, queries = known.xy[steps], known.visible[steps], segment.queries[members]
    at_query = queries[:, 0].astype(int), np.arange(len(queries))
    started = visible[at_query]
    if not np.allclose(xy[at_query][started], queries[started, 1:], atol=0.01):
        return np.empty(0)
    counted = visible & started & (np.arange(len(segment))[:, None] > queries[:, 0])
    return np.linalg.norm(segment.xy[:, members] - xy, axis=-1)[counted]
