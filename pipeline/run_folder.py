"""A run owns its folder: it replaces nothing of the user's, and shares it with no other run."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.pipeline.config import as_path

log = logging.getLogger(__name__)

_WRITTEN = ("config.yaml", "policy", "eval.json", "statistics.json", "metrics.csv", "images")
_DRAFT = "." + "[0-9a-f]" * 8 + ".*"


def check_run_folder(cfg: DictConfig) -> None:
    folder = Path(cfg.run_dir)
    if cfg.source and folder.is_relative_to(as_path(cfg.source)):
        raise InputError(
            f"run_dir={folder} is, or lies inside, the source, which is never written to. "
            "Give a run_dir elsewhere."
        )
    config = folder / "config.yaml"
    is_run = _is_ours(config) if config.exists() else (folder / "last.ckpt").exists()
    if not is_run and (theirs := [name for name in _WRITTEN if (folder / name).exists()]):
        raise InputError(
            f"run_dir={folder} is not a run, and its {theirs[0]} would be replaced. "
            "Give a new folder."
        )


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """The lock ends with the process, so a killed run blocks nobody."""
    folder.mkdir(parents=True, exist_ok=True)
    with (lock := folder / ".lock").open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                raise BlockingIOError
        except (BlockingIOError, PermissionError, FileNotFoundError):
            raise InputError(
                f"Another run is using {folder}. Wait for it, or give another run_dir."
            ) from None
        except OSError as error:
            log.warning(f"{folder} cannot be locked ({error}). Start no second run in it.")
        for pattern in (_DRAFT, f"policy/**/{_DRAFT}", f"images/{_DRAFT}"):
            for draft in folder.glob(pattern):  # of a run that was killed while it wrote
                draft.unlink()
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
            with suppress(OSError):  # only a run that never began leaves it empty
                folder.rmdir()


def _is_ours(config: Path) -> bool:
    try:
        return {"run_dir", "policy", "tracker"} <= {*yaml.safe_load(config.read_bytes())}
    except (OSError, TypeError, yaml.YAMLError):
        return config.with_name("last.ckpt").exists()
