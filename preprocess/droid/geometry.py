"""Poses, cameras and the projection of points that are fixed to the gripper."""

from dataclasses import dataclass

import numpy as np

from trackpolicy.datasets.images import Size
from trackpolicy.datasets.tracks import Tracks, inside

# Metres in the flange's frame: the flange, both fingertips, both fingers, between them, the body.
GRIPPER_POINTS = (
    (0.0, 0.0, 0.0),
    (0.0, 0.045, 0.161),
    (0.0, -0.045, 0.161),
    (0.0, 0.045, 0.13),
    (0.0, -0.045, 0.13),
    (0.0, 0.0, 0.13),
    (0.0, 0.0, 0.065),
)

_NEAREST = 1e-3  # metres in front of the lens
_NOWHERE = -1.0  # off every frame, for points that have no image


def pose_matrix(pose: np.ndarray) -> np.ndarray:
    """Rigid transforms (..., 4, 4) from poses (..., 6): metres, then extrinsic xyz radians."""
    matrix = np.zeros((*pose.shape[:-1], 4, 4))
    x, y, z = (_turn(pose[..., 3 + axis].astype(np.float64), axis) for axis in range(3))
    matrix[..., :3, :3] = z @ y @ x
    matrix[..., :3, 3] = pose[..., :3]
    matrix[..., 3, 3] = 1
    return matrix


def _turn(angle: np.ndarray, axis: int) -> np.ndarray:
    first, second = (axis + 1) % 3, (axis + 2) % 3
    rotation = np.zeros((*angle.shape, 3, 3))
    rotation[..., axis, axis] = 1
    rotation[..., first, first] = rotation[..., second, second] = np.cos(angle)
    rotation[..., second, first] = np.sin(angle)
    rotation[..., first, second] = -np.sin(angle)
    return rotation


@dataclass(frozen=True, eq=False)
class Pinhole:
    """A fixed camera without distortion."""

    base_to_camera: np.ndarray  # (4, 4), metres
    focal: np.ndarray  # (2,): x and y, in pixels of a frame of `size`
    centre: np.ndarray  # (2,): likewise
    size: Size

    def resized(self, size: Size) -> "Pinhole":
        """The same camera, for its frames stretched to `size`."""
        scale = np.array([size[1] / self.size[1], size[0] / self.size[0]])
        centre = (self.centre + 0.5) * scale - 0.5
        return Pinhole(self.base_to_camera, self.focal * scale, centre, size)

    def project(self, points: np.ndarray, poses: np.ndarray) -> Tracks:
        """Where `points` (N, 3) appear on a body that takes the `poses` (T, 6) in the base frame.

        A point behind the camera, or without a finite pose, lies at (-1, -1) and is not visible.
        """
        with np.errstate(all="ignore"):
            to_camera = self.base_to_camera @ pose_matrix(poses)
            seen = points @ to_camera[:, :3, :3].mT + to_camera[:, None, :3, 3]
            xy = (seen[..., :2] / seen[..., 2:] * self.focal + self.centre).astype(np.float32)
        xy[~(np.isfinite(xy).all(axis=-1) & (seen[..., 2] >= _NEAREST))] = _NOWHERE
        return Tracks(xy, inside(xy, self.size))
