"""Files that releases wrote must open with the same values. Never regenerate these folders."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support import fixtures
from support.commands import stage
from support.runs import checkpoint
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore


@pytest.fixture(params=["0.1.0", "checkpoint-2-policy-2"])
def released(request, tmp_path, monkeypatch):
    """A copy of one release's files, as the working folder."""
    folder = shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "released")
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("store", ["store", "jpeg_store"])
def test_a_store_holds_the_same_values(released, store):
    found, expected = fixtures.store_values(store), np.load(f"{store}.npz")

    assert found.keys() == expected.keys()
    for key, values in found.items():
        assert values.dtype == expected[key].dtype
        if store == "jpeg_store" and key.endswith("frames"):  # decoders may round differently
            np.testing.assert_allclose(values.astype(int), expected[key], atol=2)
        else:
            np.testing.assert_array_equal(values, expected[key], err_msg=key)
    for episode in EpisodeStore(store):
        episode.verify()


def test_a_store_can_be_extended(released):
    assert stage("preprocess", *fixtures.DEMO, "store=store", "reader.episodes=3") == 0

    found = fixtures.store_values("store")
    assert len(EpisodeStore("store")) == 3
    assert all(np.array_equal(found[key], old) for key, old in np.load("store.npz").items())


@pytest.mark.parametrize("name", fixtures.POLICIES)
def test_a_policy_gives_the_same_actions(released, name):
    expected = np.load("actions.npz")[name]
    np.testing.assert_allclose(fixtures.actions(f"policies/{name}"), expected, atol=1e-3)


def test_a_checkpoint_exports_the_same_policy_and_trains_on(released):
    words = ["train", *fixtures.TINY, *fixtures.POLICIES["flow"], "run_dir=run"]
    Path("run").mkdir()
    shutil.copy("last.ckpt", "run")

    assert main(words) == 0
    expected = np.load("actions.npz")["flow"]
    np.testing.assert_allclose(fixtures.actions("run/policy"), expected, atol=1e-3)

    assert main([*words, "trainer.max_steps=5"]) == 0
    optimizer = checkpoint(Path("run"))["optimizer_states"][0]
    assert {int(state["step"]) for state in optimizer["state"].values()} == {5}
