"""Settings that a later version might add must orphan nothing that exists."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore

from support import unfinished
from support.runs import checkpoint
from trackpolicy.configs import schema
from trackpolicy.pipeline import InputError, configure, train
from trackpolicy.policy.heads.flow import FlowHead

RUN = unfinished.RUNS["detector"]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    files = Path(__file__).with_name("0.1.0-unfinished")
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "released"))


def resumed(*words):
    (run_dir,) = (r for r in Path("outputs/runs").iterdir() if "detected" in str(checkpoint(r)))
    return train(configure(*RUN, f"run_dir={run_dir}", *words))


@pytest.fixture
def other_default(monkeypatch):
    @dataclass
    class Policy(schema.PolicyConfig):
        subtract_background: bool = True  # release 0.1.0 had no such key

    @dataclass
    class Config(schema.Config):
        policy: Policy = field(default_factory=Policy)

    monkeypatch.setattr("trackpolicy.pipeline.config.compose.Config", Config)
    ConfigStore.instance().store("trackpolicy_schema", Config)
    yield
    ConfigStore.instance().store("trackpolicy_schema", schema.Config)


def test_a_key_that_a_checkpoint_lacks_is_not_read_as_todays_default(other_default):
    with pytest.raises(InputError, match=r"policy.subtract_background was False, now True"):
        resumed()
    run = resumed("policy.subtract_background=false")
    assert checkpoint(run.run_dir)["global_step"] == unfinished.LAST_STEP


def test_a_new_option_of_a_head_resumes_at_its_default_and_at_no_other_value(monkeypatch):
    class Head(FlowHead):
        def __init__(self, *arguments, dropout=0.1, **options):
            super().__init__(*arguments, **options)

    monkeypatch.setattr("trackpolicy.policy.heads.flow.FlowHead", Head)

    with pytest.raises(InputError, match=r"policy.head.dropout was 0.1, now 0.2"):
        resumed("+policy.head.dropout=0.2")
    assert checkpoint(resumed("+policy.head.dropout=0.1").run_dir)["global_step"] == 6


def test_a_resumed_run_keeps_its_inputs_when_the_default_ones_change(monkeypatch):
    default = "trackpolicy.datasets.loading.training_data.default_inputs"
    monkeypatch.setattr(default, lambda *_: {"agent_pos": "", "image": ""})

    runs = resumed(), train(configure(*RUN, "run_dir=new"))

    inputs = [checkpoint(run.run_dir)["trackpolicy"]["spec"]["inputs"] for run in runs]
    assert inputs == [["image", "agent_pos"], ["agent_pos", "image"]]
