"""Training crops for the detector: labelled frames, with their objects pasted about and relit."""

import cmath
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from trackpolicy.points.finders.detector.labels import Label

T = TypeVar("T")

SIDE = 48  # pixels across a crop

_CENTRE, _ABSENT = complex(SIDE - 1, SIDE - 1) / 2, complex(np.nan, np.nan)
_GRID = np.arange(SIDE) + 1j * np.arange(SIDE)[:, None]
# Shares of the crops: an object where it is, taken from there, and pasted. The rest are background.
_REAL, _REPLACED, _PASTED = np.cumsum([0.27, 0.13, 0.4])
_IMPOSTORS = 0.6  # the share of the background that shows a point's impostors, if it has any
_PLACED_PX = 10  # how far from a crop's centre its point may lie
_CUTOUT = 22  # pixels from a point to the edge of what is pasted
_SAME_COLOUR = 30  # levels by which the rest of an object may differ from its point
_SOFT_PX = 1.5  # the width of a pasted edge
_HIDDEN_PX = 8  # how deep under something a point is surely hidden


class Crop(NamedTuple):
    """Positions are complex numbers x + iy."""

    pixels: np.ndarray  # float32 (S, S, 3)
    places: np.ndarray  # (N,), NaN if absent
    twins: np.ndarray  # (N,): a place that may or may not be taken for the point, or NaN
    taken: np.ndarray  # (1,): the place of a point that is surely no other point, or NaN
    known: np.ndarray  # bool (N,)

    def lay(self, pixels: np.ndarray, depths: np.ndarray) -> None:
        """Wherever `depths` (S, S) is positive. A point beneath may count as seen or as hidden."""
        cover = (depths / _SOFT_PX + 0.5).clip(0, 1).astype(np.float32)
        cv2.blendLinear(pixels.astype(np.float32), self.pixels, cover, 1 - cover, self.pixels)
        for point in np.flatnonzero(np.abs(self.places - _CENTRE) < SIDE):
            x, y = (min(max(round(float(v)), 0), SIDE - 1) for v in _pair(self.places[point]))
            if cover[y, x] > 0.2:
                self.places[point], self.known[point] = _ABSENT, False


