"""W&B and CSV logs that a resumed run continues."""

import csv
import json
import logging
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file, write_json
from trackpolicy.datasets.images import encode_png
from trackpolicy.pipeline.privacy import LogConfig, without_paths

log = logging.getLogger(__name__)

# What W&B would add by itself: the host, the user, the command line, git's state and the code.
_NOTHING_LOCAL: dict[str, Any] = {
    "host": "",
    "x_disable_meta": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "disable_job_creation": True,
}


class RunLog:
    """The log of a rank other than the first: it keeps nothing."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None: ...

    def log_image(self, name: str, picture: np.ndarray, step: int) -> None: ...

    def log_videos(self, name: str, paths: list[Path], step: int) -> None: ...

    def close(self, failed: bool = False) -> None: ...


class CsvLog(RunLog):
    """One file for the whole run. A resume drops the rows that its checkpoint had not reached."""

    def __init__(self, folder: Path, step: int) -> None:
        self._folder, self._file = folder, folder / "metrics.csv"
        self._columns: list[str] = []
        if self._file.exists():
            self._rewrite([], last_step=step)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step, **metrics}
        if row.keys() - {*self._columns}:
            self._rewrite([*row])
        with self._file.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow(row)

    def _rewrite(self, columns: list[str], last_step: float = math.inf) -> None:
        text = self._file.read_text("utf-8-sig") if self._file.exists() else ""
        old = csv.DictReader(text.splitlines())
        self._columns = list(dict.fromkeys([*(old.fieldnames or ()), *columns]))
        try:  # a kill may have cut the last row short
            rows = [r for r in old if None not in r.values() and float(r["step"]) <= last_step]
        except (KeyError, ValueError) as error:
            raise InputError(f"{self._file} is not this run's log. Move it away.") from error
        with (
            atomic_file(self._file) as draft,
            draft.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(rows)

    def log_image(self, name: str, picture: np.ndarray, step: int) -> None:
        _keep_image(self._folder, name, picture, step)


class WandbLog(RunLog):
    """It is given no footage and no local path unasked, even offline, which may be synced later."""

    def __init__(self, config: LogConfig, folder: Path, job_type: str) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # they hold paths
        import wandb

        self._wandb, self._folder = wandb, folder
        options, self._footage, self._paths = (
            dict(config.options),
            config.upload_footage,
            config.upload_paths,
        )
        options["name"] = options["name"] or folder.name
        options["mode"] = mode = _wandb_mode(options["mode"])
        private = {} if self._paths else _NOTHING_LOCAL
        try:
            self._run = wandb.init(
                # Syncing a second offline part under one id would replace the first.
                id=_run_id(folder) if mode == "online" else None,
                resume="allow" if mode == "online" else None,
                dir=folder,
                config=config.shown,
                job_type=job_type,
                settings=wandb.Settings(silent=True, console="off", **private),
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
        _keep_image(self._folder, name, picture, step)
        if self._footage:
            self.log_metrics({name: self._wandb.Image(picture)}, step)

    def log_videos(self, name: str, paths: list[Path], step: int) -> None:
        if self._footage:
            videos = [self._wandb.Video(str(path), format="mp4") for path in paths]
            self.log_metrics({f"{name}_{n}": video for n, video in enumerate(videos)}, step)

    def log_json(self, path: Path) -> None:
        content, copy = json.loads(path.read_bytes()), Path(self._run.dir) / path.name
        write_json(copy, content if self._paths else without_paths(content))
        self._run.save(copy, base_path=copy.parent, policy="now")

    def close(self, failed: bool = False) -> None:
        self._run.finish(exit_code=int(failed))


def open_log(config: LogConfig, folder: Path, step: int) -> RunLog:
    """The run's log, continued from `step`."""
    return CsvLog(folder, step) if config.kind == "csv" else WandbLog(config, folder, "train")


def log_preparation(
    config: LogConfig, manifest: Path, counts: dict[str, int], previews: list[Path]
) -> None:
    if config.kind != "wandb":
        raise InputError("preprocess.wandb=true needs logger=wandb.")
    run = WandbLog(config, manifest.parent, "preprocess")
    run.log_metrics({f"episodes/{name}": count for name, count in counts.items()}, 0)
    run.log_videos("preview", previews, 0)
    run.log_json(manifest)
    run.close()


def _keep_image(folder: Path, name: str, picture: np.ndarray, step: int) -> None:
    with atomic_file(folder / "images" / f"{name.replace('/', '_')}_{step}.png") as draft:
        draft.write_bytes(encode_png(picture))


def _run_id(folder: Path) -> str:
    file = folder / "wandb_id.txt"
    if not file.exists():
        with atomic_file(file) as draft:
            draft.write_text(uuid.uuid4().hex[:12])
    return file.read_text().strip()


def _wandb_mode(wanted: str | None) -> str:
    """Never a mode in which W&B would ask for a key."""
    import wandb

    mode = wanted or os.environ.get("WANDB_MODE")
    if mode not in (None, "", "online"):
        return str(mode)
    if wandb.login(prompt=False, verify=False):
        return "online"
    if mode:
        raise InputError("W&B is set to online, but you are not logged in. Run `wandb login`.")
    return "offline"
