"""Dense optical flow over several spans of time, with a test for what stands still."""

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from trackpolicy.common.checks import check_fields
from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import as_record
from trackpolicy.datasets.images import resize, resize_points
from trackpolicy.datasets.tracks import Tracks, inside
from trackpolicy.preprocess.trackers.base import Frames, Tracker, checked_queries

_VERSION = 1  # raise it when results change, so that old and new tracks never share a set
_SPANS = (1, 4, 12)  # frames that a flow reaches back
_SIDE = 256  # larger frames are shrunk to the area of this square
_HOP = 0.3  # the doubt that each flow adds, in squared pixels
_DOUBT_PER_LEVEL = 0.1  # pixels
_STILL, _ALIKE, _DRIFTED = 3.0, 25.0, 40.0  # mean levels between two patches
_LEFT_PX, _MOVING_PX = 1.0, 2.0  # from where a point began
_PATCH = np.stack(np.meshgrid(*[np.arange(-1, 2, dtype=np.float32)] * 2), -1).reshape(-1, 2)


class _Step(NamedTuple):
    gray: np.ndarray  # uint8 (H, W), for the flow
    colour: np.ndarray  # float32 (H, W, 3)
    xy: np.ndarray  # float32 (N, 2)
    doubt: np.ndarray  # (N,): squared pixels gathered on the way here; infinite if not seen


@dataclass(frozen=True)
class HybridTracker(Tracker):
    """Follows points forward from their query frames, on the CPU and without weights.

    As in MFT (Neoral et al. 2024), a point comes from whichever earlier frame gives the most
    trustworthy chain of flows. Long spans spare it drift, and find it again after it was hidden.
    """

    max_error: float = 1.0  # pixels by which the forward-backward check may miss

    def __post_init__(self) -> None:
        check_fields(self, "tracker.", ["max_error"])

    def settings(self) -> dict[str, Any]:
        return {"name": "hybrid", "version": _VERSION, **as_record(self)}

    def track(self, frames: Frames, queries: np.ndarray) -> Tracks:
        queries, size = checked_queries(frames, queries), (frames.shape[1], frames.shape[2])
        scale = min(1.0, _SIDE / np.sqrt(size[0] * size[1]))
        working = max(32, round(size[0] * scale)), max(32, round(size[1] * scale))
        home = resize_points(queries[:, 1:], size, working).astype(np.float32)
        starts = np.where(inside(queries[:, 1:], size), queries[:, 0], np.inf)
        xy, visible = np.tile(home, (len(frames), 1, 1)), np.zeros((len(frames), len(home)), bool)
        looks, flow = np.zeros((len(home), len(_PATCH), 3), np.float32), _dense_flow()
        past: deque[_Step] = deque(maxlen=max(_SPANS))
        for step in range(int(starts.min(initial=len(frames))), len(frames)):
            now = _Step(*_pictures(frames[step], working), xy[step], np.full(len(home), np.inf))
            at_home = _patches(now.colour, home)
            looks[starts == step] = at_home[starts == step]
            for span in (span for span in _SPANS if span <= len(past)):
                moved, doubt = self._carried(flow, past[-span], now, looks)
                if span == 1:  # a hidden point goes on as it went: with the flow, or not at all
                    was_moving = np.abs(past[-1].xy - home).max(axis=1) > _MOVING_PX
                    now.xy[:] = np.where(was_moving[:, None], moved, past[-1].xy)
                better = doubt < now.doubt
                now.xy[better], now.doubt[better] = moved[better], doubt[better]
            # What looks as it did, where it was, has not moved, unless a sure flow says so.
            has_left = (np.abs(now.xy - home).max(axis=1) > _LEFT_PX) & (now.doubt < 1)
            stays = (starts <= step) & (_difference(at_home, looks) < _STILL) & ~has_left
            now.xy[stays], now.doubt[stays] = home[stays], 0
            visible[step] = np.isfinite(now.doubt)
            past.append(now)
        is_home = (xy == home).all(axis=-1, keepdims=True)
        xy = np.where(is_home, queries[:, 1:], resize_points(xy, working, size))
        return Tracks(xy.astype(np.float32), visible & inside(xy, size))

    def _carried(
        self, flow: Any, before: _Step, now: _Step, looks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the flow from `before` takes each point (N, 2), and the doubt (N,) of that."""
        moved = before.xy + _sample(flow.calc(before.gray, now.gray, None), before.xy)
        back = moved + _sample(flow.calc(now.gray, before.gray, None), moved)
        miss, seen = np.square(back - before.xy).sum(axis=1), _patches(now.colour, moved)
        change = _difference(seen, _patches(before.colour, before.xy))
        fits = (miss < self.max_error**2) & (change < _ALIKE) & inside(moved, now.gray.shape)
        doubt = before.doubt + _HOP + miss + (_DOUBT_PER_LEVEL * change) ** 2
        return moved, np.where(fits & (_difference(seen, looks) < _DRIFTED), doubt, np.inf)


def _dense_flow() -> Any:
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setFinestScale(0)
    return flow


def _pictures(frame: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    if frame.dtype != np.uint8:
        raise InputError(f"Frames are {frame.dtype}. Give uint8 RGB, from 0 to 255.")
    colour = cv2.GaussianBlur(resize(frame, size).astype(np.float32), (5, 5), 0.7)
    return cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY).astype(np.uint8), colour


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second).mean(axis=(1, 2))


def _patches(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(N, 9, 3) around `xy` (N, 2)."""
    return _sample(image, xy[:, None] + _PATCH)


def _sample(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(..., C) at `xy` (..., 2), bilinearly. Borders repeat."""
    limit = np.array(image.shape[1::-1], np.float32) - 1
    xy = xy.clip(0, limit)
    corner = np.minimum(xy.astype(np.int32), limit.astype(np.int32) - 1)
    (x, y), share = np.moveaxis(corner, -1, 0), (xy - corner).astype(np.float32)
    across, down = share[..., :1], share[..., 1:]
    top = image[y, x] * (1 - across) + image[y, x + 1] * across
    bottom = image[y + 1, x] * (1 - across) + image[y + 1, x + 1] * across
    return top * (1 - down) + bottom * down
