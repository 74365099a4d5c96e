"""A pinhole camera in the robot's frame."""

from typing import NamedTuple

import numpy as np


class Pinhole(NamedTuple):
    """Places are in the units of the hand's position, and pixels are the stored frame's."""

    rotation: np.ndarray  # (3, 3): rows for right, down and ahead; mirrored if the frames are
    position: np.ndarray  # (3,)
    focal: np.ndarray  # (2,) pixels, across and down
    centre: np.ndarray  # (2,) pixels

    @property
    def inverse(self) -> np.ndarray:
        """(3, 3): from a pixel's x, y and 1 to the direction of its ray."""
        across = self.rotation[:2].T / self.focal
        return np.column_stack([across, self.rotation[2] - across @ self.centre])

    def project(self, places: np.ndarray) -> np.ndarray:
        """From (..., 3) to pixels (..., 2)."""
        local = (places - self.position) @ self.rotation.T
        return local[..., :2] / np.maximum(local[..., 2:], 1e-6) * self.focal + self.centre

    def rays(self, xy: np.ndarray) -> np.ndarray:
        """Unit vectors (..., 3) through the pixels (..., 2)."""
        rays = xy @ self.inverse[:, :2].T + self.inverse[:, 2]
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)

    def lift(self, xy: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Of all places that show at `xy` (..., 2), the nearest to `near` (..., 3)."""
        rays = self.rays(xy)
        return self.position + rays * ((near - self.position) * rays).sum(axis=-1, keepdims=True)

    def on_plane(self, xy: np.ndarray, height: float) -> np.ndarray:
        """The places (..., 3) at that `height` which show at `xy` (..., 2)."""
        rays = self.rays(xy)
        return self.position + rays * (height - self.position[2]) / rays[..., 2:]

    def scale(self, places: np.ndarray) -> np.ndarray:
        """(...): pixels to a unit of length at `places` (..., 3)."""
        return self.focal.mean() / np.abs((places - self.position) @ self.rotation[2])
