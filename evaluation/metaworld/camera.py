"""MuJoCo's picture of a scene, drawn in software where there is no display."""

import copy
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError, import_extra

SIDE = 128  # pixels

_NAME, _POSITION = "corner2", (0.6, 0.295, 0.8)  # where DP3 (Ze et al. 2024) has it
_MESH_CELL = 0.004  # metres, about half a pixel. Finer triangles take most of a frame's time


def import_mujoco() -> Any:
    if sys.platform == "linux" and "mujoco" not in sys.modules:
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        if os.environ["MUJOCO_GL"] == "osmesa" and find_spec("triton"):
            import_module("triton")  # PyTorch imports it later, which crashes once Mesa is loaded
    try:
        return import_extra("mujoco", "metaworld")
    except (AttributeError, OSError) as error:  # PyOpenGL's ways of missing a library
        raise InputError(
            f"MuJoCo cannot render with MUJOCO_GL={os.environ.get('MUJOCO_GL')} ({error}). "
            "Run `apt-get install libosmesa6`, or set MUJOCO_GL=egl on a machine with a GPU."
        ) from error


class SceneCamera:
    """Serves all environments of one task, since each context holds its own copy of the meshes."""

    def __init__(self, model: Any) -> None:
        self._mujoco = mujoco = import_mujoco()
        thinned = copy.copy(model)
        thinned.vis.global_.offwidth = thinned.vis.global_.offheight = SIDE
        thinned.vis.quality.shadowsize = thinned.vis.quality.offsamples = 0
        thinned.vis.quality.numslices, thinned.vis.quality.numstacks = 12, 4  # of round shapes
        _thin_meshes(thinned)
        try:
            self._gl = mujoco.GLContext(SIDE, SIDE)
            self._gl.make_current()
            self._context = mujoco.MjrContext(thinned, mujoco.mjtFontScale.mjFONTSCALE_50)
        except (mujoco.FatalError, AttributeError) as error:
            raise InputError(
                f"MuJoCo cannot render ({error}). Without a display, set MUJOCO_GL=osmesa before "
                "it is imported."
            ) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(thinned, maxgeom=1000)
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[flag] = False
        self._options, self._view = mujoco.MjvOption(), mujoco.MjvCamera()
        self._view.type, self._view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, place(model)

    def render(self, model: Any, data: Any) -> np.ndarray:
        """uint8 RGB (SIDE, SIDE, 3). The camera hangs upside down, and OpenGL's rows go up."""
        mujoco, frame = self._mujoco, np.empty((SIDE, SIDE, 3), np.uint8)
        everything, viewport = mujoco.mjtCatBit.mjCAT_ALL, mujoco.MjrRect(0, 0, SIDE, SIDE)
        mujoco.mjv_updateScene(
            model, data, self._options, None, self._view, everything, self._scene
        )
        self._gl.make_current()
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(frame, None, viewport, self._context)
        return frame


def place(model: Any) -> int:
    """Move the camera into place, and return its number."""
    camera = model.camera(_NAME)
    camera.pos = _POSITION
    return int(camera.id)


def project(model: Any, data: Any, points: np.ndarray) -> np.ndarray:
    """Where `points` (..., 3) of the world lie in the frame: pixels (..., 2)."""
    pose = data.camera(_NAME)
    local = (points - pose.xpos) @ pose.xmat.reshape(3, 3)
    return local[..., :2] / -local[..., 2:] * _focal_length(model) + (SIDE - 1) / 2


def rays(model: Any, data: Any, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The camera's position (3,), and unit vectors (N, 3) from it through the pixels `xy`."""
    pose = data.camera(_NAME)
    local = np.column_stack([(xy - (SIDE - 1) / 2) / _focal_length(model), -np.ones(len(xy))])
    directions = local @ pose.xmat.reshape(3, 3).T
    return pose.xpos.copy(), directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _focal_length(model: Any) -> float:
    return float(SIDE / 2 / np.tan(np.radians(model.camera(_NAME).fovy[0]) / 2))


def _thin_meshes(model: Any) -> None:
    """Merge the vertices within each cell, and drop the triangles that this collapses."""
    for mesh in range(model.nmesh):
        rows = slice(first := model.mesh_faceadr[mesh], first + model.mesh_facenum[mesh])
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        _, kept, cell = np.unique(vertices // _MESH_CELL, True, True, axis=0)
        faces = kept[cell.ravel()][model.mesh_face[rows]]
        whole = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
        if model.mesh_facenum[mesh] > 2000:  # the arm's parts, and not the objects
            model.mesh_face[rows] = faces
            for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
                table[rows][: whole.sum()] = table[rows][whole]
            model.mesh_facenum[mesh] = whole.sum()
