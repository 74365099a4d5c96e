"""What is known of one camera's points, and its file."""

import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.points.finder import PatchModel
from trackpolicy.datasets.points.matching import Views
from trackpolicy.datasets.points.rigid import RigidModel

PointModel = PatchModel | RigidModel


def save_models(path: Path, models: dict[str, PointModel]) -> None:
    """By camera."""
    arrays: dict[str, Any] = {"cameras": list(models)}
    for number, model in enumerate(models.values()):
        arrays |= {f"{number}.{key}": values for key, values in model.arrays().items()}
    with atomic_file(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_models(path: Path) -> dict[str, PointModel]:
    try:
        with np.load(path) as saved:
            return {
                camera: _model(
                    {k.partition(".")[2]: saved[k] for k in saved if k.startswith(f"{n}.")}
                )
                for n, camera in enumerate(saved["cameras"].tolist())
            }
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or missing ({error}). Restore a copy.") from error


def _model(arrays: dict[str, np.ndarray]) -> PointModel:
    names = arrays.pop("names").tolist()
    if "offsets" in arrays:
        return RigidModel(names, **arrays)
    views = [Views(arrays[f"views.{n}"], k) for n, k in enumerate(arrays["anchors"].tolist())]
    return PatchModel(names, views, arrays["layouts"])
