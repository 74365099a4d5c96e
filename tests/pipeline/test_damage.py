"""Damage never spreads, and a run owns its folder."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from support.commands import TRACKPOLICY, start, wait_until
from support.forking import Forked
from support.npz import QUICK, fit, ingested, save, save_some
from support.plain import ANY_ROBOT
from support.runs import checkpoint
from support.stores import counting_episode, ingest
from trackpolicy.cli import main
from trackpolicy.common.drafts import owner_mark
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.loading.statistics import compute_statistics
from trackpolicy.datasets.spec.actions import ActionSpace
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.pipeline.loggers import CsvLog
from trackpolicy.pipeline.run_record import read_checkpoint
from trackpolicy.policy import load_policy
from trackpolicy.tools.clean import clean
from trackpolicy.tools.export import export


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_some(Path("data"))


def of_store():
    store = EpisodeStore("store")
    for episode in store:
        episode.verify()
    return [
        (
            e.id,
            e.array("action").tolist(),
            e.frames("image").tobytes(),
            e.tracks("image").xy.tolist(),
        )
        for e in store
    ]


def of_checkpoint():
    saved = read_checkpoint(Path("run/last.ckpt"))
    return saved["trackpolicy"], [weight.tolist() for weight in saved["state_dict"].values()]


def of_policy():
    policy = load_policy("run/policy")
    return policy.predict(policy.example()).tolist(), policy.n_action_steps


def test_a_flipped_bit_is_refused_or_harmless():
    ingested("tracker=klt")
    clean("store", drop=["e3"])
    fit("policy.tracks=none")
    files = [file for file in Path("store").rglob("*") if file.is_file()]
    own = ("reports", "excluded.json", "000001-", "000002-", "000003-")  # text for people; repeats
    readers = {file: of_store for file in files if not any(word in str(file) for word in own)}
    readers[Path("run/last.ckpt")] = of_checkpoint
    readers |= dict.fromkeys(Path("run/policy").iterdir(), of_policy)
    rng, refused = np.random.default_rng(0), set()

    for file, read in sorted(readers.items()):
        sound, content = read(), file.read_bytes()
        for position in rng.integers(len(content), size=8 if read is of_store else 40):
            flipped = bytearray(content)
            flipped[position] ^= 1 << rng.integers(8)
            file.write_bytes(flipped)
            try:
                assert read() == sound, (file, position)
            except InputError:
                refused.add(read)
        file.write_bytes(content)
    assert refused == {of_store, of_checkpoint, of_policy}


def test_a_damaged_checkpoint_names_the_sound_one_and_spares_the_policy(capsys):
    fit()
    policy, content = (
        Path("run/policy/model.safetensors").read_bytes(),
        Path("run/last.ckpt").read_bytes(),
    )
    weight = checkpoint(Path("run"))["state_dict"]["ema.trunk.2.weight"].numpy().tobytes()
    Path("run/last.ckpt").write_bytes(content.replace(weight, bytes(len(weight))))

    fit(code=2)
    assert "best.ckpt is sound, at step 2" in capsys.readouterr().err
    assert Path("run/policy/model.safetensors").read_bytes() == policy


def test_a_damaged_store_is_not_exported():
    ingested()
    file = max(
        f
        for f in Path("store").glob("parts/*/arrays/state/**/*")
        if f.is_file() and f.name != "zarr.json"
    )
    file.write_bytes(bytes(4) + file.read_bytes()[4:])

    with pytest.raises(InputError, match="cannot be exported"):
        export("store", "npz", "out")
    assert not Path("out").exists()


def test_weights_that_are_not_finite_are_never_saved(capsys):
    fit("optimizer.lr=1e30", "checkpoint.every_n_steps=1", "trainer.max_steps=30", code=2)

    assert "were not saved" in capsys.readouterr().err and not Path("run/policy").exists()
    assert all(w.isfinite().all() for w in checkpoint(Path("run"))["state_dict"].values())


def test_nan_in_a_held_out_episode_is_named_at_the_start(data, capsys):
    save(data / "val/e9.npz", 9, state=np.float32([[0, 0]] * 3 + [[np.nan, 0]] * 3))
    fit(code=2)

    assert "step 3 of episode val/e9" in capsys.readouterr().err and not Path("run").exists()


def test_a_second_run_is_refused_and_a_dead_one_blocks_nobody(capsys):
    places = ["source=data", "store=store", "run_dir=run"]
    first = Forked([*TRACKPOLICY, "train", *QUICK, *places, "trainer.max_steps=1000000"])
    try:
        wait_until(Path("run/config.yaml").exists, first)
        fit(code=2)
    finally:
        first.kill()
        first.communicate()
    assert "Another run is using" in capsys.readouterr().err
    (draft := Path("run/.0123abcd.last.ckpt")).touch()
    fit()
    assert not draft.exists()


@pytest.mark.parametrize("run_dir", ["data", "data/run", "mine"])
def test_a_run_replaces_nothing_of_the_users(run_dir):
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("robot: mine")
    fit(run_dir=run_dir, code=2)

    assert Path("mine/config.yaml").read_text() == "robot: mine"
    assert {file.suffix for file in Path("data").iterdir()} == {".npz"}


def test_an_export_removes_the_drafts_of_dead_ones():
    ended = start([sys.executable, "-c", ""])
    ended.communicate()
    host = owner_mark().split("+")[1]
    dead, live = Path(f".out.+{host}+{ended.pid}+a.partial"), Path(f".out.{owner_mark()}b.partial")
    dead.mkdir(), live.mkdir()
    export("data", "npz", "out")

    assert live.exists() and not dead.exists()


def test_the_csv_log_appends_and_survives_a_spreadsheet():
    log, file = CsvLog(Path(), 0), Path("metrics.csv")
    log.log_metrics({"a": 1}, 1)
    inode = file.stat().st_ino
    log.log_metrics({"a": 2}, 2)
    assert file.stat().st_ino == inode

    file.write_text(file.read_text() + "3", "utf-8-sig")
    CsvLog(Path(), 1).log_metrics({"b": 5}, 2)
    assert file.read_text().split() == ["step,a,b", "1,1,", "2,,5"]


def test_statistics_of_a_large_array_take_bounded_memory():
    depth = np.broadcast_to(
        np.arange(400, dtype=np.uint16)[:, None, None, None], (400, 250, 250, 1)
    )
    store = ingest([counting_episode(400, cameras={}, arrays={"depth": depth})], Path("large"))
    windows = WindowDataset(store)
    tracemalloc.start()
    figures = compute_statistics(windows, ActionSpace(), ANY_ROBOT)["depth"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (figures["mean"], figures["max"]) == ([pytest.approx(199.5)], [399])
    assert peak < 8 * depth.size * 0.75


@pytest.mark.parametrize(
    "words",
    [
        "data.image_size=[900000,900000]",
        "data.batch_size=100000000000",
        "data.horizon=1000000",
        "data.tracks.points=100000000000 tracker=klt",
    ],
)
def test_an_absurd_size_is_refused_by_name(words, capsys):
    fit("inputs=[image]", "encoder=cnn", *words.split(), code=2)

    said = capsys.readouterr().err
    assert words.partition("=")[0] in said and "limit" in said


def test_a_mistyped_home_and_foreign_text_give_no_traceback(capsys):
    assert main(["preprocess", "source=~nobody_at_all/data", "store=s"]) == 2
    assert "does not exist" in capsys.readouterr().err
    ingested("mapping.instruction=räum auf")
    assert EpisodeStore("store")[0].instruction == "räum auf"
