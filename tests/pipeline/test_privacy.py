"""What W&B would upload, read from the files of an offline run."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import wandb

from support.commands import overrides, train, write_replay_buffer
from support.runs import wandb_history, wandb_records
from trackpolicy.cli import main
from trackpolicy.pipeline import configure
from trackpolicy.pipeline.config.records import log_config
from trackpolicy.pipeline.loggers import WandbLog

HOST, REMOTE = "secret-host", "secret-remote"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """A git checkout on a named host."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.gethostname", lambda: HOST)
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", REMOTE], check=True)
    write_replay_buffer(tmp_path / "secret-data.zarr", [6, 6])
    wandb.teardown()  # it keeps what it found in the first run of a process
    yield
    wandb.teardown()


def synced(folder):
    """The logged values, the names of the files, and every byte that `wandb sync` reads."""
    (log,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    files = [file for file in (log.parent / "files").rglob("*") if file.is_file()]
    records = list(wandb_records(log))
    logged = {key: value for row in wandb_history(records) for key, value in row.items()}
    content = [*(r.SerializeToString() for r in records), *map(Path.read_bytes, files)]
    return logged, [file.name for file in files], b"".join(content)


def trained(*words):
    words += ("tracker=klt", "trainer.max_steps=2", "trainer.log_every_n_steps=1")
    words += ("trainer.val_check_interval=2", "preprocess.previews=1")
    places = {"source": "secret-data.zarr", "store": "secret-store", "run_dir": "run"}
    assert train(*words, logger="wandb", **places) == 0
    assert {path.name for path in Path("run/images").iterdir()} >= {"tracks_img_2.png"}
    return synced("run")


def test_figures_are_logged_and_nothing_local(tmp_path):
    logged, files, content = trained()

    assert logged["train/loss"] > 0 and b"batch_size" in content
    assert files == [] and not [key for key in logged if key.startswith("tracks/")]
    for private in ("secret", str(tmp_path), str(Path(wandb.__file__).parents[1]), "pytest"):
        assert private.encode() not in content


def test_footage_and_paths_go_on_request(tmp_path):
    logged, _, content = trained("logger.upload_footage=true", "logger.upload_paths=true")

    assert {"tracks/img.path", "tracks/preview_0.path"} <= logged.keys()
    for private in (HOST, str(tmp_path / "secret-store"), "secret-data.zarr"):
        assert private.encode() in content


def test_a_manifest_goes_without_its_paths_and_previews(tmp_path):
    words = overrides("preprocess.wandb=true", source="secret-data.zarr", store="store")
    assert main(["preprocess", *words]) == 0

    logged, files, content = synced("store/reports")
    assert logged["episodes/stored"] == 2 and files == ["manifest.json"]
    assert b"secret" not in content and str(tmp_path).encode() not in content
    kept = json.loads(Path("store/reports/manifest.json").read_text())
    assert kept["ingest"]["source"] == str(tmp_path / "secret-data.zarr")


@pytest.mark.parametrize(("given", "reports"), [(None, False), ("true", True)])
def test_error_reports_are_off_unless_the_user_turned_them_on(monkeypatch, given, reports):
    def start(**_):  # W&B is not started, so that it can report nothing
        raise KeyboardInterrupt(wandb.env.error_reporting_enabled())

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as started:
        patch.setattr(wandb, "init", start)
        patch.setattr(wandb, "Settings", dict)
        patch.delenv("WANDB_ERROR_REPORTING")
        os.environ.update({"WANDB_ERROR_REPORTING": given} if given else {})
        WandbLog(log_config(configure("logger.mode=offline")), Path("run"), "train")
    assert started.value.args == (reports,)