class Crops:
    def __init__(self, clicks: list[Label], found: list[Label], rng: np.random.Generator) -> None:
        """Half of a point's examples are its `clicks`, which unlike the others never drift."""
        self.labels, self._rng = [*clicks, *found], rng
        self._count = len(clicks[0].places)
        self._examples = [
            [own for labels in (clicks, found) if (own := [x for x in labels if x.shows(point)])]
            for point in range(self._count)
        ]
        self._absences = [
            [label for label in self.labels if label.known[point] and not label.shows(point)]
            for point in range(self._count)
        ]
        self._lacking = [[x for x in self.labels if x.lacks(n)] for n in range(self._count)]
        firsts = [*enumerate(own[0][0] for own in self._examples)]
        self._alike = np.array(
            [[a.looks_like(i, b.frame, b.places[j]) for j, b in firsts] for i, a in firsts]
        )
        np.fill_diagonal(self._alike, False)
        self._outside: dict[tuple[int, int], np.ndarray] = {}

    def batch(self, size: int) -> tuple[np.ndarray, ...]:
        """float32 (B, S, S, 3); and the rest of `Crop`, with positions as (x, y)."""
        frames, *places, known = map(
            np.stack, zip(*(self._crop() for _ in range(size)), strict=True)
        )
        return self._relit(frames), *(np.stack(_pair(z), -1).astype("f4") for z in places), known

    def _crop(self) -> Crop:
        rng, point = self._rng, int(self._rng.integers(self._count))
        label, kind = self._example(point), rng.random()
        if kind > _PASTED and self._absences[point] and rng.random() < 0.5:
            label = self._any(self._absences[point])
        at = _CENTRE + complex(*rng.uniform(-_PLACED_PX, _PLACED_PX, 2))
        looked_at = label.places[point] if kind < _REPLACED else self._elsewhere(label)
        if kind > _PASTED and self._lacking[point] and rng.random() < _IMPOSTORS:
            label = self._any(self._lacking[point])
            looked_at = label.impostors.get(point, self._elsewhere(label))
        turn = cmath.exp(complex(rng.uniform(-0.35, 0.35), rng.normal(0, 0.25)))
        twins = np.full(self._count, _ABSENT)
        for own, places in label.twins.items():
            twins[own] = min(places, key=lambda place: abs(place - looked_at))
        crop = Crop(
            _warped(label.frame, looked_at, at, turn).astype(np.float32),
            (label.places - looked_at) * turn + at,
            (twins - looked_at) * turn + at,
            np.full(1, _ABSENT),
            label.known.copy(),
        )
        if kind < _REAL and any(label is each for each in self._examples[point][0]):
            crop.taken[0] = crop.twins[self._alike[point]] = at
        elif _REAL <= kind < _REPLACED:  # so that its surroundings alone prove nothing
            radius = max(_HIDDEN_PX, 1.3 * label.radii[point] * abs(turn)) * rng.uniform(1, 1.4)
            crop.lay(self._other_thing(label, at, near=looked_at), radius - np.abs(_GRID - at))
            crop.places[point], crop.known[point] = _ABSENT, True
        elif kind >= _REPLACED and not abs(crop.places[point] - _CENTRE) <= SIDE:
            if kind < _PASTED:
                self._paste(crop, point, at)
                crop.places[point], crop.known[point] = at, True
                crop.taken[0] = crop.twins[self._alike[point]] = at
            elif not label.lacks(point) and rng.random() < 0.5:  # a decoy would cover an impostor
                # So that a pasted edge, or a shape alone, proves nothing.
                self._paste(crop, point, at, decoy=True)
        if rng.random() < 0.25:
            self._occlude(crop, label, point)
        return crop

    def _example(self, point: int) -> Label:
        return self._any(self._any(self._examples[point]))

    def _any(self, items: list[T]) -> T:
        return items[self._rng.integers(len(items))]

    def _elsewhere(self, label: Label) -> complex:
        """Anywhere, near the objects, or on something that may be taken for one."""
        draw = self._rng.random()
        if label.rivals and draw < 0.4:
            return self._any(label.rivals)
        if draw > 0.6 and (shown := [*label.places[np.isfinite(label.places)]]):
            return self._any(shown) + complex(*self._rng.normal(0, 0.75 * SIDE, 2))
        return complex(*self._rng.uniform(0, label.frame.shape[1::-1]))

    def _paste(self, crop: Crop, point: int, at: complex, decoy: bool = False) -> None:
        """The point's object, turned and scaled."""
        rng, label = self._rng, self._example(point)
        own = label.places[point]
        angle = rng.uniform(-np.pi, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.3)
        turn = cmath.exp(complex(rng.uniform(-0.4, 0.4), angle))
        if (key := (id(label), point)) not in self._outside:
            self._outside[key] = _distances_from_object(label.frame, own, label.radii[point])
        outside = _warped(self._outside[key], complex(_CUTOUT, _CUTOUT), at, turn)
        look = _warped(label.frame, own, at, turn) * np.float32(rng.uniform(0.8, 1.2))
        if decoy:
            recoloured = np.roll(look, rng.integers(1, 3), axis=2)
            middle = round(at.imag), round(at.real)
            differs = np.abs(recoloured[middle] - look[middle]).max() > 1.5 * _SAME_COLOUR
            look = recoloured if differs and rng.random() < 0.5 else self._other_thing(label, at)
            crop.known[:] &= label.known
        crop.lay(look, rng.uniform(0.5, 4) - outside)

    def _other_thing(self, label: Label, at: complex, near: complex | None = None) -> np.ndarray:
        """A crop's worth of the frame, with none of its known points or their twins near `at`."""
        rng, taken = self._rng, np.hstack([label.places, *label.twins.values()])
        clear = 1.5 * label.radii[np.isfinite(label.places)].max(initial=0)
        for _ in range(20):
            other = self._elsewhere(label)
            if near is not None and rng.random() < 0.4:
                other = near + cmath.rect(rng.uniform(0.4, 1) * SIDE, rng.uniform(0, 2 * np.pi))
            if not (np.abs(taken - other) < np.clip(clear, 16, _CUTOUT)).any():
                return _warped(label.frame, other, at, cmath.exp(rng.uniform(-0.3, 0.3)))
        return np.zeros((SIDE, SIDE, 3), np.uint8)

    def _occlude(self, crop: Crop, label: Label, point: int) -> None:
        """With a disc of something else."""
        rng, radius, known = self._rng, self._rng.uniform(4, 16), crop.known.copy()
        aim = crop.places[point] if abs(crop.places[point] - _CENTRE) < SIDE else _CENTRE
        at = aim + cmath.rect(rng.uniform(0, radius + 8), rng.uniform(0, 2 * np.pi))
        thing = self._other_thing(label, at) * np.float32(rng.uniform(0.2, 1.2))
        is_hidden = radius - np.abs(crop.places - at) >= _HIDDEN_PX
        crop.lay(thing, radius - np.abs(_GRID - at))
        crop.taken[np.abs(crop.taken - at) < radius + _HIDDEN_PX] = _ABSENT
        crop.places[is_hidden], crop.known[is_hidden] = _ABSENT, known[is_hidden]

    def _relit(self, frames: np.ndarray) -> np.ndarray:
        """With another gain, cast and contrast, and with blur and noise."""
        rng, size = self._rng, len(frames)
        gains = np.exp(rng.uniform(-0.65, 0.3, (size, 1)) + rng.normal(0, 0.08, (size, 3)))
        grain = rng.standard_normal(frames.shape[1:], np.float32)
        for frame, gain, (blur, noise, shift) in zip(
            frames, gains, rng.random((size, 3)), strict=True
        ):
            cv2.transform(frame, np.column_stack([np.diag(gain), [20 * (shift - 0.5)] * 3]), frame)
            if blur < 0.3:
                cv2.GaussianBlur(frame, (5, 5), 0.4 + 3 * blur, frame)
            if noise < 0.3:
                cv2.scaleAdd(grain, 35 * noise, frame, frame)
        return frames.clip(0, 255, out=frames)


def _pair(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return z.real, z.imag


def _warped(image: np.ndarray, origin: complex, at: complex, turn: complex) -> np.ndarray:
    """A crop that shows the image's `origin` at `at`, turned and scaled by `turn`."""
    shift = at - turn * origin
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    return cv2.warpAffine(image, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)


def _distances_from_object(frame: np.ndarray, at: complex, radius: float) -> np.ndarray:
    """float32 (S, S) about `at`: pixels from a disc, and from what has its colour beside it."""
    side = 2 * _CUTOUT + 1
    patch = cv2.getRectSubPix(frame, (side, side), (at.real, at.imag)).astype(np.float32)
    radii = np.hypot(*(np.indices((side, side)) - _CUTOUT))
    alike = np.abs(patch - np.median(patch[radii < 1.5], axis=0)).max(axis=2) < _SAME_COLOUR
    alike = (alike & (radii < 2 * radius)) | (radii <= max(3, 0.9 * radius))
    alike &= radii < _CUTOUT - 4
    _, regions = cv2.connectedComponents(alike.astype(np.uint8), connectivity=4)
    outside = (regions != regions[_CUTOUT, _CUTOUT]).astype(np.uint8)
    return cv2.distanceTransform(outside, cv2.DIST_L2, 3)
