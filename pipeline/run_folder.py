"""A run owns its folder: it replaces nothing of the user's, and shares it with no other run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import as_path
from trackpolicy.common.formats import leaves

_WRITTEN = (
    *("config.yaml", "statistics.json", "last.ckpt", "best.ckpt", "policy", "evaluated_policy"),
    *("eval.json", "evaluations", "rollouts", "open_loop", "predictions.png"),
    *("metrics.csv", "images", "wandb_id.txt", "points.png", "warps.png", "labels.npz"),
)
_DRAFT = "." + "[0-9a-f]" * 8 + "."  # and then the file's name
_LOCK = ".trackpolicy.lock"


def check_run_folder(folder: Path, source: str | None) -> None:
    if source and folder.is_relative_to(as_path(source)):
        raise InputError(
            f"run_dir={folder} is, or lies inside, the source, which is never written to. "
            "Give a run_dir elsewhere."
        )
    if not _is_run(folder) and (theirs := [name for name in _WRITTEN if (folder / name).exists()]):
        raise InputError(
            f"run_dir={folder} is not a run, and its {theirs[0]} would be replaced. "
            "Give a new folder."
        )


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """The lock ends with the process, so a killed run blocks nobody."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is using {folder}. Wait for it, or give another run_dir."
        ) from None
    with lock:
        drafts = [_DRAFT + name for name in _WRITTEN]
        for pattern in (*drafts, f"policy/**/{_DRAFT}*", f"images/{_DRAFT}*"):
            for draft in folder.glob(pattern):  # of a run that was killed while it wrote
                draft.unlink()
        try:
            yield
        finally:
            (folder / _LOCK).unlink(missing_ok=True)
            with suppress(OSError):  # only a run that never began leaves it empty
                folder.rmdir()


def read_run_config(file: Path) -> dict[str, Any]:
    """It was written with nothing left to resolve, and somebody else may have edited it."""
    values = yaml.safe_load(file.read_bytes())
    if not isinstance(values, dict):
        raise InputError(f"{file} is not a run's config. Restore it.")
    for key, value in leaves(values):
        if not key.startswith("command.") and re.search(r"\$\{[\w.]+:", str(value)):
            raise InputError(f"{file} would have {key} computed by {value}. Write the value there.")
    return values


def _is_run(folder: Path) -> bool:
    """A checkpoint counts if the config is lost or damaged, but not beside another program's."""
    with suppress(OSError, yaml.YAMLError):
        if config := yaml.safe_load((folder / "config.yaml").read_bytes()):
            return isinstance(config, dict) and {"run_dir", "policy", "tracker"} <= config.keys()
    return (folder / "last.ckpt").exists()
