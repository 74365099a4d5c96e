"""Settings that a later version might add must orphan nothing that exists."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore

from support import unfinished
from support.fixtures import DEMO
from support.runs import checkpoint
from trackpolicy.common.formats import added
from trackpolicy.configs import schema
from trackpolicy.datasets.spec.schema import CameraSchema
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.pipeline import InputError, configure, prepare, train
from trackpolicy.policy.heads.flow import FlowHead
from trackpolicy.preprocess.queries import Grid
from trackpolicy.preprocess.trackers.klt import KltTracker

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
    class Policy(schema.Policy):
        subtract_background: bool = True  # release 0.1.0 had no such key

    @dataclass
    class Config(schema.Config):
        policy: Policy = field(default_factory=Policy)

    monkeypatch.setattr("trackpolicy.pipeline.config.Config", Config)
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


@pytest.mark.parametrize(
    ("target", "base", "refusal"),
    [
        ("pipeline.source.FrameEncoder", FrameEncoder, None),
        ("preprocess.trackers.klt.KltTracker", KltTracker, "tracker.extra was unset, now 2"),
        ("preprocess.queries.Grid", Grid, "extra was unset, now 2"),
    ],
)
def test_an_added_setting_changes_nothing_until_it_is_used(monkeypatch, target, base, refusal):
    (store,) = Path("outputs/stores").resolve().iterdir()
    grown = grown_by_a_field(base)
    monkeypatch.setattr(f"trackpolicy.{target}", grown)
    assert prepare(configure(*DEMO)).store == store

    monkeypatch.setattr(f"trackpolicy.{target}", lambda **options: grown(**options, extra=2))
    if refusal:
        with pytest.raises(InputError, match=refusal):
            prepare(configure(*DEMO))
    else:
        assert prepare(configure(*DEMO)).store != store


def test_an_added_field_of_the_schema_leaves_digests_alone(monkeypatch):
    monkeypatch.setattr(
        "trackpolicy.datasets.spec.schema.CameraSchema", grown_by_a_field(CameraSchema)
    )
    store = EpisodeStore(*Path("outputs/stores").iterdir())

    assert store.index.schemas[0].cameras["image"].extra == 1
    for episode in store:
        episode.verify()


def grown_by_a_field(base):
    members = {"__annotations__": {"extra": int}, "extra": added(1)}
    return dataclass(type(base.__name__, (base,), members), frozen=base.__dataclass_params__.frozen)
