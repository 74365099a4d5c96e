"""How far a camera has moved between two frames, by their background."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.images import Size, resize, resize_points, shrunk, size_of
from trackpolicy.datasets.recording import Recording

STILL = 0.015  # of a frame's width: a camera that has shifted less has not moved

_WORKING_PIXELS = 320 * 192
_FEATURES = 400
_EPISODES = 16  # in which a viewpoint is looked for
_THUMBNAIL, _LEVELS = (48, 48), 16
_DISTINCT = 0.8  # Lowe's ratio of the best match's distance to the next one's
_FITS = 0.01  # of the width: how far a match may be from the fit
_FEWEST = 10  # matches that fit
_ENOUGH = 40  # for a homography. With fewer it is wild between them, and a similarity serves
_STAY = 0.7  # of those that fit: if so many are where they were, the camera has not moved
_SPREAD = 0.15  # of the frame, that they must span. Less may be one object that has moved


class Match(NamedTuple):
    """From one view to another."""

    motion: np.ndarray  # (3, 3): the homography
    shifts: np.ndarray  # (K, 2): where each of the first's landmarks goes, as a share of the width
    has_swapped_colours: bool  # whether what was red is blue

    @property
    def distance(self) -> float:
        return typical(self.shifts)


class View(NamedTuple):
    """K landmarks of one frame, by SIFT."""

    xy: np.ndarray  # float32 (K, 2), in the frame's pixels
    descriptors: np.ndarray  # uint8 (K, 128)
    redness: np.ndarray  # (K,): levels of red less those of blue
    size: Size

    @classmethod
    def of(cls, frame: np.ndarray) -> "View":
        small = resize(frame, shrunk(size_of(frame), _WORKING_PIXELS))
        grey = cv2.transform(small, np.full((1, 3), 128 / 3 / max(small.mean(), 16)))
        sift = cv2.SIFT.create(_FEATURES, contrastThreshold=0.015)
        marks, descriptors = sift.detectAndCompute(grey, None)
        xy = np.array([each.pt for each in marks], np.float32).reshape(-1, 2)
        colours = cv2.blur(small, (5, 5))[*xy.astype(int).T[::-1]].astype(np.int16)
        return cls(
            resize_points(xy, size_of(small), size_of(frame)),
            np.array(descriptors if marks else [], np.uint8).reshape(-1, 128),
            colours[:, 0] - colours[:, 2],
            size_of(frame),
        )

    def match(self, other: "View") -> Match | None:
        """None if the two share too little background."""
        if min(len(self.xy), len(other.xy)) < _FEWEST or self.size != other.size:
            return None
        own, others = (view.descriptors.astype(np.float32) for view in (self, other))
        pairs = cv2.BFMatcher().knnMatch(own, others, k=2)
        best = [(a.queryIdx, a.trainIdx) for a, b in pairs if a.distance < _DISTINCT * b.distance]
        if len(best) < _FEWEST:
            return None
        (ours, theirs), (height, width) = np.transpose(best), self.size
        here, there, within = self.xy[ours], other.xy[theirs], max(1, _FITS * width)
        motion, fits = cv2.findHomography(here, there, cv2.RANSAC, within)
        if motion is None:
            return None
        stay = np.linalg.norm(there - here, axis=1) < within
        if stay.sum() >= _STAY * fits.sum():
            motion, fits = np.eye(3), stay
        elif fits.sum() < _ENOUGH:
            similar, fits = cv2.estimateAffinePartial2D(
                here, there, ransacReprojThreshold=1.5 * within
            )
            if similar is None:
                return None
            motion = np.vstack([similar, [0, 0, 1]])
        ours, theirs = ours[fits.ravel() > 0], theirs[fits.ravel() > 0]
        for xy in (self.xy[ours], other.xy[theirs]):
            is_few = len(np.unique(xy.round(), axis=0)) < _FEWEST
            if is_few or cv2.contourArea(cv2.convexHull(xy)) < _SPREAD * height * width:
                return None
        red, now = (each - each.mean() for each in (self.redness[ours], other.redness[theirs]))
        is_swapped = red.std() > 4 and red @ now < -0.7 * np.linalg.norm(red) * np.linalg.norm(now)
        shifts = moved(self.xy, motion) - self.xy
        return Match(motion, shifts / width, bool(is_swapped))


def typical(shifts: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(shifts, axis=1)))


def is_fixed(frames: Sequence[np.ndarray] | np.ndarray) -> bool:
    """Whether most of what the first of an episode's `frames` shows stays in its place.

    This needs no landmarks, which a plain table may lack.
    """
    small = [np.int16(resize(each, shrunk(size_of(each), 64 * 64))) for each in frames]
    changed = [(np.abs(each - small[0]).max(axis=2) > 20).mean() for each in small[1:]]
    return not changed or bool(np.median(changed) < 0.3)


class Viewpoint(NamedTuple):
    """Where a fixed camera stood in the demonstrations."""

    view: View
    spread: float  # the farthest that any of them was from `view`, as a share of the width

    def correction(self, frame: np.ndarray) -> np.ndarray | None:
        """The homography from `frame` to this view. None if there is none, or no need for one."""
        match = self.view.match(View.of(frame))
        return np.linalg.inv(match.motion) if match and match.distance else None


def find_viewpoint(episodes: Sequence[Recording], camera: str) -> Viewpoint | None:
    """None unless the camera is fixed, and nearly all episodes show the same background."""
    own = [each for each in episodes if camera in each.cameras]
    clips = [
        e.frames(camera, [0, len(e) // 2, len(e) - 1]) for e in own[:: len(own) // _EPISODES + 1]
    ]
    if 2 * sum(map(is_fixed, clips)) <= len(clips):
        return None
    views, found = [View.of(clip[0]) for clip in clips], []
    for view in views[:: len(views) // 3 + 1]:
        distances = [match.distance for match in map(view.match, views) if match]
        found += [Viewpoint(view, max(distances))] if len(distances) >= 0.8 * len(views) else []
    return min(found, key=lambda each: each.spread, default=None)


class Changes:
    """Whether a camera's picture may have shifted, at a fraction of the cost of a `View`."""

    def __init__(self, share: float) -> None:
        """A picture has changed when this `share` of its edges has."""
        self._share = share
        self._known: tuple[np.ndarray, np.ndarray] | None = None  # a thumbnail, and its edges

    def has_changed(self, frame: np.ndarray) -> bool:
        if not self._known:
            return True
        thumbnail, edges = self._known
        same = cv2.absdiff(resize(frame, _THUMBNAIL), thumbnail).max(axis=2) < _LEVELS
        return bool((edges & ~same).sum() > self._share * edges.sum())

    def remember(self, frame: np.ndarray) -> None:
        thumbnail = resize(frame, _THUMBNAIL).copy()
        slopes = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, np.ones((3, 3)))
        self._known = thumbnail, slopes.max(axis=2) > 2 * _LEVELS


