"""Flow from frame to frame, corrected against each point's first look and a still background."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from trackpolicy.common.checks import check_fields
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.tracks import Tracks, inside
from trackpolicy.preprocess.trackers.anchors import Anchors, PatchPose
from trackpolicy.preprocess.trackers.background import with_still_background
from trackpolicy.preprocess.trackers.base import Frames, Tracker, checked_queries
from trackpolicy.preprocess.trackers.regions import RegionFlow

_VERSION = 2  # raise it when results change
_BATCH = 2048  # points at a time; OpenCV cannot sample 32,767
_LEVELS = 4
_BLUR = 0.7  # pixels
_STILL = 1.5  # grey levels, root mean square, by which a patch may change and be left alone
_FITS = 0.4  # the least agreement with its anchor at which a point counts as found
_UNCOVERED = 0.3  # likewise for the centre alone, below which something is in front of the point
_REGION_BONUS = 0.01  # to the score of the region's guess
# An anchor overrules the region if it scores so much better, lies so far off, fits so exactly,
# or fits so much of its patch.
_BETTER, _FAR_PX, _EXACT, _WHOLE = 0.055, 2.0, 0.3, 0.92
_AGREES_PX = 1.0  # with no anchor, a region counts only if the point's own flow is so near
# A point is hidden once the two have disagreed by so much in all, since its last very exact fit.
_DOUBTFUL_PX, _VERY_EXACT = 20.0, 0.45
# Flow follows the strongest edges. A square root gives those of dark objects, like grippers, a say.
_LIFT_SHADOWS = np.rint(255 * np.sqrt(np.arange(256) / 255)).astype(np.uint8)


@dataclass(frozen=True)
class KltTracker(Tracker):
    """Follows points forward from their query frames, on the CPU and without weights.

    Points do not affect each other. One that starts off the frame is never visible.
    """

    window: int = 21  # pixels across the patch around a point
    max_error: float = 1.0  # pixels by which the forward-backward check may miss

    def __post_init__(self) -> None:
        check_fields(self, "tracker.", ["max_error"], window=7)

    def settings(self) -> dict[str, Any]:
        return {"name": "klt", "version": _VERSION, **asdict(self)}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        queries = checked_queries(frames, queries)
        size = frames.shape[1], frames.shape[2]
        starts = np.where(inside(queries[:, 1:], size), queries[:, 0], np.inf)
        xy = np.tile(queries[:, 1:], (len(frames), 1, 1))
        visible = np.zeros(xy.shape[:2], bool)
        points = KltState(self, _as_complex(queries[:, 1:]))
        before = None
        for step in range(int(starts.min(initial=len(frames))), len(frames)):
            now = FlowFrame.of(frames[step])
            if before is not None:
                for batch in _batches((starts < step) & self._in_reach(xy[step - 1], size)):
                    points.advance(batch, before, now)
            for batch in _batches(starts == step):
                points.anchor(batch, now)
            xy[step] = as_xy(points.pose.position)
            visible[step] = points.visible & inside(xy[step], size)
            before = now
        return with_still_background(Tracks(xy, visible), frames, queries)

    def _in_reach(self, xy: np.ndarray, size: Size) -> np.ndarray:
        """Which points still have some of their patch on the frame. The others are given up."""
        margin = self.window // 2
        return inside(xy + margin, (size[0] + 2 * margin, size[1] + 2 * margin))


class FlowFrame(NamedTuple):
    frame: np.ndarray  # uint8 (H, W, 3)
    gray: np.ndarray  # uint8 (H, W), for the flow
    color: np.ndarray  # float32 (H, W, 3), for the anchors

    @classmethod
    def of(cls, frame: np.ndarray) -> "FlowFrame":
        if frame.dtype != np.uint8:
            raise InputError(f"Frames are {frame.dtype}. Give uint8 RGB, from 0 to 255.")
        gray = cv2.LUT(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), _LIFT_SHADOWS)
        return cls(frame, gray, cv2.GaussianBlur(frame.astype(np.float32), (5, 5), _BLUR))


class KltState:
    """All that is carried from one frame to the next. Methods take indices of points."""

    def __init__(self, options: KltTracker, position: np.ndarray) -> None:
        self.pose = PatchPose.upright(position)
        self.visible = np.zeros(len(position), bool)  # whether the point was seen at its position
        self._options, self._doubts = options, np.zeros(len(position))
        self._anchors = Anchors(len(position), radius=options.window // 2)
        self._last_seen = np.zeros_like(self._anchors.patches)

    def anchor(self, points: np.ndarray, now: FlowFrame) -> None:
        """Take the points' present look as the one to search for."""
        position = self.pose.position[points]
        self._anchors.capture(now.color, points, position)
        self.pose.put(points, PatchPose.upright(position))
        self.visible[points] = True
        self._last_seen[points] = self._anchors.patches[points]

    def advance(self, points: np.ndarray, before: FlowFrame, now: FlowFrame) -> None:
        in_place = self._anchors.sample(now.color, self.pose.take(points))
        changed = np.square(in_place - self._last_seen[points]).mean(axis=(1, 2)) > _STILL**2
        if changed.any():
            self._follow(points[changed], in_place[changed], before, now)

    def _follow(
        self, points: np.ndarray, in_place: np.ndarray, before: FlowFrame, now: FlowFrame
    ) -> None:
        """Find points whose patches, `in_place` (N, K, 3), have changed.

        A patch on a bare surface fits in many places, so its anchor must earn the last word.
        """
        anchors, pose, window = self._anchors, self.pose.take(points), self._options.window
        colors = anchors.patches[points, anchors.patches.shape[1] // 2]  # at their centres
        shift, warp = RegionFlow(before.frame, now.frame).at(as_xy(pose.position), colors)
        region = PatchPose(pose.position + shift, pose.warp * warp, pose.gain)
        # A wide window catches fast motion, and a narrow one small objects.
        narrow, wide = (
            _flow(before, now, pose.position, side)[0] for side in (max(3, window // 2 - 1), window)
        )

        guesses = [region, *(pose._replace(position=each) for each in (narrow, wide))]
        by_region, *by_flow = (anchors.score(points, anchors.sample(now.color, g)) for g in guesses)
        best = np.argmax([by_region + _REGION_BONUS, anchors.score(points, in_place), *by_flow], 0)
        place = np.choose(best, [region.position, pose.position, narrow, wide])
        start = PatchPose(place, np.where(best == 0, region.warp, pose.warp), pose.gain)
        aligned = anchors.align(now.color, points, start)
        samples = anchors.sample(now.color, aligned)
        overall, centre = anchors.match(points, samples)
        found, exactness = (
            (overall >= _FITS) & aligned.is_plausible(),
            anchors.exactness(points, samples),
        )
        apart = np.abs(aligned.position - region.position)
        is_sure = anchors.score(points, samples) > by_region + _BETTER
        is_sure |= (apart > _FAR_PX) | (exactness > _EXACT) | (overall > _WHOLE)

        flowed = np.where(found | (abs(wide - region.position) < _AGREES_PX), region.position, wide)
        self.pose.put(points[found], aligned.take(found))
        self.pose.position[points] = np.where(found & is_sure, aligned.position, flowed)
        self._update_visibility(points, pose.position, found, centre, before, now)
        doubts = self._doubts[points] + apart.clip(max=_FAR_PX)
        self._doubts[points] = np.where(found & (exactness > _VERY_EXACT), 0, doubts)
        self.visible[points] &= self._doubts[points] < _DOUBTFUL_PX

    def _update_visibility(
        self,
        points: np.ndarray,
        origin: np.ndarray,
        found: np.ndarray,
        centre: np.ndarray,
        before: FlowFrame,
        now: FlowFrame,
    ) -> None:
        """Decide which of the points that have just moved from `origin` are seen."""
        # A point that no longer looks like its anchor has either changed or been lost. It has
        # changed if the flow that carried it here can be retraced.
        position = self.pose.position[points]
        carried = ~found & self.visible[points] & inside(as_xy(position), now.gray.shape[:2])
        if carried.any():
            back, solved = _flow(now, before, position[carried], self._options.window)
            carried[carried] = solved & (np.abs(back - origin[carried]) <= self._options.max_error)
        self.visible[points] = found & (centre >= _UNCOVERED) | carried
        self._last_seen[points] = self._anchors.sample(now.color, self.pose.take(points))
        if carried.any():
            self.anchor(points[carried], now)


def _flow(
    source: FlowFrame, target: FlowFrame, position: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where the points go, and whether there was texture enough to tell."""
    xy = as_xy(position)
    moved, solved, _ = cv2.calcOpticalFlowPyrLK(
        source.gray, target.gray, xy, xy.copy(), winSize=(window, window), maxLevel=_LEVELS
    )
    return _as_complex(moved), solved[:, 0].astype(bool)


def _batches(chosen: np.ndarray) -> list[np.ndarray]:
    points = np.flatnonzero(chosen)
    return [points[start : start + _BATCH] for start in range(0, len(points), _BATCH)]


def _as_complex(xy: np.ndarray) -> np.ndarray:
    return np.array(xy, np.float32, order="C").view(np.complex64)[:, 0]


def as_xy(position: np.ndarray) -> np.ndarray:
    return np.column_stack([position.real, position.imag])
