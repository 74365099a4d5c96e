"""What a finder has learned of one camera's points, and the file that holds it."""

import json
import pkgutil
import shutil
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.common.hashing import file_sha256, stable_hash
from trackpolicy.datasets.recording import Recording
from trackpolicy.migrations import upgrade_point_model
from trackpolicy.points.finder import Follow, Learned
from trackpolicy.points.points import Points

OWN_FINDERS = "trackpolicy.points.finders."


@dataclass(frozen=True)
class PointModel:
    finder: str  # the name of its class, with the module
    names: list[str]
    learned: Learned

    def follow(self, device: str | None = None) -> Follow:
        """For one new episode."""
        follow = pkgutil.resolve_name(self.finder).follow(self.names, self.learned, device)

        def checked(frame: np.ndarray) -> Points:
            found, count = follow(frame), len(self.names)
            xy, confidence = (np.array(each, np.float32) for each in (found.xy, found.confidence))
            shapes = xy.shape, confidence.shape, np.shape(found.visible)
            if found.names != self.names or shapes != ((count, 2), (count,), (count,)):
                raise InputError(f"{self.finder} must give the points {self.names}, in that order.")
            if not np.isfinite(xy).all():
                raise InputError(f"{self.finder} must give a finite place, even to a hidden point.")
            return Points(self.names, xy, confidence, np.array(found.visible, bool))

        return checked

    def find(self, episode: Recording, camera: str, device: str | None = None) -> Points:
        """(T, N), just as a policy would find them live."""
        return Points.stack(map(self.follow(device), episode.stream(camera)))

    def arrays(self) -> dict[str, np.ndarray]:
        learned = {"names": self.names, **self.learned}
        return {key: np.asarray(v) for key, v in learned.items() if not isinstance(v, Path)}


def models_digest(models: dict[str, PointModel]) -> str:
    return stable_hash([a.tobytes().hex() for m in models.values() for a in m.arrays().values()])


def save_models(path: Path, models: dict[str, PointModel]) -> None:
    """By camera. Files are copied beside `path`."""
    saved: dict[str, Any] = {"cameras": list(models)}
    copies: dict[Path, Path] = {}
    for number, model in enumerate(models.values()):
        files = {}
        for key, file in model.learned.items():
            if isinstance(file, Path):
                name = f"{key}-{(digest := file_sha256(file))[:8]}{file.suffix}"
                files[key], copies[path.with_name(name)] = (name, digest), file
        own = model.arrays() | {"finder": model.finder, "files": json.dumps(files)}
        saved |= {f"{number}.{key}": values for key, values in own.items()}
    for copy, file in copies.items():
        with atomic_file(copy) as draft:
            shutil.copyfile(file, draft)
    with atomic_file(path) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, **saved)


def load_models(path: Path, allowed: Collection[str]) -> dict[str, PointModel]:
    """By camera. `allowed` names the finders from outside trackpolicy that they may import."""
    try:
        with np.load(path) as saved:
            models = {
                camera: _model(
                    {k.partition(".")[2]: saved[k] for k in saved if k.startswith(f"{n}.")}, path
                )
                for n, camera in enumerate(saved["cameras"].tolist())
            }
    except InputError:
        raise
    except (OSError, EOFError, BadZipFile, zlib.error, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged or missing ({error}). Restore a copy.") from error
    for finder in {model.finder for model in models.values()} - {*allowed}:
        if not finder.startswith(OWN_FINDERS):
            raise InputError(
                f"{path} would import {finder}, which is not part of trackpolicy. If you trust it, "
                f"pass allow_targets=[{finder!r}]."
            )
    return models


def _model(arrays: dict[str, Any], path: Path) -> PointModel:
    arrays = upgrade_point_model(arrays)
    for key, (name, digest) in json.loads(str(arrays.pop("files"))).items():
        arrays[key] = file = path.with_name(name)
        if not file.is_file() or file_sha256(file) != digest:
            raise InputError(f"{file} is damaged or missing. Restore a copy.")
    return PointModel(str(arrays.pop("finder")), arrays.pop("names").tolist(), arrays)