def registered_frames(frames: np.ndarray, viewpoint: Viewpoint | None) -> np.ndarray:
    """Frames (T, H, W, 3) of one episode, as the `viewpoint` would show them."""
    if not viewpoint or (motion := viewpoint.correction(frames[0])) is None:
        return frames
    return np.stack([cv2.warpPerspective(each, motion, size_of(each)[::-1]) for each in frames])


def moved(xy: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Pixels (..., 2) under a homography."""
    places = xy @ motion[:, :2].T + motion[:, 2]
    return (places[..., :2] / places[..., 2:]).astype(xy.dtype)


def save_viewpoints(path: Path, viewpoints: Sequence[Mapping[str, Viewpoint]]) -> None:
    """For each robot, by camera."""
    rows = [(n, c, *v.view, v.spread) for n, own in enumerate(viewpoints) for c, v in own.items()]
    arrays: dict[str, Any] = {f"{n}.{k}": v for n, r in enumerate(rows) for k, v in enumerate(r)}
    with atomic_file(path) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, count=len(rows), **arrays)


def load_viewpoints(path: Path, robots: int) -> list[dict[str, Viewpoint]]:
    viewpoints: list[dict[str, Viewpoint]] = [{} for _ in range(robots)]
    with np.load(path) as saved:
        for row in range(saved["count"]):
            robot, camera, *landmarks, size, spread = (saved[f"{row}.{k}"] for k in range(7))
            view = View._make([*landmarks, tuple(size.tolist())])
            viewpoints[robot][str(camera)] = Viewpoint(view, float(spread))
    return viewpoints
