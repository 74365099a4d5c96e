"""Never regenerate the folders that these read."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support import fixtures, fixtures_2
from support.tapnext import use_stand_in
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("store-2-points"), tmp_path / "old"))


def test_video_and_compact_tracks_hold_the_same_values_and_can_be_extended():
    assert main(["preprocess", *fixtures_2.SMALL, "reader.episodes=3"]) == 0

    found = fixtures.store_values("store")
    for key, values in np.load("store.npz").items():
        if key.endswith("frames"):  # conversions of colour may round differently
            np.testing.assert_allclose(found[key].astype(int), values, atol=2)
        else:
            np.testing.assert_array_equal(found[key], values, err_msg=key)
    assert len([episode.verify() for episode in EpisodeStore("store")]) == 3


@pytest.mark.parametrize("name", fixtures_2.POLICIES)
def test_a_policy_gives_the_same_actions(name):
    found = fixtures_2.actions(f"policies/{name}", np.load("seen.npz"))
    np.testing.assert_allclose(found, np.load("actions.npz")[name], atol=1e-3)


def test_a_policy_with_tapnexts_points_gives_the_same_actions(monkeypatch):
    use_stand_in(monkeypatch)
    folder = Path(__file__).with_name("policy-2-tapnext")
    found = fixtures_2.actions(folder / "policy", np.load(folder / "seen.npz"))
    np.testing.assert_allclose(found, np.load(folder / "actions.npy"), atol=1e-3)
