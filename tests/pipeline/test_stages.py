"""The stages as a script or a notebook calls them."""

import json
import signal
import sys
import threading

import hydra
import pytest
from omegaconf import OmegaConf

from support.commands import TINY, finish, overrides, write_replay_buffer
from support.forking import Forked, forking_torchrun
from support.runs import checkpoint, same_weights
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline import InputError, configure, evaluate, prepare, train
from trackpolicy.pipeline.config.sections import plain
from trackpolicy.preprocess.prepare import Preparation

QUICK = [*TINY, "logger=csv", "trainer.max_steps=3", "preprocess.previews=0", "eval.videos=0"]
DEMO = [*QUICK, "task=demo", "reader.episodes=3", "eval.episodes=2"]
TWICE = """
import json, os, sys
from trackpolicy.pipeline import InputError, configure, evaluate, prepare, train

for seed in (0, 1):
    cfg = configure(*sys.argv[1:], f"seed={seed}", f"run_dir=run{seed}")
    store, result = prepare(cfg).store, train(cfg)
    assert store.is_dir() and (result.policy_path / "config.json").exists()
    assert result.metrics == json.loads((result.run_dir / "eval.json").read_text())
    assert evaluate(cfg).metrics == result.metrics
try:
    train(configure(*sys.argv[1:], "run_dir=run0", "optimizer.lr=0.5"))
except InputError as error:
    os.write(1, f"refused: {error}\\n".encode())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_stages_return_what_they_made_and_leave_the_config_alone(folder):
    cfg = configure(*DEMO)
    before, handler = plain(cfg), signal.getsignal(signal.SIGINT)
    assert not list(folder.iterdir())

    prepared, result = prepare(cfg), train(cfg)

    assert (len(EpisodeStore(prepared.store)), prepared.track_set, prepared.failed) == (3, "klt", 0)
    assert result.run_dir.parent == folder / "outputs/runs"
    assert (result.policy_path / "model.safetensors").exists()
    assert result.metrics == json.loads((result.run_dir / "eval.json").read_text())
    assert result.metrics["seeds"] == [100_000, 100_001] and evaluate(cfg) == result
    assert plain(cfg) == before and signal.getsignal(signal.SIGINT) == handler


def test_a_script_and_the_command_make_the_same_run(folder):
    first = train(configure(*DEMO, "run_dir=script"))
    assert main(["train", *DEMO, "run_dir=command"]) == 0
    assert same_weights(first.run_dir, folder / "command")


def test_a_config_can_be_changed_and_trained_in_a_thread(source):
    cfg, results = configure(*QUICK, "task=custom", "tracker=none", "run_dir=run"), []
    cfg.source, cfg.trainer.max_steps = source, 5

    thread = threading.Thread(target=lambda: results.append(train(cfg)))
    thread.start()
    thread.join()

    assert checkpoint(results[0].run_dir)["global_step"] == 5


@pytest.mark.parametrize("launcher", ["own", "torchrun"])
def test_a_script_runs_twice_on_two_ranks(folder, source, launcher):
    (folder / "script.py").write_text(TWICE)
    words = overrides(*QUICK, "trainer.devices=2", "preprocess.devices=2", source=source)
    command = [sys.executable] if launcher == "own" else forking_torchrun(2)

    output = finish(Forked([*command, folder / "script.py", *words]))

    assert output.count("optimizer.lr was 0.001, now 0.5") == (1 if launcher == "own" else 2)
    fixed = checkpoint(folder / "run1")["trackpolicy"]["settings"]
    assert (fixed["seed"], fixed["data.batch_size * ranks * trainer.accumulate_grad_batches"]) == (
        1,
        8,
    )


def test_started_ranks_are_given_the_plan(source, monkeypatch):
    plans, plan = [], Preparation.plan
    monkeypatch.setattr(Preparation, "plan", lambda self: plans.append(1) or plan(self))
    monkeypatch.setattr("trackpolicy.pipeline.preparation.launch", lambda work, ranks: work())

    prepared = prepare(configure(*QUICK, f"source={source}", "preprocess.devices=2"))

    assert len(plans) == 1 and len(EpisodeStore(prepared.store)) == 5


@pytest.mark.parametrize(
    ("stage", "words", "message"),
    [
        (train, ["trainer.max_step=5"], "Did you mean trainer.max_steps"),
        (train, ["data.horizon=far"], "data.horizon has the wrong type: give a whole number"),
        (train, ["dry_run=maybe"], "give true or false"),
        (train, ["data.horizon=0"], "give 1 or more"),
        (train, ["task=gym", "source=absent"], "task.env.id"),
        (prepare, ["source=absent"], "does not exist"),
        (evaluate, ["run_dir=absent"], "not a training run"),
    ],
)
def test_a_mistake_raises_an_input_error(stage, words, message):
    with pytest.raises(InputError, match=message):
        stage(configure(*words))


def test_failed_episodes_raise_unless_they_are_allowed(folder):
    source = write_replay_buffer(folder / "nan.zarr", [4, 5, 6], nan_at=6)
    with pytest.raises(InputError, match="1 episodes failed"):
        prepare(configure(f"source={source}", "tracker=none"))
    allowed = configure(f"source={source}", "tracker=none", "preprocess.allow_failed=true")
    assert prepare(allowed).failed == 1


def test_own_groups_and_hydras_resolvers_work_inside_another_hydra_application(folder):
    (folder / "my configs/task").mkdir(parents=True)
    (folder / "my configs/task/mine.yaml").write_text(
        "# @package _global_\ntask: {name: '${hydra:runtime.choices.task}'}\n"
        "trainer: {profiler: simple}"
    )
    (folder / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(folder), version_base="1.3"):
        cfg = configure("task=mine", config_dir="my configs")
        assert hydra.compose("theirs").answer == 42
    assert (cfg.task.name, cfg.trainer.profiler) == ("mine", "simple")


def test_a_saved_config_without_the_newer_keys_runs_again(trained, folder):
    first = trained()
    saved = OmegaConf.load(first / "config.yaml")
    del saved["network"], saved["command"]
    OmegaConf.save(saved, folder / "again.yaml")

    assert (
        main(["train", f"--config-path={folder}", "--config-name", "again", "run_dir=again"]) == 0
    )
    assert same_weights(first, folder / "again")
