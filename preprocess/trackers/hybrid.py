"""Region flow for what moves, `klt`'s anchors where they are sure, and a test for background."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trackpolicy.datasets.tracks import Tracks
from trackpolicy.preprocess.trackers.anchors import PatchPose
from trackpolicy.preprocess.trackers.base import Frames, checked_queries
from trackpolicy.preprocess.trackers.klt import FlowFrame, KltState, KltTracker, as_xy
from trackpolicy.preprocess.trackers.regions import RegionFlow

_VERSION = 2  # raise it when results change, so that old and new tracks never share a set
_NEAR = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), -1).reshape(-1, 2)  # pixels around a point
_NOISE = 1.0, 4.0  # the least and the most mean levels by which an unchanged patch may differ
_AWAY_PX = 2.0
_SHARE = 0.1  # of the frames in which a point is said to be away
_PASSING = 8  # frames for which a blank object may slide over a place without changing it
_REGION_BONUS = 0.02  # to the score of the region's guess
# An anchor overrules the region if it scores so much better, lies so far off, or fits so exactly.
_BETTER, _FAR_PX, _EXACT = 0.1, 2.0, 0.45


@dataclass(frozen=True)
class HybridTracker(KltTracker):
    """A point is background if its place still looks the same while the flow has it elsewhere.

    It then stays in that place, and is hidden whenever the place looks different. The decision
    uses the whole clip.
    """

    max_error: float = 0.1  # strict, so that a lost point is seldom taken for one that has changed

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"name": "hybrid", "hybrid_version": _VERSION}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        moved, queries = super().track(frames, queries), checked_queries(frames, queries)
        starts, home = queries[:, 0].astype(int), queries[:, 1:]
        begun = np.arange(len(frames))[:, None] >= starts
        if not len(queries):
            return moved
        changes = _changes(frames, starts, home)
        unchanged = begun & (changes < np.clip(2 * np.median(changes[begun]), *_NOISE))
        has_changed = np.maximum.accumulate(begun & ~unchanged)
        away = np.abs(moved.xy - home).max(axis=2) > _AWAY_PX
        contradicted = away & unchanged
        contradicted &= has_changed | ~has_changed[-1] | (contradicted.cumsum(axis=0) > _PASSING)
        is_background = contradicted.sum(axis=0) >= np.maximum(1, _SHARE * away.sum(axis=0))
        is_background |= ~away.any(axis=0) & unchanged[-1]
        is_background &= moved.visible.any(axis=0)  # or it began off the frame
        xy = np.where(is_background[:, None], home, moved.xy)
        return Tracks(xy, np.where(is_background, unchanged, moved.visible))

    def _new_state(self, position: np.ndarray) -> KltState:
        return _HybridState(self, position)


class _HybridState(KltState):
    """A patch on a bare surface fits in many places, so its anchor must earn the last word."""

    def _follow(
        self, points: np.ndarray, in_place: np.ndarray, before: FlowFrame, now: FlowFrame
    ) -> None:
        anchors, pose = self._anchors, self.pose.take(points)
        colors = anchors.patches[points, anchors.patches.shape[1] // 2]  # at their centres
        shift, warp = RegionFlow(before.frame, now.frame).at(as_xy(pose.position), colors)
        guess = PatchPose(pose.position + shift, pose.warp * warp, pose.gain)
        narrow = self._narrow_flow(before, now, pose.position)

        guessed, flowed = (
            anchors.score(points, anchors.sample(now.color, guess._replace(position=position)))
            for position in (guess.position, narrow)
        )
        scores = [guessed + _REGION_BONUS, anchors.score(points, in_place), flowed]
        best = np.choose(np.argmax(scores, axis=0), [guess.position, pose.position, narrow])
        aligned = anchors.align(now.color, points, guess._replace(position=best))
        samples = anchors.sample(now.color, aligned)
        found, centre = self._found(points, aligned, samples)
        sure = anchors.score(points, samples) > guessed + _BETTER
        sure |= np.abs(aligned.position - guess.position) > _FAR_PX
        sure |= anchors.exactness(points, samples) > _EXACT

        self.pose.put(points[found], aligned.take(found))
        self.pose.position[points] = np.where(found & sure, aligned.position, guess.position)
        self._update_visibility(points, pose.position, found, centre, before, now)


def _changes(frames: Frames, starts: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(T, N): mean levels by which each place differs from its look in its query's frame."""
    places = np.rint(xy).astype(int)[:, None] + _NEAR
    x, y = np.moveaxis(places.clip(0, np.subtract(frames.shape[2:0:-1], 1)), -1, 0)
    looks, changes = np.zeros((*x.shape, 3), np.int16), np.zeros((len(frames), len(xy)), "f4")
    for step in range(starts.min(), len(frames)):
        seen = frames[step][y, x]
        looks[starts == step] = seen[starts == step]
        changes[step] = np.abs(seen - looks).mean(axis=(1, 2))
    return changes
