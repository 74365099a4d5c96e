import pytest
import zarr

from support.commands import TRAIN_PY, overrides, run, train, write_replay_buffer
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_replay_buffer(tmp_path / "good.zarr", [4, 5])
    return tmp_path


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("task=custom source=absent", "does not exist"),
        ("task=custom", "needs data. Add source=PATH"),
        ("task=custom store=absent", "does not exist"),
        ("task=pushy", "There is no task 'pushy'. Choose from:"),
        ("trainer.max_step=5", "Did you mean trainer.max_steps?"),
        ("trackr=klt", "Did you mean tracker?"),
        ("trainer.max_steps=soon", "give a whole number"),
        ("seed", "Cannot read the config"),
        ("task=demo run_dir=", "run_dir= is empty"),
        ("task=demo source=good.zarr", "Use task=custom"),
        ("source=good.zarr store=good.zarr/store", "never written to"),
        ("source=good.zarr store=.", "other than a trackpolicy store"),
        ("source=good.zarr tracker=none inputs=[stat]", "state"),
        ("source=good.zarr tracker=none policy.tracks=auxiliary", "No tracker has run"),
        ("source=good.zarr +tracker.windw=3", "windw"),
        ("source=good.zarr policy.n_action_steps=99", "raise data.horizon"),
    ],
)
def test_a_mistake_gets_one_short_message(words, message, capsys):
    assert train(*words.split()) == 2
    error = capsys.readouterr().err.partition("error: ")[2]
    assert message in error and error.count("\n") == 1


def test_the_script_shows_no_traceback():
    output = run([*TRAIN_PY, "task=custom", "source=absent"], code=2)
    assert output.startswith("Task: custom\nerror: ") and output.count("\n") == 2


def test_an_empty_source_leaves_no_store(folder, capsys):
    write_replay_buffer(folder / "empty.zarr", [])
    assert train(source="empty.zarr", store="store") == 2
    assert "no episodes" in capsys.readouterr().err and not (folder / "store").exists()


def test_a_mistaken_mapping_does_not_spoil_the_store(folder):
    assert main(["preprocess", "source=good.zarr", "store=s", "mapping.cameras={a:imgs}"]) == 2
    assert main(["preprocess", "source=good.zarr", "store=s", "mapping.cameras={a:img}"]) == 0


def test_nan_actions_stop_training_until_allowed(folder, capsys):
    write_replay_buffer(folder / "nan.zarr", [4, 5, 6], nan_at=6)
    words = ("source=nan.zarr", "tracker=none", "trainer.max_steps=1", "run_dir=run")

    assert train(*words) == 3

    assert "NaN or infinite at step 2" in capsys.readouterr().out and not (folder / "run").exists()
    assert train(*words, "preprocess.allow_failed=true") == 0


def test_a_store_from_other_settings_or_a_newer_version_is_refused(capsys):
    words = ("source=good.zarr", "store=store", "tracker=none", "trainer.max_steps=0")
    assert train(*words) == 0
    assert train(*words, "mapping.size=[8,8]") == 2
    assert "other settings (mapping" in capsys.readouterr().err
    zarr.open_group("store").attrs["format_version"] = 99
    assert train(*words) == 2
    assert "Upgrade trackpolicy" in capsys.readouterr().err


def test_odd_paths_work_and_the_source_is_only_read(folder, capsys):
    source = write_replay_buffer(folder / "données (v2) l'an.zarr", [4, 5])
    before = {file: file.stat().st_mtime_ns for file in source.rglob("*")}

    assert main(["preprocess", *overrides(source=source, tracker="none", store="2026")]) == 0
    written = {file: file.stat().st_mtime_ns for file in (folder / "2026").rglob("*")}
    assert train("trainer.max_steps=1", store="2026") == 0

    assert "2 episodes, 9 frames committed" in capsys.readouterr().out
    assert all(file.stat().st_mtime_ns == time for file, time in (before | written).items())


def test_the_default_store_follows_the_source_and_its_settings(folder):
    for words in ([], ["seed=3", "mapping.episodes.min_length=5"], ["mapping.size=[8,8]"]):
        assert main(["preprocess", "source=good.zarr", "tracker=none", *words]) == 0
    assert sorted(len(EpisodeStore(path)) for path in folder.glob("outputs/stores/*")) == [1, 2]


def test_a_dry_run_describes_and_writes_nothing(folder, capsys):
    assert train("dry_run=true", "mapping.episodes.min_length=5", source="good.zarr") == 0
    printed = capsys.readouterr().out
    for fact in ("replay_buffer", "'min_length': 5", "img: 24x48", "1 of 2 kept, 5 steps", "Disk:"):
        assert fact in printed
    assert [path.name for path in folder.iterdir()] == ["good.zarr"]


@pytest.mark.parametrize(
    "text",
    [
        "task: {name: mine}\nmapping: {size: [8, 8]}\n",
        "# @package _global_\ntask:\n\tname: mine\n",
        "# @package _global_\ntask: mine\n",
        "# @package _global_\ntask: {name: mine}\nmaping: {size: [8, 8]}\n",
        "# @package _global_\ntask: {name: mine}\ndata: {horizn: 4}\n",
        "",
    ],
)
def test_a_task_file_is_never_half_read(folder, text):
    (folder / "mine/task").mkdir(parents=True)
    (folder / "mine/task/mine.yaml").write_text(text)
    assert main(["preprocess", "task=mine", "source=good.zarr", "--config-dir=mine"]) == 2
