"""A run holds its stores and its folder, and takes nothing of the user's."""

import errno
import fcntl
import gc
import shutil

import pytest

from support.commands import overrides, stage, train, write_replay_buffer
from trackpolicy.cli import main
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.store.lock import StoreLock
from trackpolicy.pipeline import stages
from trackpolicy.pipeline.config.trained_run import TrainedRun
from trackpolicy.pipeline.run_folder import owning


def is_held(store):
    gc.collect()  # so that no reader counts which is only waiting to be freed
    try:
        with StoreLock(store, alone=True):
            return False
    except InputError as error:
        return "Another job has" in str(error)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_holds_the_store_that_it_makes_and_those_of_its_mix(tmp_path, monkeypatch, ranks):
    source = write_replay_buffer(tmp_path / "data.zarr", [6, 6])
    stores, held, prepare = [tmp_path / "store", tmp_path / "other"], [], stages.prepare_store
    assert stage("preprocess", *overrides("tracker=none", source=source, store=stores[1])) == 0

    def look(*_):
        held.append([*map(is_held, stores)])
        return {}

    monkeypatch.setattr(stages, "prepare_store", lambda *a, **k: look(prepare(*a, **k)))
    monkeypatch.setattr(stages, "launch", look)
    monkeypatch.setattr("trackpolicy.pipeline.training.fit", look)
    words = (f"data.mix=[{{store:'{stores[1]}'}}]", f"trainer.devices={ranks}", "tracker=none")
    assert train(*words, source=source, store=stores[0], run_dir=tmp_path / "run") == 0

    assert held == [[True, True]] * 2 and not any(map(is_held, stores))


def test_eval_holds_the_runs_stores(tmp_path, monkeypatch):
    source, run = write_replay_buffer(tmp_path / "data.zarr", [6, 6]), tmp_path / "run"
    store, held = tmp_path / "store", []
    assert stage("preprocess", *overrides("tracker=none", source=source, store=store)) == 0
    other = shutil.copytree(store, tmp_path / "other")
    words = (f"data.mix=[{{store:'{other}'}}]", "trainer.max_steps=1", "eval.episodes=0")
    assert train(*words, store=store, run_dir=run) == 0

    monkeypatch.setattr(TrainedRun, "evaluate", lambda _: held.extend(map(is_held, (store, other))))
    assert main(["eval", f"run_dir={run}"]) == 0
    assert held == [True, True] and not is_held(store)


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_second_run_is_refused_on_a_disk_without_locks(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with owning(run := tmp_path / "run"), monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another")
        with pytest.raises(InputError, match="Another run is using"), owning(run):
            pass
    assert not run.exists()


def test_a_run_takes_no_file_of_the_users(tmp_path, capsys):
    own = [tmp_path / name for name in (".20240101.notes", ".lock", "predictions.png")]
    for file in (*own, draft := tmp_path / ".0123abcd.last.ckpt"):
        file.write_text("mine")
    with owning(tmp_path):
        assert not draft.exists()
    assert train("task=demo", store=tmp_path / "store", run_dir=tmp_path) == 2
    assert "its predictions.png would be replaced" in capsys.readouterr().err
    assert [file.read_text() for file in own] == ["mine"] * 3
