"""W&B and CSV logs that a resumed run continues."""

import csv
import logging
import netrc
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import numpy as np
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.images import encode_png
from trackpolicy.pipeline.config import plain

log = logging.getLogger(__name__)


class RunLog(Logger):
    """The log of a rank other than the first: it keeps nothing."""

    name = "trackpolicy"
    version = None

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None: ...

    def log_hyperparams(self, *_: Any, **__: Any) -> None: ...

    def log_image(self, name: str, picture: np.ndarray, step: int) -> None: ...

    def log_videos(self, name: str, paths: list[Path], step: int) -> None: ...

    def close(self, failed: bool = False) -> None: ...


class CsvLog(RunLog):
    """One file for the whole run. A resume drops the rows that its checkpoint had not reached."""

    def __init__(self, folder: Path, step: int) -> None:
        self._folder = folder
        self._rows: list[dict[str, Any]] = []
        with suppress(FileNotFoundError), (folder / "metrics.csv").open(newline="") as file:
            self._rows = [row for row in csv.DictReader(file) if int(row["step"]) <= step]

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._rows.append({"step": step, **metrics})
        columns = list(dict.fromkeys(column for row in self._rows for column in row))
        with (
            atomic_file(self._folder / "metrics.csv") as draft,
            draft.open("w", newline="") as file,
        ):
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(self._rows)

    def log_image(self, name: str, picture: np.ndarray, step: int) -> None:
        with atomic_file(self._folder / "images" / f"{name.replace('/', '_')}_{step}.png") as draft:
            draft.write_bytes(encode_png(picture))


class WandbLog(RunLog):
    def __init__(self, cfg: DictConfig, folder: Path, job_type: str) -> None:
        import wandb

        self._wandb = wandb
        options = {key: value for key, value in plain(cfg.logger).items() if key != "kind"}
        options["name"] = options["name"] or folder.name
        options["mode"] = mode = _wandb_mode(options["mode"])
        try:
            self._run = wandb.init(
                id=_run_id(folder),
                resume="allow" if mode == "online" else None,
                dir=folder,
                config=plain(cfg),
                job_type=job_type,
                settings=wandb.Settings(silent=True, console="off"),
                **options,
            )
        except wandb.Error as error:
            raise InputError(
                f"W&B did not start: {error} Use logger.mode=offline or logger=csv."
            ) from error
        # Steps are an axis of our own, because W&B drops those that a resumed run repeats.
        self._run.define_metric("*", step_metric="step")
        where = self._run.url if mode == "online" else f"{mode}, in {folder / 'wandb'}"
        log.info("W&B: %s", where)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._run.log({"step": step, **metrics})

    def log_image(self, name: str, picture: np.ndarray, step: int) -> None:
        self.log_metrics({name: self._wandb.Image(picture)}, step)

    def log_videos(self, name: str, paths: list[Path], step: int) -> None:
        videos = [self._wandb.Video(str(path), format="mp4") for path in paths]
        self.log_metrics({f"{name}_{number}": video for number, video in enumerate(videos)}, step)

    def log_file(self, path: Path) -> None:
        self._run.save(path, base_path=path.parent, policy="now")

    def close(self, failed: bool = False) -> None:
        self._run.finish(exit_code=int(failed))


def open_log(cfg: DictConfig, step: int) -> RunLog:
    """The run's log, continued from `step`."""
    folder = Path(cfg.run_dir)
    return CsvLog(folder, step) if cfg.logger.kind == "csv" else WandbLog(cfg, folder, "train")


def log_preparation(
    cfg: DictConfig, manifest: Path, counts: dict[str, int], previews: list[Path]
) -> None:
    if cfg.logger.kind != "wandb":
        raise InputError("preprocess.wandb=true needs logger=wandb.")
    run = WandbLog(cfg, manifest.parent, "preprocess")
    run.log_metrics({f"episodes/{name}": count for name, count in counts.items()}, 0)
    run.log_videos("preview", previews, 0)
    run.log_file(manifest)
    run.close()


def _run_id(folder: Path) -> str:
    file = folder / "wandb_id.txt"
    if not file.exists():
        with atomic_file(file) as draft:
            draft.write_text(uuid.uuid4().hex[:12])
    return file.read_text().strip()


def _wandb_mode(wanted: str | None) -> str:
    """Never a mode in which W&B would ask for a key."""
    mode = wanted or os.environ.get("WANDB_MODE") or ("online" if _is_logged_in() else "offline")
    if mode == "online" and not _is_logged_in():
        raise InputError("W&B is set to online, but you are not logged in. Run `wandb login`.")
    return mode


def _is_logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    import wandb

    host = urlparse(wandb.setup().settings.base_url).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC", Path.home() / ".netrc")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
