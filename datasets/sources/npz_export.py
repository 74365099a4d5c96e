"""Writing a stored episode in the layout that `npz.py` describes and reads."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.files import atomic_file

if TYPE_CHECKING:
    from trackpolicy.datasets.store import Episode

# What goes before a view's name, for positions and for visibility.
TRACKED = ("tracks_", "tracks_vis_")
GRIPPER = ("mesh_vertices_2d_", "mesh_vertices_vis_")
IMPORTED = "imported"  # the set into which `tracks_<view>` is read

_FRAMES_AT_ONCE = 16


def npz_name(index: int) -> str:
    return f"episode_{index:06d}.npz"


def write_npz(episode: Episode, path: Path, *, index: int, tracks_name: str | None = None) -> None:
    """Write `episode` to `path`, all or nothing, with `index` as its `episode_idx`.

    `tracks_name` is the set that becomes `tracks_<view>`: by default the only one that a tracker
    made, if there is any.
    """
    views = _views(episode.cameras)
    arrays: dict[str, Any] = {
        "episode_idx": index,
        "uuid": str(episode.metadata.get("uuid") or episode.metadata.get("path") or episode.id),
        **_tracks(episode, views, tracks_name),
    }
    extras = {"instruction": episode.instruction, "fps": episode.fps, "split": episode.split}
    arrays |= {key: value for key, value in extras.items() if value is not None}
    images = {f"images_{view}": camera for camera, view in views.items()}
    for key in episode.keys:
        name = "actions" if key == "action" else key
        while name in arrays or name in images:
            name = f"source_{name}"
        arrays[name] = episode.array(key)
    with (
        atomic_file(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, np.asarray(values), allow_pickle=False)
        for name, camera in images.items():
            clip = episode.clip(camera)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": clip.shape}
                npy.write_array_header_1_0(file, header)
                for start in range(0, len(clip), _FRAMES_AT_ONCE):
                    file.write(clip[start : start + _FRAMES_AT_ONCE].tobytes())


def _views(cameras: list[str]) -> dict[str, str]:
    """DROID's first exterior camera is `exterior` and its wrist camera `wrist`."""
    exterior = min({"exterior_image_1_left", "exterior_image_2_left"} & {*cameras}, default="")
    short = {exterior: "exterior", "wrist_image_left": "wrist"}
    views = {camera: short.get(camera) or camera.removeprefix("images_") for camera in cameras}
    return views if len({*views.values()}) == len(views) else {name: name for name in cameras}


def _tracks(episode: Episode, views: dict[str, str], name: str | None) -> dict[str, np.ndarray]:
    known = episode.known_track_sets
    sets = {TRACKED: name}
    if name is None and len(known) == len(episode.track_sets):  # no tracker has run
        sets = {TRACKED: IMPORTED} if IMPORTED in known else {}
    if "gripper" in known:
        sets[GRIPPER] = "gripper"
    arrays = {}
    for camera, view in views.items():
        for (positions, visibility), track_set in sets.items():
            if not (segments := episode.segments(camera, track_set)):
                continue
            if len(segments) > 1:
                raise InputError(
                    f"The tracks of episode {episode.id} are re-seeded, in {len(segments)} "
                    "segments, and NPZ holds one lot of points for a whole episode. Export a "
                    "track set that is not re-seeded, or use another format."
                )
            tracks = episode.tracks(camera, track_set)
            arrays[positions + view], arrays[visibility + view] = tracks.xy, tracks.visible
            on_gripper = np.flatnonzero(segments[0].groups == "gripper")
            if (positions, visibility) == TRACKED and len(on_gripper):
                arrays["mesh_indices"] = on_gripper
    return arrays
