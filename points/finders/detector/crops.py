"""Training crops for the detector: labelled frames, with their objects pasted about and relit."""

import cmath
from dataclasses import dataclass, field
from typing import TypeVar

import cv2
import numpy as np

T = TypeVar("T")

SIDE = 48  # pixels across a crop

_CENTRE = complex(SIDE - 1, SIDE - 1) / 2
_REAL, _PASTED = 0.3, 0.45  # shares of the crops; the rest are background
_PLACED_PX = 10  # how far from a crop's centre its point may lie
_CUTOUT = 22  # pixels from a point to the edge of what is pasted
_CORE_PX = 3  # this disc belongs to the object, whatever its colour
_SAME_COLOUR = 30  # levels by which the rest of the object may differ from the point
_SOFT_PX = 1.5  # the width of a pasted edge


@dataclass
class Label:
    """Where N points lie in one frame. Of those that are NaN, nothing is known."""

    frame: np.ndarray  # uint8 RGB (H, W, 3)
    xy: np.ndarray  # (N, 2)
    false_peaks: list[complex] = field(default_factory=list)


class Crops:
    """Positions within this class are complex numbers x + iy."""

    def __init__(self, clicks: list[Label], found: list[Label], rng: np.random.Generator) -> None:
        """Half of a point's examples are its `clicks`, which unlike the others never drift."""
        self.labels, self._rng = [*clicks, *found], rng
        self._count = len(clicks[0].xy)
        self._examples = [
            [own for labels in (clicks, found) if (own := _showing(labels, point))]
            for point in range(self._count)
        ]
        self._outside: dict[tuple[int, int], np.ndarray] = {}

    def batch(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """float32 (B, S, S, 3); the points (B, N, 2), NaN if absent; and which are known (B, N)."""
        frames, places, known = map(
            np.stack, zip(*(self._crop() for _ in range(size)), strict=True)
        )
        return self._relit(frames), np.stack([places.real, places.imag], -1).astype("f4"), known

    def _crop(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng, point = self._rng, int(self._rng.integers(self._count))
        label, kind = self._example(point), rng.random()
        at = _CENTRE + complex(*rng.uniform(-_PLACED_PX, _PLACED_PX, 2))
        own = complex(*label.xy[point])
        looked_at = own if kind < _REAL else self._elsewhere(label)
        turn = cmath.exp(complex(rng.uniform(-0.25, 0.25), rng.normal(0, 0.25)))
        crop = _warped(label.frame, looked_at, at, turn).astype(np.float32)
        places = (label.xy @ [1, 1j] - looked_at) * turn + at
        known = ~np.isnan(places)
        if kind >= _REAL and abs(places[point] - _CENTRE) > SIDE:
            if kind < _REAL + _PASTED:
                covered = self._paste(crop, point, at)
                known &= ~_lie_on(covered, places)
                places[point], known[point] = at, True
            elif rng.random() < 0.5:  # so that a pasted edge, or a shape alone, proves nothing
                known &= ~_lie_on(self._paste(crop, point, at, decoy=True), places)
        if rng.random() < 0.25:
            self._occlude(crop, label, places, known, point)
        return crop, places, known

    def _example(self, point: int) -> Label:
        return self._any(self._any(self._examples[point]))

    def _any(self, items: list[T]) -> T:
        return items[self._rng.integers(len(items))]

    def _elsewhere(self, label: Label) -> complex:
        """Anywhere, near the objects, or where the network has been wrong."""
        draw = self._rng.random()
        if label.false_peaks and draw < 0.4:
            return self._any(label.false_peaks)
        if draw > 0.7:
            x, y = self._any([xy for xy in label.xy if np.isfinite(xy[0])])
            return complex(*self._rng.normal((x, y), SIDE))
        return complex(*self._rng.uniform(0, label.frame.shape[1::-1]))

    def _paste(self, crop: np.ndarray, point: int, at: complex, decoy: bool = False) -> np.ndarray:
        """The point's object, turned and scaled. Returns how much of each pixel it covers."""
        rng, label = self._rng, self._example(point)
        own = complex(*label.xy[point])
        angle = rng.uniform(-np.pi, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.4)
        turn = cmath.exp(complex(rng.uniform(-0.35, 0.3), angle))
        if (id(label), point) not in self._outside:
            self._outside[id(label), point] = _distances_from_object(label.frame, own)
        outside = _warped(self._outside[id(label), point], complex(_CUTOUT, _CUTOUT), at, turn)
        cover = ((rng.uniform(0.5, 4) - outside) / _SOFT_PX + 0.5).clip(0, 1)[..., None]
        look = _warped(label.frame, own, at, turn) * np.float32(rng.uniform(0.7, 1.25))
        if decoy:
            recoloured = np.roll(look, rng.integers(1, 3), axis=2)
            middle = round(at.imag), round(at.real)
            differs = np.abs(recoloured[middle] - look[middle]).max() > 1.5 * _SAME_COLOUR
            look = recoloured if differs and rng.random() < 0.5 else self._other_thing(label, at)
        crop += (look - crop) * cover
        return cover[..., 0]

    def _other_thing(self, label: Label, at: complex) -> np.ndarray:
        """A crop's worth of the frame, with none of its known points near `at`."""
        places = label.xy @ [1, 1j]
        for _ in range(20):
            if not (np.abs(places - (other := self._elsewhere(label))) < _CUTOUT).any():
                return _warped(label.frame, other, at, 1)
        return np.zeros((SIDE, SIDE, 3), np.uint8)

    def _occlude(
        self, crop: np.ndarray, label: Label, places: np.ndarray, known: np.ndarray, point: int
    ) -> None:
        """With a disc of something else. A point under its rim may count as seen or as hidden."""
        rng, radius = self._rng, self._rng.uniform(4, 16)
        aim = places[point] if abs(places[point] - _CENTRE) < SIDE else _CENTRE
        at = aim + cmath.rect(rng.uniform(0, radius + 8), rng.uniform(0, 2 * np.pi))
        cover = ((radius - np.abs(_GRID - at)) / _SOFT_PX + 0.5).clip(0, 1).astype(np.float32)
        thing = self._other_thing(label, at) * np.float32(rng.uniform(0.2, 1.2))
        crop += (thing - crop) * cover[..., None]
        depths = radius - np.abs(places - at)
        known &= ~((depths > 0) & (depths < 8))
        places[depths >= 8] = complex(np.nan, np.nan)

    def _relit(self, frames: np.ndarray) -> np.ndarray:
        """With another gain, cast and contrast, and with blur and noise."""
        rng, size = self._rng, len(frames)
        gains = np.exp(rng.uniform(-0.65, 0.3, (size, 1)) + rng.normal(0, 0.08, (size, 3)))
        for frame, gain, (blur, noise, shift) in zip(
            frames, gains, rng.random((size, 3)), strict=True
        ):
            frame *= gain.astype(np.float32)
            if blur < 0.3:
                cv2.GaussianBlur(frame, (5, 5), 0.4 + 3 * blur, frame)
            if noise < 0.3:
                frame += rng.standard_normal(frame.shape, np.float32) * np.float32(35 * noise)
            frame += np.float32(20 * (shift - 0.5))
        return frames.clip(0, 255)


_GRID = np.arange(SIDE) + 1j * np.arange(SIDE)[:, None]


def _showing(labels: list[Label], point: int) -> list[Label]:
    return [label for label in labels if np.isfinite(label.xy[point, 0])]


def _warped(image: np.ndarray, origin: complex, at: complex, turn: complex) -> np.ndarray:
    """A crop that shows the image's `origin` at `at`, turned and scaled by `turn`."""
    shift = at - turn * origin
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    return cv2.warpAffine(image, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)


def _lie_on(cover: np.ndarray, places: np.ndarray) -> np.ndarray:
    pixels = np.nan_to_num(places).round()
    x, y = (each.astype(int).clip(0, SIDE - 1) for each in (pixels.real, pixels.imag))
    return cover[y, x] > 0.2


def _distances_from_object(frame: np.ndarray, at: complex) -> np.ndarray:
    """float32 (S, S) about `at`: pixels from the region that has the point's colour."""
    side = 2 * _CUTOUT + 1
    patch = cv2.getRectSubPix(frame, (side, side), (at.real, at.imag)).astype(np.float32)
    radii = np.hypot(*(np.indices((side, side)) - _CUTOUT))
    alike = np.abs(patch - np.median(patch[radii < 1.5], axis=0)).max(axis=2) < _SAME_COLOUR
    alike = (alike & (radii < _CUTOUT - 5)) | (radii <= _CORE_PX)
    _, regions = cv2.connectedComponents(alike.astype(np.uint8), connectivity=4)
    outside = (regions != regions[_CUTOUT, _CUTOUT]).astype(np.uint8)
    return cv2.distanceTransform(outside, cv2.DIST_L2, 3)
