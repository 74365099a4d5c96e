"""The preparation under real torchrun, real signals and a real limit on the disk."""

import glob
import json
import random
import resource
import signal
import sys
import time

import numpy as np
import pytest
import zarr

from support import slow_tracker
from support.commands import (
    ROOT,
    TINY,
    finish,
    free_port,
    overrides,
    run,
    torchrun,
    wait_until,
    write_replay_buffer,
)
from support.forking import PREPROCESS_PY, Forked, forking_torchrun, run_on_two_nodes
from support.runs import wandb_history, wandb_records
from support.stores import contents
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore

MODULE = ["-m", "trackpolicy.preprocess"]
ALONE = [sys.executable, *MODULE]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_replay_buffer(tmp_path_factory.mktemp("source") / "data.zarr", [2, 3, 2] * 24)


@pytest.fixture(scope="module")
def expected(source, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    assert main(["preprocess", *job(source, store)]) == 0
    assert len(contents(store)) == 72 and contents(store)[0]["tracks"]
    return contents(store), part_names(store)


def job(source, store, *more):
    words = ("queries=grid", "queries.count=8", "preprocess.previews=0", *more)
    return overrides(*words, task="custom", tracker="klt", source=source, store=store)


def part_names(store):
    return sorted(path.name for path in store.glob("parts/0*"))


def staged(store):
    """The work in progress. Unlike pathlib, `glob` passes over folders that vanish."""
    return set(glob.glob("staging/*+*/**", root_dir=store, recursive=True))  # noqa: PTH207


def result(store):
    return contents(store), part_names(store)


def test_three_ranks_share_the_work(source, expected, tmp_path):
    output = finish(Forked([*forking_torchrun(3), PREPROCESS_PY, *job(source, tmp_path)]))

    by_rank = json.loads((tmp_path / "reports/manifest.json").read_text())["counts_by_rank"]
    assert result(tmp_path) == expected
    assert len(by_rank) == 3 and sum(rank.get("tracked", 0) for rank in by_rank.values()) == 72
    assert output.count("72 episodes, 168 frames") == 1 and "tracked 72/72" in output


def test_two_nodes_share_the_work(source, expected, tmp_path):
    run_on_two_nodes(PREPROCESS_PY, *job(source, tmp_path))
    assert result(tmp_path) == expected


def test_ranks_that_srun_would_start_share_the_work(source, expected, tmp_path):
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_NODELIST": "127.0.0.1"}
    step["MASTER_PORT"] = str(free_port() - 1)  # the preparation takes the next
    ranks = [
        Forked([*ALONE, *job(source, tmp_path)], env=step | {"SLURM_PROCID": n, "SLURM_LOCALID": n})
        for n in "01"
    ]
    assert ["72 episodes" in finish(rank) for rank in ranks] == [True, False]
    assert result(tmp_path) == expected


def test_train_py_prepares_on_the_ranks_that_it_finds_itself_among(source, expected, tmp_path):
    store, run_dir = tmp_path / "store", tmp_path / "run"
    training = (*TINY, "trainer.max_steps=2", "logger=csv", f"run_dir={run_dir}")

    finish(Forked([*forking_torchrun(2), ROOT / "train.py", *job(source, store, *training)]))

    assert len(json.loads((store / "reports/manifest.json").read_text())["counts_by_rank"]) == 2
    assert result(store) == expected and (run_dir / "policy/model.safetensors").exists()


def test_the_manifest_and_a_preview_go_to_wandb_on_request(tmp_path):
    source, store = write_replay_buffer(tmp_path / "data.zarr", [4, 4]), tmp_path / "store"
    words = ("preprocess.wandb=true", "preprocess.previews=1", "logger.upload_footage=true")
    assert main(["preprocess", *overrides(*words, source=source, store=store)]) == 0

    (file,) = store.glob("reports/wandb/offline-run-*/*.wandb")
    logged = {key: v for row in wandb_history(wandb_records(file)) for key, v in row.items()}
    assert logged["episodes/stored"] == 2 and "preview_0.path" in logged
    assert json.loads((file.parent / "files/manifest.json").read_text())["frames"] == 8


@pytest.mark.parametrize("shards", [("0/2", "1/2"), ("null", "null")])
def test_independent_jobs_fill_one_store_at_once(source, expected, tmp_path, shards):
    for process in [Forked([*ALONE, *job(source, tmp_path, f"shard={s}")]) for s in shards]:
        finish(process)
    assert result(tmp_path) == expected


def test_twenty_kills_with_changing_ranks_change_nothing(source, expected, tmp_path):
    rng, command = random.Random(0), [*ALONE, *job(source, tmp_path, slow_tracker.OVERRIDE)]
    for size in rng.sample([1] * 15 + [2] * 3 + [3] * 2, 20):
        before, deadline = staged(tmp_path), time.monotonic() + 300
        launch = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        ranks = [
            Forked(command, launch | {"RANK": rank, "LOCAL_RANK": rank}) for rank in range(size)
        ]
        # Until there is work in progress, and finished work to lose.
        while not (staged(tmp_path) - before and len(EpisodeStore(tmp_path))):
            assert all(rank.poll() is None for rank in ranks) and time.monotonic() < deadline
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.03))
        for rank in reversed(ranks):  # rank 0 last, or the others may notice and exit first
            rank.kill()
        for rank in ranks:
            finish(rank, -signal.SIGKILL)
        for episode in EpisodeStore(tmp_path):
            episode.verify()

    assert main(["preprocess", *job(source, tmp_path)]) == 0
    assert result(tmp_path) == expected
    assert not staged(tmp_path)


