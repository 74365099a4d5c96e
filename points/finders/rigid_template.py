"""The look of a rigid object, and fitting its place and angle to a frame.

Positions are pixels of the working frame, as complex numbers x + iy.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from trackpolicy.points.finders.matching import WorkingFrame

_ANGLES = 24  # tried in a search of the whole picture
_CANDIDATES = 5
_ITERATIONS = 12
_OUTLIER = 16.0  # squared deviations at which a pixel counts half


class PlanarPose(NamedTuple):
    centre: complex
    angle: float  # radians
    confidence: float = 0.0

    def place(self, offsets: np.ndarray) -> np.ndarray:
        return self.centre + offsets * np.exp(1j * self.angle)

    def view(self, picture: WorkingFrame, side: int) -> np.ndarray:
        """The picture (side, side, 3) in the object's own axes."""
        turn, corner = np.exp(1j * self.angle), self.place(np.array(-(1 + 1j) * (side // 2)))
        matrix = np.array(
            [[turn.real, -turn.imag, corner.real], [turn.imag, turn.real, corner.imag]]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            picture.pixels, matrix, (side, side), None, flags, cv2.BORDER_REPLICATE
        )


@dataclass(frozen=True)
class RigidTemplate:
    """A Gaussian over the colour of each pixel on and around the object.

    Where the background shows, it varies, and so its colours count for little.
    """

    offsets: np.ndarray  # complex (N,): the points, from the object's centre
    mean: np.ndarray  # float32 (S, S, 3)
    whitening: np.ndarray  # float32 (S, S, 3, 3): from levels to deviations; 0 outside the object
    usual: np.ndarray  # complex (N,): where the points are taken to lie until they are seen

    def refine(self, picture: WorkingFrame, pose: PlanarPose) -> PlanarPose:
        """The best pose near `pose`, by Gauss-Newton steps that discount covered pixels."""
        inside, whitening, slopes = self._linearized
        curvatures = slopes.swapaxes(1, 2) @ slopes
        for _ in range(_ITERATIONS):
            differences = (pose.view(picture, len(self.mean)) - self.mean)[inside]
            errors = np.einsum("pij,pj->pi", whitening, differences)
            squares = np.einsum("pi,pi->p", errors, errors)
            weights = 1 / (1 + squares / _OUTLIER)
            gradient = (errors * weights[:, None]).ravel() @ slopes.reshape(-1, 3)
            x, y, turn = np.linalg.lstsq(np.tensordot(weights, curvatures, 1), -gradient)[0]
            pose = PlanarPose(complex(pose.place(x + 1j * y)), pose.angle + turn)
            if max(abs(x), abs(y), abs(turn) * len(self.mean) / 2) < 0.01:
                break
        edges = np.sqrt(curvatures[:, 0, 0] + curvatures[:, 1, 1]) + 1e-6
        agreement = 1 / (1 + (squares / _OUTLIER) ** 2)
        return pose._replace(confidence=float(np.average(agreement, weights=edges)))

    def search(self, picture: WorkingFrame) -> PlanarPose:
        """The best pose in the whole picture."""
        half, found = cv2.pyrDown(picture.pixels), []
        margin = len(self._turned[0][1]) // 2
        half = cv2.copyMakeBorder(half, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
        for angle, look, weights in self._turned:
            least, _, (x, y), _ = cv2.minMaxLoc(
                cv2.matchTemplate(half, look, cv2.TM_SQDIFF, None, weights)
            )
            found.append((least, PlanarPose(2 * complex(x, y), angle)))
        best = sorted(found, key=lambda each: each[0])[:_CANDIDATES]
        return max((self.refine(picture, pose) for _, pose in best), key=lambda p: p.confidence)

    @cached_property
    def _linearized(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which P pixels count, their whitening, and their slopes (P, 3, 3) in x, y and angle."""
        inside = np.asarray(self.whitening.any(axis=(2, 3)))
        y, x = np.indices(inside.shape)[..., None] - len(inside) // 2
        down, right = np.gradient(self.mean, axis=(0, 1))
        slopes = self.whitening @ np.stack([right, down, x * down - y * right], axis=-1)
        return inside, self.whitening[inside], slopes[inside]

    @cached_property
    def _turned(self) -> list[tuple[float, np.ndarray, np.ndarray]]:
        """At each angle and half the resolution, the object's look and its pixels' weights."""
        side, turned = len(self.mean), []
        weights = np.cbrt(np.abs(np.linalg.det(self.whitening))).astype(np.float32)
        for angle in np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False):
            matrix = cv2.getRotationMatrix2D((side // 2, side // 2), -np.degrees(angle), 1)
            look, weight = (
                cv2.pyrDown(
                    cv2.warpAffine(each, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)
                )
                for each in (self.mean, weights)
            )
            turned.append((float(angle), look, weight))
        return turned
