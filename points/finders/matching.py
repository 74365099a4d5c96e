"""Comparing small patches of frames, to a fraction of a pixel.

Positions are pixels of the working frame, which is the stored one shrunk to 160x160 in area.
"""

from functools import cache, cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trackpolicy.datasets.images import resize, resize_points, shrunk, size_of

FOUND = 0.8  # the similarity from which a point counts as seen
RADIUS = 6  # pixels from a patch's centre to its edge

_WORKING_PIXELS = 160 * 160
_SURE = 0.92  # from this similarity on, the rest of the picture is not searched
_REACH = 4  # pixels that a point is first looked for in, around its last place
_JUMP_COST = 0.05  # similarity by which a match elsewhere must beat the one nearby
_MEAN_KEPT = 0.6  # of a patch's mean colour, which tells things apart but changes with the light
_UNCHANGED = 8.0  # levels by which a pixel may differ
_NOISE = 15.0  # squared levels, so that two blank patches do not count as a match


class Match(NamedTuple):
    xy: np.ndarray  # (2,)
    similarity: float  # 1 for equal patches, about 0 for unrelated ones


class Patches(NamedTuple):
    """K patches, weighted towards their centres."""

    vectors: np.ndarray  # float32 (K, D)
    lengths: np.ndarray  # (K,) squared
    variances: np.ndarray  # (K,)

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Patches":
        """From float32 (K, 3, S, S)."""
        side = pixels.shape[-1]
        weights = _bell(side).ravel()
        flat = pixels.reshape(-1, side * side)
        means = flat @ weights
        vectors = ((flat - (1 - _MEAN_KEPT) * means[:, None]) * np.sqrt(weights)).reshape(
            len(pixels), -1
        )
        lengths = np.einsum("kd,kd->k", vectors, vectors)
        return cls(
            vectors, lengths, lengths - _MEAN_KEPT**2 * (means.reshape(-1, 3) ** 2).sum(axis=1)
        )

    def similarities(self, others: "Patches") -> np.ndarray:
        """(K, len(others)): one less the squared difference, as a share of both variances."""
        distances = self.lengths[:, None] + others.lengths - 2 * self.vectors @ others.vectors.T
        return 1 - (distances + _NOISE) / (self.variances[:, None] + others.variances + _NOISE)


class Templates:
    """How one point looks: K patches, at the working resolution and at half of it."""

    def __init__(self, pixels: np.ndarray, anchors: int | None = None) -> None:
        """`pixels` is float32 (K, 3, S, S). The first `anchors` were placed without any drift."""
        self.pixels = np.ascontiguousarray(pixels)  # sums then round alike after saving
        self.fine = Patches.of(self.pixels)
        self.anchors = len(pixels) if anchors is None else anchors

    @cached_property
    def coarse(self) -> Patches:
        halved = [cv2.pyrDown(plane) for plane in self.pixels.reshape(-1, *self.pixels.shape[2:])]
        return Patches.of(np.reshape(halved, (len(self.pixels), 3, RADIUS + 1, RADIUS + 1)))


