"""The two forms in which DROID's camera calibration is published."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.guards import read_json
from trackpolicy.datasets.images import Size
from trackpolicy.preprocess.droid import names
from trackpolicy.preprocess.droid.geometry import Pinhole, pose_matrix
from trackpolicy.preprocess.droid.options import DroidOptions

# In the order of their serial numbers, sorted as text.
EXTERIOR_CAMERAS = ("exterior_image_1_left", "exterior_image_2_left")
NO_CALIBRATION = "no calibration"
NOT_REFINED = "no refined extrinsics"

_SUFFIX = "_cameras.json"
_EXTRINSICS = ("cam2base_extrinsics.json", "cam2base_extrinsic_superset.json")
_OFFICIAL = (*_EXTRINSICS, "intrinsics.json", "camera_serials.json", "episode_id_to_path.json")
_REFINED = ("refined_extrinsics", "optimized_extrinsics")
_UNREFINED = ("measured_extrinsics", "vggt_extrinsics")
_USUAL_WIDTHS = (1280, 640, 320)


class CalibrationFiles(ABC):
    """A folder of calibrations by episode id. Damaged content raises InputError."""

    files: list[Path]

    @abstractmethod
    def listing(self) -> Iterable[tuple[str, str | None]]:
        """Each episode id, with its path where that costs nothing more."""

    @abstractmethod
    def path(self, episode_id: str) -> str | None:
        """The recording's folder, with any prefix."""

    @abstractmethod
    def serial(self, episode_id: str, camera: str) -> str | None:
        """The serial number of an exterior camera, if it is known."""

    @abstractmethod
    def pinhole(self, episode_id: str, camera: str) -> Pinhole:
        """Raises SkipEpisode where nothing usable is published."""


def open_published(folder: Path, options: DroidOptions) -> CalibrationFiles:
    if not folder.is_dir():
        raise InputError(
            f"calibration={folder} is not a folder. Give the local folder that holds "
            f"{_EXTRINSICS[0]} or the *{_SUFFIX} files."
        )
    per_episode, official = _contents(folder)
    if per_episode and official:
        raise InputError(
            f"{folder} holds both {official[0]} and *{_SUFFIX} files, which may disagree. "
            "Give a folder with one form."
        )
    if per_episode:
        return PerEpisodeFiles(folder, per_episode, options)
    if official:
        return OfficialTables(folder, options)
    below = [str(one) for one in sorted(folder.iterdir()) if one.is_dir() and any(_contents(one))]
    raise InputError(
        f"{folder} holds neither {_EXTRINSICS[0]} nor *{_SUFFIX} files. "
        + (f"Give {' or '.join(below)}." if below else "Give the folder that does.")
    )


