"""Frames in which the detector's points are known, and what else in them it should tell apart."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np

from trackpolicy.points.blobs import find_blobs

_APART_PX = 8.0  # from a point, where another thing may begin
_THINGS = 24  # of a clicked frame
_TWIN_LEVELS = 12.0
_SHADE, _SHADE_LEVELS = 0.25, 30.0  # a colour may change by this share, or by so many levels


@dataclass
class Label:
    """Where N points lie in one frame. Positions are complex numbers x + iy."""

    frame: np.ndarray  # uint8 RGB (H, W, 3)
    places: np.ndarray  # (N,), NaN unless the point is known to show
    known: np.ndarray  # bool (N,): whether it is known to show there, or known not to show
    radii: np.ndarray  # (N,): about half the width of each point's object, in pixels
    rivals: list[complex] = field(default_factory=list)  # which might be taken for a point
    # By point, places that may be taken for it: its look-alikes, and where it lies covered.
    twins: dict[int, list[complex]] = field(default_factory=dict)
    # By point that the frame lacks, the place of what is most readily taken for it.
    impostors: dict[int, complex] = field(default_factory=dict)

    def shows(self, point: int) -> bool:
        return bool(np.isfinite(self.places[point]))

    def lacks(self, point: int) -> bool:
        """Whether the point is known not to show, and not merely because it is covered."""
        return bool(self.known[point]) and not self.shows(point) and point not in self.twins

    def add_things(self) -> None:
        """Whatever stands out at the size of one of the points."""
        blobs = find_blobs(self.frame, 1.6 * self.radii.max())
        for point in np.flatnonzero(self.known).tolist():
            alike = np.abs(np.log2(blobs.radius / self.radii[point])) < 1
            self.add_rivals(point, (blobs.xy[alike] @ [1, 1j])[:_THINGS])

    def add_rivals(self, point: int, places: Iterable[complex]) -> None:
        """A twin is no rival: only its surroundings could tell it apart, and they change."""
        own = np.array([self.places[point], *self.twins.get(point, ())])
        for place in (each for each in places if not (np.abs(own - each) <= _APART_PX).any()):
            is_twin = self.shows(point) and self.looks_like(point, self.frame, place)
            (self.twins.setdefault(point, []) if is_twin else self.rivals).append(place)

    def looks_like(self, point: int, frame: np.ndarray, place: complex) -> bool:
        own = _rings(self.frame, self.places[point], self.radii[point])
        return bool(np.abs(own - _rings(frame, place, self.radii[point])).max() < _TWIN_LEVELS)

    def has_colour(self, point: int, frame: np.ndarray, place: complex) -> bool:
        """Whether `frame` has the point's colour at `place`, once both are lit alike."""
        own = _rings(self.frame, self.places[point], self.radii[point])[0, 0]
        light = np.divide(*(np.add(cv2.mean(each)[:3], 1) for each in (self.frame, frame)))
        other = light * _rings(frame, place, self.radii[point])[0, 0]
        return bool(np.abs(own - other).max() < max(_SHADE * own.max(), _SHADE_LEVELS))


def _rings(frame: np.ndarray, at: complex, radius: float) -> np.ndarray:
    """The colours' mean and deviation on circles about `at`, which turning leaves alone."""
    circles = at + np.outer([0.3, 0.7, 1.1], radius * np.exp(2j * np.pi * np.arange(16) / 16))
    x, y = circles.real.astype(np.float32), circles.imag.astype(np.float32)
    colours = cv2.remap(frame, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.array([colours.mean(axis=1), colours.std(axis=1)])
