"""What is known of one camera's points, and its file."""

import shutil
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.points.finder import PatchModel
from trackpolicy.datasets.points.matching import Views
from trackpolicy.datasets.points.rigid import RigidModel
from trackpolicy.datasets.points.tapnext import TapNextModel, Weights

PointModel = PatchModel | RigidModel | TapNextModel


def on_device(models: dict[str, PointModel], device: str | None) -> dict[str, PointModel]:
    """Only TAPNext uses one."""
    return {
        camera: replace(model, weights=replace(model.weights, device=device))
        if isinstance(model, TapNextModel)
        else model
        for camera, model in models.items()
    }


def save_models(path: Path, models: dict[str, PointModel]) -> None:
    """By camera. TAPNext's weights are copied beside the file."""
    for weights in {model.weights for model in models.values() if isinstance(model, TapNextModel)}:
        with atomic_file(_weights_path(path, weights.sha256)) as draft:
            shutil.copyfile(weights.file, draft)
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
                    {k.partition(".")[2]: saved[k] for k in saved if k.startswith(f"{n}.")}, path
                )
                for n, camera in enumerate(saved["cameras"].tolist())
            }
    except InputError:  # about the weights beside it
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or missing ({error}). Restore a copy.") from error


def _weights_path(models: Path, sha256: str) -> Path:
    return models.with_name(f"tapnext-{sha256[:8]}.pt")


def _model(arrays: dict[str, np.ndarray], path: Path) -> PointModel:
    names = arrays.pop("names").tolist()
    if "sha256" in arrays:
        sha256, options = str(arrays["sha256"]), str(arrays["options"])
        weights = Weights(_weights_path(path, sha256), sha256, options)
        weights.verify()
        return TapNextModel(names, arrays["frames"], arrays["queries"], weights)
    if "offsets" in arrays:
        return RigidModel(names, **arrays)
    views = [Views(arrays[f"views.{n}"], k) for n, k in enumerate(arrays["anchors"].tolist())]
    return PatchModel(names, views, arrays["layouts"])
