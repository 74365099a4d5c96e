"""Following named points through one camera's frames, causally, and finding them again."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.datasets.images import resize_points
from trackpolicy.datasets.points.matching import FOUND, Match, Picture, Views, is_unmoved

_SURE = 0.92  # from this similarity on, the rest of the picture is not searched
_REACH = 4  # working pixels that a point is first looked for in, around its last place
_JUMP_COST = 0.05  # similarity by which a match elsewhere must beat the one nearby


class Points(NamedTuple):
    """One that is not `visible` is lost: it stays where it was last seen."""

    xy: np.ndarray  # float32 (..., 2), in the frame's pixels
    confidence: np.ndarray  # float32 (...): the best match's similarity, from 0 to 1
    visible: np.ndarray  # bool (...)

    @classmethod
    def stack(cls, some: Iterable["Points"]) -> "Points":
        return cls(*map(np.stack, zip(*some, strict=True)))


@dataclass(frozen=True)
class PatchModel:
    """N points of one camera, each known by the patch around it."""

    names: list[str]
    views: list[Views]
    layouts: np.ndarray  # (E, N, 2): working pixels in some first frames; NaN where not seen

    def finder(self) -> "PatchFinder":
        return PatchFinder(self)

    def arrays(self) -> dict[str, Any]:
        views = {f"views.{number}": each.pixels for number, each in enumerate(self.views)}
        anchors = [each.anchors for each in self.views]
        return {"names": self.names, "layouts": self.layouts, "anchors": anchors, **views}


class Follower:
    """One point through one episode, in working pixels."""

    def __init__(self, views: Views) -> None:
        self.views = views
        self.seen: Match | None = None  # where it last came to lie
        self._look = np.empty(0)

    def __call__(self, picture: Picture) -> Match:
        """The best match, which counts only if its similarity is `FOUND` or more."""
        if self.seen and is_unmoved(self._look, picture.view(self.seen.xy)):
            return self.seen
        match = self._search(picture)
        if match.similarity >= FOUND:
            self.seen, self._look = match, picture.view(match.xy)
        return match

    def _search(self, picture: Picture) -> Match:
        if not self.seen:
            return picture.anywhere(self.views)[0]
        nearby = picture.near(self.views, self.seen.xy, _REACH)
        if nearby.similarity >= _SURE:
            return nearby
        elsewhere = picture.anywhere(self.views)[0]
        jumps = elsewhere.similarity - _JUMP_COST > max(nearby.similarity, FOUND)
        return elsewhere if jumps else nearby


class PatchFinder:
    """Give it one episode's frames in order. Its answer depends on those given so far alone."""

    def __init__(self, model: PatchModel) -> None:
        self._layouts, self._followers = model.layouts, [Follower(each) for each in model.views]
        self._guesses: np.ndarray | None = None

    def __call__(self, frame: np.ndarray) -> Points:
        """From uint8 RGB (H, W, 3), all N points."""
        picture = Picture(frame)
        similarities = np.array([follower(picture).similarity for follower in self._followers])
        places = np.array([f.seen.xy if f.seen else (np.nan, np.nan) for f in self._followers])
        if self._guesses is None:
            self._guesses = _completed(places, self._layouts)
        places = np.where(np.isnan(places), self._guesses, places)
        xy = resize_points(places, picture.size, (frame.shape[0], frame.shape[1]))
        confidence = similarities.clip(0, 1).astype(np.float32)
        return Points(xy.astype(np.float32), confidence, similarities >= FOUND)


def _completed(places: np.ndarray, layouts: np.ndarray) -> np.ndarray:
    """A point that is unseen at the start lies as it usually does beside its steadiest partner."""
    partners = np.concatenate([np.zeros_like(layouts[:, :1]), layouts], axis=1)  # and the frame
    known, completed = np.vstack([np.zeros(2), places]), places.copy()
    for point in np.flatnonzero(np.isnan(places[:, 0])):
        offsets = np.ma.masked_invalid(layouts[:, point, None] - partners)
        spread = offsets.var(axis=0).sum(axis=1).filled(np.inf)
        partner = np.where(np.isnan(known[:, 0]), np.inf, spread).argmin()
        completed[point] = known[partner] + offsets[:, partner].mean(axis=0)
    return completed