def test_ctrl_c_has_its_own_code_and_leaves_a_valid_store(source, expected, tmp_path):
    process = Forked([*ALONE, *job(source, tmp_path, slow_tracker.OVERRIDE)])
    wait_until(lambda: sum("+klt/" in name for name in staged(tmp_path)) > 4, process)
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)

    assert "Traceback" not in finish(process, 130)
    assert 0 < len(EpisodeStore(tmp_path)) < 72
    assert main(["preprocess", *job(source, tmp_path)]) == 0 and result(tmp_path) == expected


def test_a_disk_that_takes_no_more_stops_the_run_and_loses_nothing(source, expected, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    output = run([*ALONE, *job(source, tmp_path)], code=2, preexec_fn=limit_files)

    assert "Free some space" in output and "Traceback" not in output
    assert main(["preprocess", *job(source, tmp_path)]) == 0 and result(tmp_path) == expected


def test_bad_input_under_torchrun_is_a_message_and_not_our_traceback(tmp_path):
    output = run([*torchrun(2), *MODULE, *job(tmp_path / "absent", tmp_path / "store")], 1)
    assert any(line.startswith("error: ") and "absent" in line for line in output.splitlines())
    assert "InputError" not in output


def test_failures_are_reported_only_after_every_rank_has_finished(tmp_path):
    source = write_replay_buffer(tmp_path / "data.zarr", [4] * 12, nan_at=1)

    output = finish(Forked([*ALONE, *job(source, tmp_path / "store", "preprocess.devices=2")]), 3)

    assert "NaN or infinite at step 1" in output and "Traceback" not in output
    assert [episode.track_sets for episode in EpisodeStore(tmp_path / "store")] == [["klt"]] * 11


def test_real_push_t_is_stored_pixel_for_pixel(real_data, tmp_path):
    source = real_data / "pusht/pusht_cchi_v7_replay.zarr"
    assert (
        main(
            ["preprocess", *overrides(task="pusht", tracker="none", source=source, store=tmp_path)]
        )
        == 0
    )

    store, original = EpisodeStore(tmp_path), zarr.open_group(source, mode="r")
    ends = original["meta/episode_ends"][:]
    assert np.cumsum([len(episode) for episode in store]).tolist() == ends.tolist()
    assert (len(store), ends[-1]) == (206, 25_650)
    for number in range(0, 206, 5):
        episode = store[number]
        rows = slice(ends[number] - len(episode), ends[number])
        assert np.array_equal(episode.frames("image"), original["data/img"][rows])
        assert np.array_equal(episode.array("agent_pos"), original["data/state"][rows, :2])
        assert np.array_equal(episode.array("keypoints"), original["data/keypoint"][rows])
