"""Lucas-Kanade from frame to frame, corrected against each point's first appearance."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from trackpolicy.common.checks import check_fields
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.tracks import Tracks, inside
from trackpolicy.preprocess.trackers.anchors import Anchors, PatchPose
from trackpolicy.preprocess.trackers.base import Frames, Tracker, checked_queries

_VERSION = 1  # raise it when results change, so that old and new tracks never share a set
_BATCH = 2048  # points at a time; OpenCV cannot sample 32,767
_LEVELS = 4
_BLUR = 0.7  # pixels
_STILL = 1.5  # grey levels, root mean square, by which a patch may change and be left alone
_FITS = 0.4  # the least agreement with its anchor at which a point counts as found
_UNCOVERED = 0.3  # likewise for the centre alone, below which something is in front of the point
_STAY_BONUS = 0.01  # so that points on blank surfaces are not swept along by passing things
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
        points = self._new_state(_as_complex(queries[:, 1:]))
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
        return Tracks(xy, visible)

    def _new_state(self, position: np.ndarray) -> "KltState":
        return KltState(self, position)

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
        self._options = options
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
        """Find points whose patches, `in_place` (N, K, 3), have changed."""
        anchors, pose = self._anchors, self.pose.take(points)

        # A wide window catches fast motion, and a narrow one small objects.
        wide, _ = _flow(before, now, pose.position, self._options.window)
        narrow = self._narrow_flow(before, now, pose.position)

        scores = [anchors.score(points, in_place) + _STAY_BONUS]
        for guess in (wide, narrow):
            samples = anchors.sample(now.color, pose._replace(position=guess))
            scores.append(anchors.score(points, samples))
        best = np.choose(np.argmax(scores, axis=0), [pose.position, wide, narrow])
        aligned = anchors.align(now.color, points, pose._replace(position=best))
        found, centre = self._found(points, aligned, anchors.sample(now.color, aligned))

        self.pose.position[points] = wide
        self.pose.put(points[found], aligned.take(found))
        self._update_visibility(points, pose.position, found, centre, before, now)

    def _narrow_flow(self, before: FlowFrame, now: FlowFrame, position: np.ndarray) -> np.ndarray:
        return _flow(before, now, position, max(3, self._options.window // 2 - 1))[0]

    def _found(
        self, points: np.ndarray, pose: PatchPose, samples: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each anchor fits the `samples` under `pose`, and how well its centre does."""
        overall, centre = self._anchors.match(points, samples)
        return (overall >= _FITS) & pose.is_plausible(), centre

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
