"""A run that was stopped ends where an unbroken one does."""

import json
import signal

import psutil
import pytest

from support import slow_head
from support.commands import (
    ROOT,
    TINY,
    TRAIN_PY,
    finish,
    overrides,
    stage,
    train,
    wait_until,
    write_replay_buffer,
)
from support.forking import Forked, forking_torchrun, run_on_two_nodes
from support.runs import checkpoint, metric, same_weights

LONG = ("trainer.max_steps=70", "checkpoint.every_n_steps=7", "trainer.val_check_interval=20")


def job(store, run_dir, *more):
    return overrides(
        *TINY,
        *LONG,
        slow_head.OVERRIDE,
        "augment=strong",
        "logger=csv",
        "eval.episodes=0",
        *more,
        store=store,
        run_dir=run_dir,
    )


def stop_once_saved(words, run_dir, number):
    """Signal the command's own process, as a scheduler would, and wait for all that it started."""
    last = run_dir / "last.ckpt"
    before = last.exists() and last.stat().st_mtime_ns
    process = Forked([*TRAIN_PY, *words], slow_head.SLOW)
    wait_until(lambda: last.exists() and last.stat().st_mtime_ns != before, process)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    output = finish(process, -number if number == signal.SIGKILL else 130)
    assert all(c.status() == psutil.STATUS_ZOMBIE for c in psutil.wait_procs(children, 5)[1])
    assert 0 < checkpoint(run_dir)["global_step"] < 70
    return output


def terminate_and_kill(words, run_dir):
    """SIGTERM saves the step reached. The run then resumes, and is killed."""
    output = stop_once_saved([*words, "data.workers=1"], run_dir, signal.SIGTERM)
    assert f"at step {checkpoint(run_dir)['global_step']}\n" in output
    assert "Traceback" not in output and not (run_dir / "policy").exists()
    assert stop_once_saved(words, run_dir, signal.SIGKILL).count("Resuming") == 1


def test_one_rank_after_sigterm_and_a_kill_and_with_other_workers(store, tmp_path, capsys):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert stage("train", *job(store, whole)) == 0
    terminate_and_kill(job(store, broken), broken)

    assert stage("train", *job(store, broken, "data.workers=2")) == 0

    assert "Resuming" in capsys.readouterr().out and same_weights(whole, broken)
    assert metric(whole, "val/loss") == metric(broken, "val/loss")


def test_two_ranks_after_sigterm_and_a_kill_and_through_every_launcher(store, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    two, train_py = ("trainer.devices=2", "data.batch_size=2"), ROOT / "train.py"
    run_on_two_nodes(train_py, *job(store, whole, *two))

    terminate_and_kill(job(store, broken, *two), broken)
    output = finish(
        Forked([*forking_torchrun(2), train_py, *job(store, broken, *two, "data.workers=1")])
    )

    assert output.count("Resuming") == 1 and same_weights(whole, broken)
    assert checkpoint(whole)["global_step"] == 70 and (whole / "policy/config.json").exists()


@pytest.mark.parametrize("accumulate", [1, 3])
def test_twenty_steps_equal_seven_and_thirteen(trained, accumulate):
    words = (f"trainer.accumulate_grad_batches={accumulate}", "trainer.val_check_interval=5")
    whole = trained(*words, "trainer.max_steps=20")
    broken = trained(*words, "trainer.max_steps=7")

    trained(*words, "trainer.max_steps=20", run_dir=broken)

    assert same_weights(whole, broken)
    assert metric(whole, "val/loss") == metric(broken, "val/loss")


def test_a_grown_store_changes_nothing_within_a_run(tmp_path):
    source = write_replay_buffer(tmp_path / "data.zarr", [6, 5, 4])
    data = {"source": source, "store": tmp_path / "store", "tracker": "none"}
    assert train("trainer.max_steps=6", run_dir=tmp_path / "whole", **data) == 0
    assert train("trainer.max_steps=2", run_dir=tmp_path / "broken", **data) == 0
    write_replay_buffer(source, [6, 5, 4, 30, 30])

    for name in ("broken", "new"):
        assert train("trainer.max_steps=6", run_dir=tmp_path / name, **data) == 0

    whole, broken, new = (
        json.loads((tmp_path / name / "statistics.json").read_text())
        for name in ("whole", "broken", "new")
    )
    assert same_weights(tmp_path / "whole", tmp_path / "broken") and whole == broken != new


def test_other_data_under_the_same_ids_is_refused(tmp_path, capsys):
    for code, lengths in [(0, [6, 5]), (2, [5, 6])]:
        source = write_replay_buffer(tmp_path / f"{code}.zarr", lengths)
        data = {"source": source, "store": tmp_path / str(code), "tracker": "none"}
        assert train("trainer.max_steps=1", run_dir=tmp_path / "run", **data) == code
    assert "these ids but other contents" in capsys.readouterr().err


def test_a_config_that_does_not_fit_is_named(trained, store, capsys):
    run_dir = trained("tracks.name=klt")
    before = (run_dir / "last.ckpt").read_bytes()

    assert train("data.horizon=6", store=store, run_dir=run_dir) == 2

    assert "data.horizon was 4, now 6" in capsys.readouterr().err
    assert train("tracks.name=other", store=store, run_dir=run_dir) == 2
    assert "track set 'klt', not 'other'" in capsys.readouterr().err
    assert (run_dir / "last.ckpt").read_bytes() == before
    (run_dir / "last.ckpt").write_bytes(before[:1000])
    assert train(store=store, run_dir=run_dir) == 2
    assert "best.ckpt is sound, at step 3. Copy it over" in capsys.readouterr().err
