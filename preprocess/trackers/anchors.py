"""Patches that remember how each point looked, so that errors do not add up from frame to frame.

Positions are complex numbers x + iy, which makes turning and zooming a patch one product.
"""

from typing import NamedTuple

import cv2
import numpy as np

_SIDE = 11  # samples across a patch
_CONTRAST = 15.0  # grey levels of difference at which a sample half agrees
_CENTRE_SHARE = 0.35
_ITERATIONS = 6
_CONVERGED = 0.03  # pixels
_GAIN_UNIT = 0.1  # a change of brightness that counts like a shift of one pixel
# Restraint on a step's x, y, zoom, turn and gain. Without it, blank patches chase the shading
# and round ones spin.
_DAMPING = np.diag(np.array([6, 6, 300, 30, 100], np.float32))
_MAX_FACTOR = 3.0  # of zoom or gain, either way


class PatchPose(NamedTuple):
    """Where and how N patches lie in a frame."""

    position: np.ndarray  # complex64 (N,)
    warp: np.ndarray  # complex64 (N,): zoom and turn since the patch was taken
    gain: np.ndarray  # float32 (N,): brightness since then

    @classmethod
    def upright(cls, position: np.ndarray) -> "PatchPose":
        return cls(position, np.ones_like(position), np.ones(len(position), np.float32))

    def take(self, index: np.ndarray) -> "PatchPose":
        return PatchPose(*(values[index] for values in self))

    def put(self, index: np.ndarray, other: "PatchPose") -> None:
        for values, new in zip(self, other, strict=True):
            values[index] = new

    def is_plausible(self) -> np.ndarray:
        factors = np.abs(self.warp), self.gain
        return (np.minimum(*factors) > 1 / _MAX_FACTOR) & (np.maximum(*factors) < _MAX_FACTOR)


class Anchors:
    """A round colour patch of K samples for each of `count` points. Images are float32 RGB."""

    def __init__(self, count: int, radius: float) -> None:
        line = np.linspace(-1, 1, _SIDE)
        square = (line + 1j * line[:, None]).ravel()
        disc = square[np.abs(square) <= 1.1].astype(np.complex64)
        self._offsets = disc * radius
        self._lever = 0.7 * radius  # where a step's zoom and turn are measured, in pixels
        self._weights = _bell(disc, 0.7)
        self._centre_weights = _bell(disc, 0.2)
        self.patches = np.zeros((count, len(disc), 3), np.float32)
        self._slopes = np.zeros((count, len(_DAMPING), len(disc) * 3), np.float32)

    def capture(self, image: np.ndarray, points: np.ndarray, position: np.ndarray) -> None:
        """Remember how the `points` (indices) look at `position`."""
        patch, right, left, below, above = (
            self.sample(image, PatchPose.upright(position + shift))
            for shift in (0, 0.5, -0.5, 0.5j, -0.5j)
        )
        dx, dy = right - left, below - above
        arm = self._offsets[:, None] / self._lever
        zoom, turn = dx * arm.real + dy * arm.imag, dy * arm.real - dx * arm.imag
        slopes = np.stack([dx, dy, zoom, turn, patch * _GAIN_UNIT], axis=1)
        self.patches[points] = patch
        self._slopes[points] = slopes.reshape(len(points), len(_DAMPING), -1)

    def sample(self, image: np.ndarray, pose: PatchPose) -> np.ndarray:
        """The patches (N, K, 3) under `pose`."""
        places = pose.position[:, None] + pose.warp[:, None] * self._offsets
        x, y = np.ascontiguousarray(places.real), np.ascontiguousarray(places.imag)
        samples = cv2.remap(image, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return samples / pose.gain[:, None, None]

    def match(self, points: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How well `samples` agree with the anchors, from 0 to 1: overall, and at the centre."""
        agreement = _agreement(samples - self.patches[points])
        return (agreement * self._weights).sum(1), (agreement * self._centre_weights).sum(1)

    def exactness(self, points: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Roughly the share of each patch that equals its anchor to within a level."""
        return _agreement(samples - self.patches[points], contrast=1.0) @ self._weights

    def score(self, points: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """One figure to rank guesses by. The centre counts extra, for the sake of small objects."""
        overall, centre = self.match(points, samples)
        return overall + _CENTRE_SHARE * (centre - overall)

    def align(self, image: np.ndarray, points: np.ndarray, start: PatchPose) -> PatchPose:
        """The pose near `start` at which each anchor fits best.

        This is inverse-compositional Lucas-Kanade. Samples that disagree lose their weight, so a
        changing background or an occluder does not pull the patch along.
        """
        moving = np.arange(len(points))
        pose = start.take(moving)
        for _ in range(_ITERATIONS):
            now = pose.take(moving)
            error = self.sample(image, now) - self.patches[points[moving]]
            weights = np.repeat(self._weights * _agreement(error) ** 2, 3, axis=1)
            slopes = self._slopes[points[moving]]
            weighted = slopes * weights[:, None]
            pull = weighted @ error.reshape(len(moving), -1, 1)
            step = np.linalg.solve(weighted @ slopes.mT + _DAMPING, pull)[..., 0]
            x, y, zoom, turn, gain = step.T
            warp = now.warp / (1 + (zoom + 1j * turn) / self._lever)
            position = now.position - warp * (x + 1j * y)
            pose.put(moving, PatchPose(position, warp, now.gain * np.exp(gain * _GAIN_UNIT)))
            moving = moving[np.abs(step).max(axis=1) > _CONVERGED]
            if not len(moving):
                break
        return pose


def _agreement(error: np.ndarray, contrast: float = _CONTRAST) -> np.ndarray:
    """From 1 for equal colours towards 0 for unlike ones: (N, K, 3) to (N, K)."""
    squares = error * error
    return 1 / (1 + (squares[..., 0] + squares[..., 1] + squares[..., 2]) / (3 * contrast**2))


def _bell(offsets: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.abs(offsets) / sigma) ** 2)
    return weights / weights.sum()
