"""A run owns its folder: it replaces nothing of the user's, and shares it with no other run."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from trackpolicy.common.drafts import is_abandoned, owner_mark
from trackpolicy.common.errors import InputError
from trackpolicy.pipeline.config import as_path

_WRITTEN = (
    *("config.yaml", "statistics.json", "last.ckpt", "best.ckpt", "policy", "evaluated_policy"),
    *("eval.json", "evaluations", "rollouts", "open_loop", "predictions.png"),
    *("metrics.csv", "images", "wandb_id.txt"),
)
_DRAFT = "." + "[0-9a-f]" * 8 + "."  # and then the file's name
_LOCK = ".lock"


def check_run_folder(cfg: DictConfig) -> None:
    folder = Path(cfg.run_dir)
    if cfg.source and folder.is_relative_to(as_path(cfg.source)):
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
    with (lock := folder / _LOCK).open("a") as file, ExitStack() as claims:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                raise BlockingIOError
        except (BlockingIOError, PermissionError, FileNotFoundError):
            raise InputError(
                f"Another run is using {folder}. Wait for it, or give another run_dir."
            ) from None
        except OSError:  # the file system has no locks
            claims.enter_context(_claiming(folder))
        drafts = [_DRAFT + name for name in _WRITTEN]
        for pattern in (*drafts, f"policy/**/{_DRAFT}*", f"images/{_DRAFT}*"):
            for draft in folder.glob(pattern):  # of a run that was killed while it wrote
                draft.unlink()
        try:
            yield
        finally:
            claims.close()
            if not os.fstat(file.fileno()).st_size:  # one with content is the user's
                lock.unlink(missing_ok=True)
            with suppress(OSError):  # only a run that never began leaves it empty
                folder.rmdir()


def recorded_config(folder: Path) -> dict[str, Any] | None:
    """That of the run in `folder`, if there is a readable one."""
    with suppress(OSError, yaml.YAMLError):
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        if isinstance(config, dict) and {"run_dir", "policy", "tracker"} <= config.keys():
            return config
    return None


def _is_run(folder: Path) -> bool:
    """A checkpoint counts if the config is lost or damaged, but not beside another program's."""
    if recorded_config(folder):
        return True
    with suppress(OSError, yaml.YAMLError):
        if yaml.safe_load((folder / "config.yaml").read_bytes()):
            return False
    return (folder / "last.ckpt").exists()


@contextmanager
def _claiming(folder: Path) -> Iterator[None]:
    """In place of a lock, a file that names this process. Two that start at once both stop."""
    (own := folder / f"{_LOCK}{owner_mark()}").touch()
    try:
        for other in {*folder.glob(f"{_LOCK}+*")} - {own}:
            if not is_abandoned(other):
                raise InputError(
                    f"Another run is using {folder}. Wait for it, or give another run_dir. If it "
                    f"was killed, delete {other}."
                )
            other.unlink(missing_ok=True)
        yield
    finally:
        own.unlink(missing_ok=True)
