"""Blobs: spots that differ in colour from what surrounds them, each with its own size."""

import math
from typing import NamedTuple

import cv2
import numpy as np

_STEP = 2 ** (1 / 3)  # from one radius to the next
_FAINTEST = 6.0  # levels of contrast


class Blobs(NamedTuple):
    xy: np.ndarray  # (K, 2)
    radius: np.ndarray  # (K,) pixels
    contrast: np.ndarray  # (K,) levels, in falling order


def find_blobs(frame: np.ndarray, largest: float) -> Blobs:
    """Of an RGB frame, up to a radius of `largest` pixels. Edges and lines do not count."""
    radii = 1.6 * _STEP ** np.arange(math.ceil(math.log(largest / 1.6, _STEP)) + 1)
    contrasts = np.stack([_contrast(frame, radius) for radius in radii])
    around = np.stack([cv2.dilate(each, np.ones((3, 3))) for each in contrasts])
    around = np.pad(around, ((1, 1), (0, 0), (0, 0)))
    around = np.maximum.reduce([around[:-2], around[1:-1], around[2:]])
    level, y, x = peaks = np.nonzero((contrasts == around) & (contrasts > _FAINTEST))
    order = np.argsort(-contrasts[peaks], kind="stable")
    xy = np.column_stack([x, y]).astype(float)
    return Blobs(xy[order], radii[level][order], contrasts[peaks][order])


def blob_radius(frame: np.ndarray, xy: np.ndarray) -> float:
    """The smallest size at which the spot at `xy` clearly stands out, from 2 to 64 pixels."""
    radii, contrasts = 2 * _STEP ** np.arange(16), []
    for radius in radii:
        side = 2 * math.ceil(3 * radius) + 1
        patch = cv2.getRectSubPix(frame, (side, side), (float(xy[0]), float(xy[1])))
        contrasts.append(_contrast(cv2.resize(patch, (25, 25), None, 0, 0, cv2.INTER_AREA), 4))
    own = np.max(np.array(contrasts)[:, 10:15, 10:15], axis=(1, 2))
    best = np.maximum.accumulate(own)
    is_past = (own < 0.85 * best) & (best > _FAINTEST)
    return float(radii[own[: is_past.argmax() or None].argmax()])


def _contrast(frame: np.ndarray, radius: float) -> np.ndarray:
    """(H, W): the root of the Hessian's determinant, scaled so that a disc gives its contrast."""
    sigma = radius / math.sqrt(2)
    smooth = cv2.GaussianBlur(frame.astype(np.float32), (0, 0), sigma)
    xx, yy, xy = (cv2.Sobel(smooth, -1, *order) / 4 for order in ((2, 0), (0, 2), (1, 1)))
    determinant = cv2.transform(xx * yy - xy * xy, np.full((1, 3), 1 / 3))
    return np.sqrt(determinant.clip(0)) * (math.e * sigma**2)
