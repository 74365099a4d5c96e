"""Runs that release 0.2.0 made on defaults that have since changed. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import fixtures_runs
from support.commands import stage
from support.runs import checkpoint
from support.unfinished import weights
from trackpolicy.pipeline import configure, evaluate
from trackpolicy.policy import load_policy

RUNS = fixtures_runs.RUNS


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("0.2.0-runs"), tmp_path / "old"))
    return np.load("expected.npz")


def stored():
    return {file: file.stat().st_mtime_ns for file in Path().glob("*/parts/**/*")}


def resume(name, *words):
    return stage("train", *RUNS[name], "preprocess.previews=0", f"run_dir={name}", *words)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_acts_as_it_did_and_trains_on_as_it_would_have(name, expected):
    before = stored()
    np.testing.assert_allclose(fixtures_runs.actions(name), expected[name], atol=1e-3)

    assert resume(name) == 0
    np.testing.assert_allclose(fixtures_runs.actions(name), expected[name], atol=1e-3)

    assert resume(name, fixtures_runs.LONGER) == 0
    np.testing.assert_allclose(weights(Path(name)), expected[f"{name} weights"], atol=2e-4)
    np.testing.assert_allclose(fixtures_runs.actions(name), expected[f"{name} longer"], atol=2e-3)
    assert stored() == before


def test_a_run_keeps_its_defaults_once_it_is_in_the_new_format_but_takes_an_override():
    for steps in (4, 5):
        assert resume("plain", f"trainer.max_steps={steps}") == 0
        policy = load_policy("plain/policy")
        assert "instruction" not in policy.inputs and np.isinf(policy.limits.high).all()
    assert checkpoint(Path("plain"))["trackpolicy"]["format_version"] == 3

    assert resume("plain", "policy.limits.enabled=true") == 0
    assert np.isfinite(load_policy("plain/policy").limits.high).all()
    assert resume("plain", "data.actions.mode=auto") == 2


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("words", [[], ["checkpoint=last"]])
def test_a_run_is_scored_as_it_was_and_gets_a_verdict(name, words):
    then = json.loads(Path(name, "eval.json").read_text())["open_loop"]

    now = evaluate(configure(f"run_dir={name}", "eval.videos=0", *words)).metrics

    assert now["open_loop"]["action_error"] == pytest.approx(then["action_error"], rel=1e-3)
    assert now["held_out"] == then["episodes"] and not now["verdict"]["ok"]
