"""Runs that release 0.3.0 made. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support import fixtures_3
from support.commands import stage
from support.unfinished import weights


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("0.3.0-runs"), tmp_path / "old"))
    return np.load("expected.npz")


@pytest.mark.parametrize("name", fixtures_3.RUNS)
def test_a_policy_acts_as_it_did_and_so_does_a_new_export_of_its_checkpoint(name, expected):
    np.testing.assert_allclose(fixtures_3.actions(name), expected[name], atol=0.05)

    shutil.rmtree(f"{name}/policy")
    assert stage(*fixtures_3.command(name)) == 0

    np.testing.assert_allclose(fixtures_3.actions(name), expected[name], atol=0.05)


@pytest.mark.parametrize("name", fixtures_3.NETWORKS)
def test_a_network_trains_on_as_it_would_have(name, expected):
    assert stage(*fixtures_3.command(name, fixtures_3.LONGER)) == 0

    np.testing.assert_allclose(weights(Path(name)), expected[f"{name} weights"], atol=2e-4)