def _contents(folder: Path) -> tuple[list[str], list[str]]:
    try:
        found = sorted(one.name for one in folder.iterdir() if not one.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from error
    return [n for n in found if n.endswith(_SUFFIX)], [n for n in _EXTRINSICS if n in found]


class PerEpisodeFiles(CalibrationFiles):
    """`<episode id>_cameras.json`, with base-to-camera matrices. Files are read on demand."""

    def __init__(self, folder: Path, file_names: list[str], options: DroidOptions) -> None:
        self._options = options
        self.files = [folder / name for name in file_names]
        self._by_id = {self._id(file): file for file in self.files}

    @staticmethod
    def _id(file: Path) -> str:
        stem = file.name.removesuffix(_SUFFIX)
        return stem if names.from_id(stem) else str(_read_object(file).get("uuid") or stem)

    def listing(self) -> Iterable[tuple[str, str | None]]:
        return [(id, None if names.from_id(id) else self.path(id)) for id in self._by_id]

    def path(self, episode_id: str) -> str | None:
        path = _read_object(self._by_id[episode_id]).get("scene_path")
        return path if isinstance(path, str) else None

    def serial(self, episode_id: str, camera: str) -> str | None:
        return self._serial(_read_object(self._by_id[episode_id]), camera)

    def pinhole(self, episode_id: str, camera: str) -> Pinhole:
        file = self._by_id[episode_id]
        content = _read_object(file)
        if self._options.require_refined:
            self._check_refinement(content, file)
        if (serial := self._serial(content, camera)) is None:
            raise SkipEpisode(NO_CALIBRATION, f"{file.name} does not say which camera is {camera}")
        where = f"{file}, camera {serial}"
        entry = _as_object(content[serial], where)
        accepted = _REFINED if self._options.require_refined else _REFINED + _UNREFINED
        key = next((key for key in accepted if entry.get(key) is not None), None)
        if key is None:
            raise SkipEpisode(NOT_REFINED, f"{file.name} has none for {camera} ({serial})")
        if entry.get("measured_intrinsics") is None:
            raise SkipEpisode(NO_CALIBRATION, f"{file.name} has no intrinsics for {serial}")
        matrix = _numbers(entry["measured_intrinsics"], (3, 3), f"{where}, measured_intrinsics")
        if matrix.any() and not np.allclose([*matrix[2], matrix[1, 0]], [0, 0, 1, 0]):
            raise _wrong(f"{where}, measured_intrinsics", "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
        focal, centre = matrix.diagonal()[:2], matrix[:2, 2]
        extrinsics = _rigid(entry[key], f"{where}, {key}")
        return _pinhole(extrinsics, focal, centre, None, self._options, where)

    def _serial(self, content: dict[str, Any], camera: str) -> str | None:
        """Only their order names the cameras, so a lone one may be either."""
        serials = _serials(content)
        return serials[EXTERIOR_CAMERAS.index(camera)] if len(serials) > 1 else None

    def _check_refinement(self, content: dict[str, Any], file: Path) -> None:
        if error := content.get("error_info"):
            raise SkipEpisode(NOT_REFINED, f"{file.name} reports an error: {error}")
        if (limit := self._options.max_loss) is not None:
            where = f"{file}, optimization_summary"
            loss = _as_object(content.get("optimization_summary") or {}, where).get("final_loss")
            if type(loss) not in (int, float, type(None)):
                raise _wrong(f"{where}, final_loss", "a number")
            if loss is None or not loss < limit:
                raise SkipEpisode("calibration loss too high", f"{file.name} has {loss}")


class OfficialTables(CalibrationFiles):
    """The release of April 2025: a few tables by episode id, with camera-to-base poses."""

    def __init__(self, folder: Path, options: DroidOptions) -> None:
        if options.max_loss is not None:
            raise InputError(f"reader.max_loss applies to *{_SUFFIX} files, and {folder} has none.")
        self._folder, self._options = folder, options
        self.files = [folder / name for name in _OFFICIAL]
        needed = ("intrinsics.json", "camera_serials.json")
        self._tables = {
            file.name: _read_object(file) if file.name in needed or file.exists() else {}
            for file in self.files
        }

    def listing(self) -> Iterable[tuple[str, str | None]]:
        ids = dict.fromkeys(id for table in self._tables.values() for id in table)
        return [(id, self.path(id)) for id in ids]

    def path(self, episode_id: str) -> str | None:
        entries = [self._tables[name].get(episode_id) for name in _EXTRINSICS]
        paths = [self._tables["episode_id_to_path.json"].get(episode_id)]
        paths += [entry.get("relative_path") for entry in entries if isinstance(entry, dict)]
        return next((path for path in paths if isinstance(path, str)), None)

    def serial(self, episode_id: str, camera: str) -> str | None:
        number = EXTERIOR_CAMERAS.index(camera)
        named = self._entry("camera_serials.json", episode_id)
        if serial := named.get(f"ext{number + 1}_cam_serial"):
            return str(serial)
        serials = sorted(self._poses(episode_id))
        return serials[number] if len(serials) == 2 else None

    def pinhole(self, episode_id: str, camera: str) -> Pinhole:
        if not (poses := self._poses(episode_id)):
            raise SkipEpisode(NO_CALIBRATION, f"{episode_id} has no extrinsics")
        if (serial := self.serial(episode_id, camera)) is None:
            raise SkipEpisode(NO_CALIBRATION, f"camera_serials.json lacks {episode_id}")
        if serial not in poses:
            raise SkipEpisode(NOT_REFINED, f"{episode_id} has them for another camera only")
        name, pose = poses[serial]
        pose = _numbers(pose, (6,), f"{self._folder / name}, {episode_id}, camera {serial}")
        if (entry := self._entry("intrinsics.json", episode_id).get(serial)) is None:
            raise SkipEpisode(NO_CALIBRATION, f"{episode_id} has no intrinsics for {serial}")
        where = f"{self._folder / 'intrinsics.json'}, {episode_id}, camera {serial}"
        size = None
        if isinstance(entry, dict):
            if "height" in entry or "width" in entry:
                sides = [entry.get("height"), entry.get("width")]
                height, width = _numbers(sides, (2,), f"{where}, height and width")
                size = round(height), round(width)
            entry = entry.get("cameraMatrix")
        # The order is fx, cx, fy, cy.
        focal, centre = _numbers(entry, (4,), f"{where}, cameraMatrix").reshape(2, 2).T
        return _pinhole(np.linalg.inv(pose_matrix(pose)), focal, centre, size, self._options, where)

    def _entry(self, name: str, episode_id: str) -> dict[str, Any]:
        entry = self._tables[name].get(episode_id)
        return {} if entry is None else _as_object(entry, f"{self._folder / name}, {episode_id}")

    def _poses(self, episode_id: str) -> dict[str, tuple[str, Any]]:
        """By serial, the file and the pose. The main table overrides the superset."""
        entries = {name: self._entry(name, episode_id) for name in reversed(_EXTRINSICS)}
        return {
            serial: (name, entry[serial])
            for name, entry in entries.items()
            for serial in _serials(entry)
            if entry[serial] is not None
        }


def _serials(entry: dict[str, Any]) -> list[str]:
    return sorted(key for key in entry if key.isdecimal())


def _wrong(where: object, wanted: str) -> InputError:
    return InputError(f"{where} is not {wanted}. Repair the file or download it again.")


def _read_object(file: Path) -> dict[str, Any]:
    return _as_object(read_json(file), file)


def _as_object(value: Any, where: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(where, "a JSON object")
    return value


def _numbers(value: Any, shape: tuple[int, ...], where: str) -> np.ndarray:
    with suppress(ValueError):
        items = np.array(value, object)
        usable = (type(item) in (int, float) and abs(item) < 1e9 for item in items.flat)
        if items.shape == shape and all(usable):
            return items.astype(np.float64)
    raise _wrong(where, f"{' by '.join(map(str, shape))} finite numbers")


def _rigid(value: Any, where: str) -> np.ndarray:
    matrix = _numbers(value, (4, 4), where)
    rotation = matrix[:3, :3]
    orthonormal = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02)
    if not (orthonormal and np.linalg.det(rotation) > 0 and np.allclose(matrix[3], [0, 0, 0, 1])):
        raise _wrong(where, "a rotation and a translation, with the last row [0, 0, 0, 1]")
    return matrix


def _pinhole(
    extrinsics: np.ndarray,
    focal: np.ndarray,
    centre: np.ndarray,
    size: Size | None,
    options: DroidOptions,
    where: str,
) -> Pinhole:
    if size is None:
        width = options.intrinsics_width or min(_USUAL_WIDTHS, key=lambda w: abs(w - 2 * centre[0]))
        is_off_centre = abs(2 * centre[0] / width - 1) > 0.15
        if is_off_centre and focal.min() > 0 and not options.intrinsics_width:
            raise InputError(
                f"{where} gives no frame size, and its centre at x = {centre[0]:g} fits none of "
                f"the widths {_USUAL_WIDTHS}. Give the width as reader.intrinsics_width."
            )
        size = math.ceil(width * 9 / 16), width
    if focal.min() <= 0 or min(size) <= 0:  # zeros stand for "unknown"
        raise SkipEpisode(NO_CALIBRATION, f"{where} has no positive focal length or frame size")
    return Pinhole(extrinsics, focal, centre, size)
