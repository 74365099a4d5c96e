"""Exact tracks, from the simulator's geometry. They are for measuring trackers."""

from typing import Any

import numpy as np

from trackpolicy.datasets.tracks import Segment
from trackpolicy.evaluation.metaworld.camera import SIDE, project, rays
from trackpolicy.evaluation.simulation.camera import import_mujoco

_SPACING = 4  # pixels between the points of the grid
_DRAWN_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)
_TOLERANCE = 1e-3  # metres by which a ray may stop short of a point that it still sees
_MOVES_PX = 2.0


class SurfacePoints:
    """A grid on the present frame. Each point stays on the solid that its ray hit."""

    def __init__(self, model: Any, data: Any) -> None:
        self._model, self._data, self._mujoco = model, data, import_mujoco("metaworld")
        axis = np.arange(_SPACING / 2, SIDE, _SPACING)
        origin, directions = rays(model, data, np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2))
        distances, geoms = self._cast(origin, directions)
        hits, self._geoms = (
            (origin + directions * distances[:, None])[geoms >= 0],
            geoms[geoms >= 0],
        )
        positions, rotations = self._poses()
        self._local = np.einsum("nji,nj->ni", rotations, hits - positions)
        self._steps: list[tuple[np.ndarray, np.ndarray]] = []

    def record(self) -> None:
        """Add the simulator's present step."""
        positions, rotations = self._poses()
        points = positions + np.einsum("nij,nj->ni", rotations, self._local)
        xy = project(self._model, self._data, points)
        origin, directions = rays(self._model, self._data, xy)
        reached = self._cast(origin, directions)[0] + _TOLERANCE
        on_frame = (np.abs(xy - (SIDE - 1) / 2) <= SIDE / 2).all(axis=1)
        self._steps.append((xy, on_frame & (reached > np.linalg.norm(points - origin, axis=1))))

    def segment(self) -> Segment:
        """In the groups "moving" and "still"."""
        xy, visible = map(np.array, zip(*self._steps, strict=True))
        moves = np.linalg.norm(xy - xy[0], axis=2).max(axis=0) > _MOVES_PX
        queries = np.pad(xy[0], ((0, 0), (1, 0))).astype(np.float32)
        return Segment(
            xy.astype(np.float32), visible, 0, queries, np.where(moves, "moving", "still")
        )

    def _poses(self) -> tuple[np.ndarray, np.ndarray]:
        data = self._data
        return data.geom_xpos[self._geoms], data.geom_xmat[self._geoms].reshape(-1, 3, 3)

    def _cast(self, origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance (N,) to the first solid along each ray, and its number or -1."""
        geom, found = np.zeros(1, np.int32), []
        for direction in directions:
            arguments = (origin, direction, _DRAWN_GROUPS, 1, -1, geom)
            found.append((self._mujoco.mj_ray(self._model, self._data, *arguments), geom[0]))
        distances, geoms = zip(*found, strict=True)
        return np.array(distances), np.array(geoms)