class WorkingFrame:
    """A frame, made ready to be searched."""

    def __init__(self, frame: np.ndarray) -> None:
        self._stored = size_of(frame)
        self.size = shrunk(self._stored, _WORKING_PIXELS)
        small = resize(frame, self.size).astype(np.float32)
        self.pixels = cv2.GaussianBlur(small, (0, 0), 0.6)  # or an edge's steps would decide
        self._windows = _windows(self.pixels, RADIUS)

    def from_stored(self, xy: np.ndarray) -> np.ndarray:
        return resize_points(xy, self._stored, self.size)

    def to_stored(self, xy: np.ndarray) -> np.ndarray:
        return resize_points(xy, self.size, self._stored)

    def clear_best(self, views: Templates) -> tuple[Match, float]:
        """The best match in the whole picture, and by how much it beats any elsewhere."""
        best, *others = self.anywhere(views)
        rivals = [match.similarity for match in others if np.linalg.norm(match.xy - best.xy) > 3]
        return best, best.similarity - max(rivals, default=0)

    def view(self, xy: np.ndarray) -> np.ndarray:
        """The patch (3, S, S) around `xy`."""
        shift = np.array([[1, 0, xy[0] - RADIUS], [0, 1, xy[1] - RADIUS]], np.float64)
        flags, side = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, 2 * RADIUS + 1
        patch = cv2.warpAffine(self.pixels, shift, (side, side), None, flags, cv2.BORDER_REPLICATE)
        return patch.transpose(2, 0, 1)

    def near(self, views: Templates, xy: np.ndarray, reach: int) -> Match:
        """The best match within `reach` pixels of `xy`, or just beyond."""
        match = self.within(views, xy, reach)
        for climbed in range(5):  # a peak on the rim is a whole number, and may only be a slope
            is_hopeless = climbed >= 3 and match.similarity < FOUND
            if is_hopeless or np.abs(match.xy - np.rint(xy)).max() < reach:
                break
            xy, reach = match.xy, 2
            match = self.within(views, xy, reach)
        return match

    def within(self, views: Templates, xy: np.ndarray, reach: int) -> Match:
        centre = np.clip(np.rint(xy).astype(int), 0, np.array(self.size[::-1]) - 1)
        left, top = np.maximum(centre - reach, 0)
        windows = self._windows[top : centre[1] + reach + 1, left : centre[0] + reach + 1]
        scores = Patches.of(windows.reshape(-1, *windows.shape[2:])).similarities(views.fine)
        peaks, shape = scores.max(axis=0), windows.shape[:2]
        offset, similarity = _peak(scores[:, peaks.argmax()].reshape(shape))
        if peaks.argmax() >= views.anchors and peaks[: views.anchors].max() >= FOUND:
            offset, _ = _peak(scores[:, peaks[: views.anchors].argmax()].reshape(shape))
        return Match(offset + np.array([left, top]), similarity)

    def anywhere(self, views: Templates, count: int = 3) -> list[Match]:
        """The best few matches in the whole picture, the best first."""
        patches, shape = self._coarse
        scores = patches.similarities(views.coarse).max(axis=1).reshape(shape)
        matches = []
        for _ in range(count):
            row, column = np.unravel_index(scores.argmax(), shape)
            scores[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = -np.inf
            matches.append(self.near(views, 2 * np.array([column, row]), 3))
        return sorted(matches, key=lambda match: -match.similarity)

    @cached_property
    def _coarse(self) -> tuple[Patches, tuple[int, ...]]:
        windows = _windows(cv2.pyrDown(self.pixels), RADIUS // 2)
        return Patches.of(windows.reshape(-1, *windows.shape[2:])), windows.shape[:2]


class PatchFollower:
    """One point through one episode, in working pixels."""

    def __init__(self, views: Templates) -> None:
        self.views = views
        self.seen: Match | None = None  # where it last came to lie
        self._look = np.empty(0)

    def __call__(self, picture: WorkingFrame) -> Match:
        """The best match, which counts only if its similarity is `FOUND` or more."""
        if self.seen and is_unmoved(self._look, picture.view(self.seen.xy)):
            return self.seen
        match = self._search(picture)
        if match.similarity >= FOUND:
            self.seen, self._look = match, picture.view(match.xy)
        return match

    def _search(self, picture: WorkingFrame) -> Match:
        if not self.seen:
            return picture.anywhere(self.views)[0]
        nearby = picture.near(self.views, self.seen.xy, _REACH)
        if nearby.similarity >= _SURE:
            return nearby
        elsewhere = picture.anywhere(self.views)[0]
        jumps = elsewhere.similarity - _JUMP_COST > max(nearby.similarity, FOUND)
        return elsewhere if jumps else nearby


def is_unmoved(before: np.ndarray, now: np.ndarray) -> bool:
    """Whether most edges of the patch `before` (3, S, S) are where they were.

    Something that passes in front pulls the best match towards itself, but not this.
    """
    edges = np.hypot(*np.gradient(before, axis=(1, 2))).max(axis=0) * _bell(before.shape[-1])
    unchanged = np.abs(now - before).max(axis=0) < _UNCHANGED
    return bool((edges * unchanged).sum() > 0.55 * edges.sum())


def core_colour(pixels: np.ndarray) -> np.ndarray:
    """(..., 3): the colour of the point itself, in patches (..., 3, S, S)."""
    core = slice(RADIUS - 1, RADIUS + 2)
    return pixels[..., core, core].mean(axis=(-2, -1))


@cache
def _bell(side: int) -> np.ndarray:
    """Weights (side, side) that add up to 1."""
    profile = cv2.getGaussianKernel(side, 0.21 * side, cv2.CV_32F)
    return profile @ profile.T


def _windows(pixels: np.ndarray, radius: int) -> np.ndarray:
    """(H, W, 3, S, S), without a copy of each."""
    padded = cv2.copyMakeBorder(pixels, radius, radius, radius, radius, cv2.BORDER_REPLICATE)
    planes = np.ascontiguousarray(padded.transpose(2, 0, 1))
    return sliding_window_view(planes, (2 * radius + 1,) * 2, (1, 2)).transpose(1, 2, 0, 3, 4)


def _peak(scores: np.ndarray) -> tuple[np.ndarray, float]:
    """The position (x, y) and the height of a quadratic through the highest of `scores` (h, w)."""
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    xy, height = np.array([column, row], float), float(scores[row, column])
    if min(row, column) == 0 or (s := scores[row - 1 : row + 2, column - 1 : column + 2]).size < 9:
        return xy, height
    slope = np.array([s[1, 2] - s[1, 0], s[2, 1] - s[0, 1]]) / 2
    xx, yy = s[1, 2] + s[1, 0] - 2 * height, s[2, 1] + s[0, 1] - 2 * height
    skew = (s[2, 2] + s[0, 0] - s[0, 2] - s[2, 0]) / 4
    if (determinant := xx * yy - skew**2) <= 1e-9:  # a ridge
        return xy, height
    step = (np.array([[-yy, skew], [skew, -xx]]) @ slope / determinant).clip(-1, 1)
    return xy + step, min(1.0, height + max(0.0, float(slope @ step) / 2))
