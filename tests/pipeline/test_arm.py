"""What `recipe=arm` works out, and what `trackpolicy eval` and `compare` say of its runs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from support.arms import SMALL, arm_episode, arm_run, arm_store, fit_arm, observations, wrap
from support.commands import overrides
from support.runs import checkpoint
from support.stores import ingest
from trackpolicy.cli import main
from trackpolicy.evaluation.metrics import mean_interval
from trackpolicy.policy import load_policy

__all__ = ["arm_run", "arm_store"]

BLIND = ["inputs=[state]", "policy=regression", "encoder=none", "policy.width=64"]


def exported(run_dir, folder="policy"):
    return json.loads((run_dir / folder / "config.json").read_text())


def evaluated(run_dir, *words, code=0, **values):
    assert main(["eval", *overrides("eval.videos=0", *words, run_dir=run_dir, **values)]) == code
    return None if code else json.loads((run_dir / "eval.json").read_text())


def acted(policy, episode):
    policy.reset()
    steps = observations(episode)
    return np.array([policy.act({k: v[None] for k, v in step.items()})[0] for step in steps])


@pytest.mark.parametrize("named", [True, False])
def test_each_dimension_gets_the_form_that_suits_it(tmp_path, capsys, named):
    episodes = [arm_episode(seed) for seed in range(3)]
    episodes = episodes if named else [replace(each, columns={}) for each in episodes]
    run_dir = fit_arm(ingest(episodes, tmp_path / "s").path, tmp_path / "run")

    actions = exported(run_dir)["data"]["actions"]
    assert (actions["mode"], actions["state"]) == ("relative", "state")
    assert (actions["absolute"], actions["state_columns"]) == ([2, 3, 4], [2, 0, 4])
    assert actions["rotations"]["angles"] == [[5, -np.pi, 2 * np.pi]]
    said = "".join(capsys.readouterr())
    assert f"absolute, since they drive a gripper: {'gripper' if named else 3}" in said
    assert "10 steps predicted and 4 executed" in said


def test_steps_on_the_command_line_outrank_the_recipes_seconds(arm_store, tmp_path):
    config = exported(fit_arm(arm_store.path, tmp_path / "a", "data.horizon=3"))
    assert (config["data"]["horizon"], config["n_action_steps"]) == (3, 3)
    fit_arm(arm_store.path, tmp_path / "b", "data.horizon=3", "data.horizon_seconds=2", code=2)


def test_relative_actions_are_paired_by_name(arm_store, tmp_path, capsys):
    words = ["data.actions.mode=relative", "data.actions.state=state"]
    fit_arm(arm_store.path, tmp_path / "a", *words, code=2)
    assert "none named 'gripper'" in capsys.readouterr().err

    run_dir = fit_arm(arm_store.path, tmp_path / "b", *words, "data.actions.absolute=[gripper,4]")
    assert exported(run_dir)["data"]["actions"]["state_columns"] == [2, 0, 3, 4]


def test_absolute_rotations_are_learned_across_their_seams(tmp_path):
    def episode(seed):
        rng, plain = np.random.default_rng(seed), arm_episode(seed)
        turns = [0.1, 0.9, 0.3, 0.2] + 0.05 * plain.arrays["state"][:, :1] * [1, 0, -1, 1]
        turns *= rng.choice([-1, 1], (40, 1)) / np.linalg.norm(turns, axis=1, keepdims=True)
        action = np.hstack([plain.arrays["action"][:, 5:], turns], dtype="f4")
        arrays = {"action": action, "state": plain.arrays["state"][:, :3]}
        return replace(plain, arrays=arrays, columns={})

    store = ingest([*map(episode, range(4))], tmp_path / "s")
    words = [*BLIND, "trainer.max_steps=60", "optimizer.lr=1e-2", "policy.limits.enabled=false"]
    actions = acted(load_policy(fit_arm(store.path, tmp_path / "r", *words) / "policy"), store[0])

    assert np.abs(wrap(actions[:, 0] - np.pi)).max() < 0.4
    assert np.abs((actions[:, 1:] * store[0].array("action")[:, 1:]).sum(axis=1)).min() > 0.99


@pytest.mark.parametrize("mode", ["auto", "absolute", "relative", "delta"])
def test_the_open_loop_error_is_that_of_act(arm_store, tmp_path, mode):
    words = [f"data.actions.mode={mode}", "data.actions.state=state", "data.actions.angles=[roll]"]
    words += ["data.actions.absolute=[gripper,speed]", "policy=flow", "policy.head.steps=1"]
    result = evaluated(fit_arm(arm_store.path, tmp_path, *words))["open_loop"]

    (episode,) = (each for each in arm_store if each.id in result["episodes"])
    recorded, actions = episode.array("action"), acted(load_policy(tmp_path / "policy"), episode)
    gaps = actions - recorded
    gaps[:, 5] = wrap(gaps[:, 5])
    assert result["action_error"] == pytest.approx(np.abs(gaps).mean(), rel=1e-5)
    assert (result["idle_dimensions"], result["idle_error"]) == (["idle"], 0)
    lift = np.abs(np.diff(actions[:, 0]))
    assert result["jumps"]["policy"]["largest"]["lift"] == pytest.approx(lift.max(), rel=1e-5)
    held = episode.array("state")[np.arange(40) // 4 * 4, 2] - recorded[:, 0]
    assert result["state_error_by_dimension"]["lift"] == pytest.approx(np.abs(held).mean())
    mean = np.mean([e.array("action")[:, 0] for e in arm_store if e.id != episode.id])
    off = np.abs(recorded[:, 0] - mean).mean()
    assert result["mean_action_error_by_dimension"]["lift"] == pytest.approx(off, rel=1e-4)


def test_a_blanked_camera_is_black(arm_run, arm_store):
    result, policy = evaluated(arm_run)["open_loop"], load_policy(arm_run / "policy")
    (episode,) = (each for each in arm_store if each.id in result["episodes"])
    policy.limits.observations = "ignore"
    black = np.zeros((1, 24, 32, 3), np.uint8)
    actions = [policy.act({"front": black, "state": s[None]})[0] for s in episode.array("state")]

    gaps = actions - episode.array("action")
    gaps[:, 5] = wrap(gaps[:, 5])
    assert result["blanked_error"] == {"front": pytest.approx(np.abs(gaps).mean(), rel=1e-5)}


def test_eval_applies_an_override_or_refuses_it(arm_run, capsys):
    before = (arm_run / "policy/config.json").read_bytes()
    words = ["policy.n_action_steps=1", "policy.head.steps=3", "policy.limits.blend=0"]
    result, config = evaluated(arm_run, *words, "seed=0"), exported(arm_run, "evaluated_policy")

    assert (config["n_action_steps"], config["network"]["head"]["steps"]) == (1, 3)
    assert config["limits"]["blend"] == 0 and config["limits"]["enabled"]
    assert result["overrides"]["policy.n_action_steps"] == 1
    assert (arm_run / "policy/config.json").read_bytes() == before
    for word in ("data.split.val_ratio=0.5", "policy=diffusion", "seed=1", "checkpoint=worst"):
        evaluated(arm_run, word, code=2)
        assert word.partition("=")[2] in capsys.readouterr().err


def test_eval_scores_the_best_checkpoint(arm_store, tmp_path):
    fit_arm(arm_store.path, tmp_path, *BLIND)
    early = evaluated(tmp_path)["open_loop"]["action_error"]
    shutil.copy(tmp_path / "last.ckpt", tmp_path / "kept")
    fit_arm(arm_store.path, tmp_path, *BLIND, "trainer.max_steps=30")
    (tmp_path / "kept").replace(tmp_path / "best.ckpt")

    assert checkpoint(tmp_path, "best")["global_step"] == 2
    assert evaluated(tmp_path)["open_loop"]["action_error"] < early
    assert evaluated(tmp_path, "checkpoint=best")["open_loop"]["action_error"] == early


def test_another_store_is_scored_on_what_was_not_trained_on(arm_run, arm_store, tmp_path):
    (held_out,) = evaluated(arm_run)["open_loop"]["episodes"]
    known = next(seed for seed, episode in enumerate(arm_store) if episode.id != held_out)
    other = ingest([arm_episode(8), arm_episode(9), arm_episode(known)], tmp_path / "other")

    result = evaluated(arm_run, store=other.path)["open_loop"]
    assert result["episodes"] == [other[0].id, other[1].id]


def test_eval_takes_the_keys_of_the_runs_own_environment(tmp_path):
    words = ["task=demo", "reader.episodes=2", "tracker=none", *SMALL[2:]]
    assert main(["train", *overrides(*words, store=tmp_path / "s", run_dir=tmp_path / "r")]) == 0

    result = evaluated(tmp_path / "r", "task.env.two_goals=true", "eval.episodes=1")
    assert result["overrides"]["task.env.two_goals"] is True
    evaluated(tmp_path / "r", "task.env.nonsense=1", code=2)


def test_an_interval_stays_within_what_is_possible():
    assert mean_interval([0.0, 1.0, 1.0]) == [0.0, 1.0]
    assert mean_interval([2.0, 3.0])[0] == pytest.approx(2.5 - 12.7062 / 2, abs=1e-3)


def test_a_sweep_ends_by_comparing_its_runs(arm_store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words = [*SMALL, *BLIND, "eval.episodes=1", "eval.videos=0", "seed=0,1", "optimizer.lr=0.1,0.2"]
    assert main(["train", "-m", *overrides(*words, store=arm_store.path, run_dir="runs")]) == 0
    swept = capsys.readouterr().out
    assert main(["compare", "runs", "--out", "plot.png"]) == 0

    _, first, second = capsys.readouterr().out.split("\n\n")[1].splitlines()
    errors = [
        json.loads((run / "eval.json").read_text())["open_loop"]["action_error"]
        for run in tmp_path.glob("runs/*")
        if "lr: 0.1" in (run / "config.yaml").read_text()
    ]
    row = first if "lr=0.1" in first else second
    assert row.split()[1] == f"{np.mean(errors):.4g}" and row.endswith("2 runs  optimizer.lr=0.1")
    assert row[4:] in swept and (tmp_path / "plot.png").stat().st_size
    assert main(["compare", "outputs/none"]) == 2
