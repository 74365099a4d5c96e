"""Which episodes and inputs a run uses, when no recipe and no option asked it to be careful."""

import json
import shutil

import numpy as np
import pytest
import yaml

from support.plain import QUICK, episode, following, policy_of, run_on, waves
from support.runs import checkpoint
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline import InputError, configure, evaluate, train


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "data").mkdir()
    for number in range(4):
        record(folder, number)
    return folder


def record(folder, number, arrays=None):
    np.savez(folder / f"take_{number}.npz", **arrays or following(waves(number)), fps=10)


def trained(*words):
    return train(configure(*QUICK, "source=data", *words))


def used(run):
    (split,) = checkpoint(run.run_dir)["trackpolicy"]["splits"]
    return sorted(int(name[5:]) for name in (*split["train"], *split["val"]))


def test_a_deleted_demonstration_is_kept_but_no_longer_trained_on(source):
    trained("store=store", "run_dir=first")
    (source / "take_3.npz").unlink()

    assert used(trained("store=store", "run_dir=second")) == [0, 1, 2]
    assert used(train(configure(*QUICK, "store=store", "run_dir=third"))) == [0, 1, 2]
    assert len(EpisodeStore("store")) == 4
    record(source, 3)
    assert used(trained("store=store", "run_dir=fourth")) == [0, 1, 2, 3]


@pytest.mark.parametrize("change", ["are new", "have left"])
def test_the_same_command_does_not_pass_old_weights_for_new(source, change):
    first = trained()
    assert trained().metrics == first.metrics
    record(source, 4) if change == "are new" else (source / "take_0.npz").unlink()

    with pytest.raises(InputError, match=rf"1 episodes {change}.*new run_dir"):
        trained()
    again = trained("run_dir=new", f"policy.init={first.policy_path}")
    assert used(again) == ([0, 1, 2, 3, 4] if change == "are new" else [1, 2, 3])


def velocities(seed):
    speed = 0.6 + 0.4 * waves(seed)[1:]
    return {"state": np.cumsum(speed, axis=0) - speed, "action": speed}


@pytest.mark.parametrize("thinning", ["mapping.stride=2", "data.fps=5", "data.stride=2"])
def test_velocities_are_not_thinned_but_positions_are(source, thinning):
    assert trained(thinning, "run_dir=positions").metrics["open_loop"]["steps"] == 20
    for number in range(4):
        record(source, number, velocities(number))

    with pytest.raises(InputError, match=r"dimensions 0, 1 are velocities or deltas"):
        trained(thinning, "run_dir=velocities")


def test_thinning_asks_what_an_action_is_where_no_state_tells(source):
    for number in range(4):
        record(source, number, {"state": waves(number + 9)[1:], "action": waves(number)[1:]})

    with pytest.raises(InputError, match=r"may be velocities.*data.actions.absolute=\[0,1\]"):
        trained("data.fps=5")
    assert trained("data.fps=5", "data.actions.absolute=[0,1]").metrics["open_loop"]["steps"] == 20


def test_a_validation_episode_that_repeats_a_training_one_is_not_scored(tmp_path):
    splits = {"train": [0, 1, 2], "val": [1, 7]}
    episodes = [episode(following(waves(n)), split=name) for name in splits for n in splits[name]]

    assert run_on(episodes, tmp_path).metrics["held_out"] == ["e4"]


def test_an_action_that_only_repeats_the_state_is_refused(source):
    for number in range(4):
        record(source, number, {"state": waves(number), "action": waves(number)})

    with pytest.raises(InputError, match="the action equals 'state' in every step"):
        trained()
    assert trained("mapping.shift_actions=1").metrics["open_loop"]["steps"] == 40


LATER = {
    "its end": lambda state: np.tile(state[-1], (len(state), 1)),
    "a part of its end": lambda state: np.tile(state[-1, 1:], (len(state), 1)),
    "five steps on": lambda state: state[np.minimum(np.arange(len(state)) + 5, len(state) - 1)],
    "progress": lambda state: np.linspace([0], [1], len(state)),
}


@pytest.mark.parametrize("what", LATER)
def test_what_is_known_only_later_is_no_input(tmp_path, what):
    def shown(seed):
        arrays = following(waves(seed, steps=30 + seed))
        start = np.tile(arrays["state"][0], (30 + seed, 1))
        return episode(arrays | {"final_pos": LATER[what](arrays["state"]), "home_pos": start})

    assert [*policy_of(map(shown, range(4)), tmp_path).inputs] == ["state", "home_pos"]


def test_no_evaluation_replaces_another(source):
    first = trained("run_dir=run", "eval.videos=1")
    plot = (first.run_dir / "open_loop/episode_0.png").read_bytes()

    second = evaluate(configure("run_dir=run", "policy.n_action_steps=1")).metrics
    evaluate(configure("run_dir=run", "policy.n_action_steps=1"))
    trained("run_dir=run", "trainer.max_steps=3")

    files = sorted(first.run_dir.glob("evaluations/*/eval.json"))
    kept = [json.loads(file.read_text())["open_loop"] for file in files]
    errors = [each["open_loop"]["action_error"] for each in (first.metrics, second)]
    assert [each["action_error"] for each in kept] == errors
    assert kept[0]["plots"] == [str(first.run_dir / "evaluations/1/open_loop/episode_0.png")]
    assert (first.run_dir / "evaluations/1/open_loop/episode_0.png").read_bytes() == plot


MAKES_A_FOLDER = {"_target_": "os.mkdir", "path": "made"}
MAPPED = {"_target_": "trackpolicy.evaluation.mapped.MappedEnv", "observations": {"state": ""}}


@pytest.mark.parametrize(
    ("env", "named"),
    [
        (MAKES_A_FOLDER, "os.mkdir"),
        ({"_target_": "trackpolicy.demo.scene.DemoScene", "two_goals": MAKES_A_FOLDER}, "os.mkdir"),
        (MAPPED | {"id": "their_module:Env-v0"}, "their_module"),
        (MAPPED | {"id": "${oc.env:HOME}"}, "oc.env"),
    ],
)
def test_somebodys_run_imports_nothing_unless_it_is_allowed(source, capsys, env, named):
    file = trained("run_dir=run").run_dir / "config.yaml"
    config = yaml.safe_load(file.read_text())
    config["task"]["env"] = env
    file.write_text(yaml.safe_dump(config))

    assert main(["eval", "run"]) == 2
    assert named in capsys.readouterr().err and not (source.parent / "made").exists()


def test_somebodys_reader_is_not_built_to_export_their_checkpoint(source):
    run = trained("run_dir=run")
    config = yaml.safe_load((file := run.run_dir / "config.yaml").read_text())
    (source.parent / "list.json").write_text('{"take_0": "bad"}')
    config |= {"reader": {"_target_": "os.mkdir", "name": "made"}, "exclude": "list.json"}
    config["task"]["embedded"] = True
    file.write_text(yaml.safe_dump(config))
    shutil.rmtree(source)

    again = evaluate(configure("run_dir=run", "checkpoint=last")).metrics

    assert again["open_loop"]["action_error"] == run.metrics["open_loop"]["action_error"]
