"""MuJoCo's picture of a scene, drawn in software where there is no display."""

import atexit
import copy
import logging
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.datasets.images import Size

_MESH_CELL = 0.004  # metres, about half a pixel. Finer triangles take most of a frame's time

_cameras: dict[str, "_SceneCamera"] = {}
atexit.register(_cameras.clear)  # while OpenGL can still free them


def import_mujoco(extra: str) -> Any:
    if sys.platform == "linux" and "mujoco" not in sys.modules:
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        if os.environ["MUJOCO_GL"] == "osmesa" and find_spec("triton"):
            import_module("triton")  # PyTorch imports it later, which crashes once Mesa is loaded
    try:
        return import_extra("mujoco", extra)
    except (AttributeError, OSError) as error:  # PyOpenGL's ways of missing a library
        raise InputError(
            f"MuJoCo cannot render with MUJOCO_GL={os.environ.get('MUJOCO_GL')} ({error}). "
            "Run `apt-get install libosmesa6`, or set MUJOCO_GL=egl on a machine with a GPU."
        ) from error


def import_simulator(module: str, extra: str) -> Any:
    """One that is built on dm_control, whose import would make every message appear twice."""
    import_mujoco(extra)
    handlers = logging.root.handlers[:]
    imported = import_extra(module, extra)
    logging.root.handlers[:] = handlers
    return imported


def render(scene: str, model: Any, data: Any, camera: str, size: Size) -> np.ndarray:
    """uint8 RGB (H, W, 3), with the bottom row first, as OpenGL has it.

    All environments of one `scene` share a context, since each holds a copy of the meshes.
    """
    if scene not in _cameras:
        _cameras[scene] = _SceneCamera(model, camera, size)
    return _cameras[scene].render(model, data)


class _SceneCamera:
    def __init__(self, model: Any, camera: str, size: Size) -> None:
        self._mujoco = mujoco = import_module("mujoco")
        thinned, self._size = copy.copy(model), size
        thinned.vis.global_.offheight, thinned.vis.global_.offwidth = size
        thinned.vis.quality.shadowsize = thinned.vis.quality.offsamples = 0
        thinned.vis.quality.numslices, thinned.vis.quality.numstacks = 12, 4  # of round shapes
        _thin_meshes(thinned)
        try:
            self._gl = mujoco.GLContext(*size[::-1])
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
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._view.fixedcamid = model.camera(camera).id

    def render(self, model: Any, data: Any) -> np.ndarray:
        mujoco, frame = self._mujoco, np.empty((*self._size, 3), np.uint8)
        everything, viewport = mujoco.mjtCatBit.mjCAT_ALL, mujoco.MjrRect(0, 0, *self._size[::-1])
        mujoco.mjv_updateScene(
            model, data, self._options, None, self._view, everything, self._scene
        )
        self._gl.make_current()
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(frame, None, viewport, self._context)
        return frame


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
