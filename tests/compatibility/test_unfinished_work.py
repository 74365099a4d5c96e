"""What a release began is found at its default paths and carried on, with nothing done twice."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import cotracker, unfinished
from support.commands import stage
from support.fixtures import DEMO
from support.runs import checkpoint
from trackpolicy.datasets.store import EpisodeStore


@pytest.fixture(params=["0.1.0-unfinished"])
def store(request, tmp_path, monkeypatch):
    """The one default store, in a copy of the release's files that is the working folder."""
    folder = shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "released")
    monkeypatch.chdir(folder)
    (store,) = Path("outputs/stores").iterdir()
    yield store
    assert list(Path("outputs/stores").iterdir()) == [store]


def committed(store):
    files = (file for file in (store / "parts").rglob("*") if file.is_file())
    return {file: file.stat().st_mtime_ns for file in files}


def work_done(store):
    """Episodes read and episodes tracked, by all preparations so far."""
    counts = json.loads((store / "reports/manifest.json").read_text())["counts_by_rank"]["rank 0"]
    return np.array([counts["stored"], counts["tracked"]])


@pytest.mark.parametrize("name", unfinished.RUNS)
def test_a_run_resumes_and_ends_where_the_release_would_have(store, name, capsys):
    before, runs = committed(store), set(Path("outputs/runs").iterdir())

    assert stage("train", *unfinished.RUNS[name]) == 0

    assert f"from step {unfinished.STOPPED_AT}\n" in capsys.readouterr().out
    assert committed(store) == before and set(Path("outputs/runs").iterdir()) == runs
    (run_dir,) = (run for run in runs if (run / "policy").exists())
    # A softmax ignores the bias before it. So its gradient is rounding alone, which Adam enlarges,
    # and the release itself ends 3e-5 away in it on another processor.
    state = checkpoint(run_dir)["state_dict"]
    limits = [2e-4 if key.endswith("detector.cnn.layers.8.bias") else 2e-5 for key in state]
    gaps = np.abs(unfinished.weights(run_dir) - np.load(f"{name}.npy"))
    np.testing.assert_array_less(gaps, np.repeat(limits, [w.numel() for w in state.values()]))


@pytest.mark.parametrize("kind", ["klt", "offline", "online"])
def test_only_new_episodes_are_read_and_tracked(store, kind, monkeypatch):
    words = DEMO
    if kind != "klt":
        cotracker.use_upstream(monkeypatch)
        words = unfinished.with_cotracker(kind)
        adopt_checkpoint(store, kind)
    before, work = committed(store), work_done(store)

    assert stage("preprocess", *words, "reader.episodes=3") == 0

    assert (work_done(store) - work).tolist() == [1, 1]
    assert before.items() < committed(store).items()
    for episode in EpisodeStore(store):
        episode.verify()


def test_a_new_track_set_reads_no_episode_again(store):
    before, work = committed(store), work_done(store)

    assert stage("preprocess", *DEMO, "tracker.window=9", "tracks.name=narrow") == 0

    assert (work_done(store) - work).tolist() == [0, 2]
    assert before.items() < committed(store).items()


def adopt_checkpoint(store, kind):
    """Seeded weights differ in their last bits from one processor to another."""
    name = "cotracker" if kind == "offline" else "cotracker_online"
    file = store / "track_sets" / name / "zarr.json"
    group = json.loads(file.read_text())
    digest = hashlib.sha256(cotracker.seeded_checkpoint(kind).read_bytes()).hexdigest()
    group["attributes"]["tracker"]["checkpoint_sha256"] = digest
    file.write_text(json.dumps(group))
