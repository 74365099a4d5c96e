"""One NPZ file for each episode, as `datasets.sources.npz.source` describes and reads it."""

import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources.exported import Renaming
from trackpolicy.datasets.sources.npz.source import GRIPPER, IMPORTED, TRACKED
from trackpolicy.datasets.tracks import Segment
from trackpolicy.tools.export.inventory import Inventory, Selection
from trackpolicy.tools.export.notes import NotesWriter

_GRIPPER = "gripper"  # this set has arrays of its own


def track_set(inventory: Inventory) -> str | None:
    """The layout has room for one set beside the gripper's."""
    others = [name for name in inventory.track_sets if name != _GRIPPER]
    if len(others) > 1:
        raise InputError(
            f"NPZ holds one track set, and there are several: {', '.join(others)}. "
            "Choose one with --tracks."
        )
    return others[0] if others else None


def write(
    folder: Path,
    recordings: Iterable[Recording],
    selection: Selection,
    tracks: str | None,
    fps: float | None,
    notes: NotesWriter,
) -> None:
    """`tracks` is the set that becomes `tracks_<view>`. Episodes need not be alike."""
    for index, recording in enumerate(recordings):
        views = _views(selection.of(recording.cameras))
        sets = [name for name in selection.sets_of(recording) if name in (tracks, _GRIPPER)]
        segments = replace(selection, tracks=sets).segments(recording)
        arrays = _facts(recording, selection.metadata(recording), index, fps)
        arrays |= _tracks(segments, views, len(recording))
        names = {camera: f"images_{view}" for camera, view in views.items()}
        for key in selection.of(recording.keys):
            name = "actions" if key == "action" else key
            while name in arrays or name in names.values():
                name = f"source_{name}"
            names[key], arrays[name] = name, recording.array(key)
        cameras = {names[camera]: camera for camera in views}
        _save(folder / f"episode_{index:06d}.npz", arrays, recording, cameras)
        read_as = {name: name if name == _GRIPPER else IMPORTED for name in sets}
        notes.add(recording, Renaming(names, track_sets=read_as), segments)


def _views(cameras: list[str]) -> dict[str, str]:
    """DROID's first exterior camera is `exterior` and its wrist camera `wrist`."""
    exterior = min({"exterior_image_1_left", "exterior_image_2_left"} & {*cameras}, default="")
    short = {exterior: "exterior", "wrist_image_left": "wrist"}
    views = {camera: short.get(camera) or camera.removeprefix("images_") for camera in cameras}
    return views if len({*views.values()}) == len(views) else {name: name for name in cameras}


def _facts(
    recording: Recording, metadata: dict[str, Any], index: int, fps: float | None
) -> dict[str, Any]:
    facts = {
        "episode_idx": index,
        "uuid": str(metadata.get("uuid") or metadata.get("path") or recording.id),
        "instruction": recording.instruction,
        "fps": fps or recording.fps,
        "split": recording.split,
    }
    return {key: value for key, value in facts.items() if value is not None}


def _tracks(
    segments: dict[tuple[str, str], list[Segment]], views: dict[str, str], steps: int
) -> dict[str, np.ndarray]:
    """`segments` go by set and camera."""
    arrays = {}
    for (name, camera), (segment, *others) in segments.items():
        if others:
            raise InputError(
                f"Its tracks are re-seeded, in {1 + len(others)} segments, and NPZ holds one lot "
                "of points for a whole episode. Export a track set that is not re-seeded, or use "
                "another format."
            )
        positions, visibility = GRIPPER if name == _GRIPPER else TRACKED
        tracks, view = segment.over_episode(steps), views[camera]
        arrays[positions + view], arrays[visibility + view] = tracks.xy, tracks.visible
        if name != _GRIPPER and len(on_gripper := np.flatnonzero(segment.groups == _GRIPPER)):
            arrays["mesh_indices"] = on_gripper
    return arrays


def _save(
    path: Path, arrays: dict[str, Any], recording: Recording, cameras: dict[str, str]
) -> None:
    """As `np.savez_compressed`, but `cameras` stream through, since they may not fit in memory."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, np.asarray(values), allow_pickle=False)
        for name, camera in cameras.items():
            shape = (len(recording), *recording.frame_size(camera), 3)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(file, header)
                for frame in recording.stream(camera):
                    file.write(frame.tobytes())
