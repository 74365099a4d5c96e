"""Where Meta-World's camera stands, and how it maps the world to pixels."""

from typing import Any

import numpy as np

SIDE = 128  # pixels
CAMERA, POSITION = "corner2", (0.6, 0.295, 0.8)  # where DP3 (Ze et al. 2024) has it


def project(model: Any, data: Any, points: np.ndarray) -> np.ndarray:
    """Where `points` (..., 3) of the world lie in the frame: pixels (..., 2)."""
    pose = data.camera(CAMERA)
    local = (points - pose.xpos) @ pose.xmat.reshape(3, 3)
    return local[..., :2] / -local[..., 2:] * _focal_length(model) + (SIDE - 1) / 2


def rays(model: Any, data: Any, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The camera's position (3,), and unit vectors (N, 3) from it through the pixels `xy`."""
    pose = data.camera(CAMERA)
    local = np.column_stack([(xy - (SIDE - 1) / 2) / _focal_length(model), -np.ones(len(xy))])
    directions = local @ pose.xmat.reshape(3, 3).T
    return pose.xpos.copy(), directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _focal_length(model: Any) -> float:
    return float(SIDE / 2 / np.tan(np.radians(model.camera(CAMERA).fovy[0]) / 2))
