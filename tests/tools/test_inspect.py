import json
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import run
from support.stores import ingest
from support.takes import CAMERA, STATE, take, write_takes
from trackpolicy.cli import main
from trackpolicy.datasets.sources import open_source
from trackpolicy.tools import summaries
from trackpolicy.tools.inspect import inspect

FIGURES = {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std, "median": np.median}


def assert_as_numpy(stats, rows):
    rows = np.asarray(rows, np.float64)
    for name, figure in FIGURES.items():
        np.testing.assert_allclose(stats[name], figure(rows, axis=0), rtol=1e-9, atol=1e-9)
        assert stats["overall"][name] == pytest.approx(figure(rows), rel=1e-9, abs=1e-9)


@pytest.fixture
def takes():
    return [take(seed, steps) for seed, steps in enumerate((12, 30, 7))]


def test_a_source_and_its_store_are_described_alike(tmp_path, takes):
    source = write_takes(tmp_path / "source", takes)
    found = inspect(source, stats=True)
    assert (found["format"], found["episodes"], found["steps"], found["fps"]) == ("hdf5", 3, 49, 10)
    assert (found["keys"][CAMERA]["shape"], found["keys"][STATE]["dtype"]) == (
        [32, 48, 3],
        "float32",
    )
    assert_as_numpy(found["keys"]["action"]["stats"], np.vstack([t["action"] for t in takes]))
    pixels = np.vstack([one[CAMERA].reshape(-1, 3) for one in takes])
    assert_as_numpy(found["keys"][CAMERA]["stats"], pixels)
    stored = inspect(ingest(open_source(source), tmp_path / "store").path, stats=True)
    assert stored["format"] == "store" and stored["keys"] == found["keys"]


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=24))
def test_statistics_do_not_depend_on_how_steps_are_cut_into_episodes(values):
    rows = np.array(values[: len(values) // 2 * 2], np.float32).reshape(-1, 2)
    numbers = summaries.ArraySummary((2,))
    for piece in np.array_split(rows, min(3, len(rows))):
        numbers.add(piece)
    assert_as_numpy(numbers.result(), rows)


def test_large_integers_keep_their_extremes():
    numbers = summaries.ArraySummary(())
    numbers.add(2**60 + np.array([3, 1, 2]))
    assert (numbers.result()["min"], numbers.result()["max"]) == (2**60 + 1, 2**60 + 3)


def test_it_holds_one_episode_at_a_time(tmp_path):
    depth = np.ones((20, 100, 100), np.float32)
    write_takes(tmp_path, [{"action": np.ones((20, 2)), "depth": depth}] * 30)
    inspect(tmp_path / "e0.h5")  # so that imports are not counted
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trackpolicy.common.statistics._SAMPLE_VALUES", 2**16)
        tracemalloc.start()
        stats = inspect(tmp_path, stats=True)["keys"]["depth"]["stats"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert stats["median"] == 1 and peak < 10 * depth.nbytes


def test_nan_is_counted_and_the_json_stays_valid(tmp_path, takes, capsys):
    takes[0][STATE][3, 1] = np.nan
    for one in takes:
        one[STATE][:, 0] = np.inf
    assert main(["inspect", str(write_takes(tmp_path, takes)), "--stats", "--json"]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    stats, column = found["keys"][STATE]["stats"], np.hstack([t[STATE][:, 1] for t in takes])
    assert stats["not_finite"] == 50 and stats["mean"][0] is None
    assert stats["mean"][1] == pytest.approx(np.nanmean(column))


def test_keys_narrow_and_unique_counts(tmp_path, takes):
    takes[1]["instruction"] = "rest"
    for one in takes:
        one["phase"] = np.array([b"reach"] * 5 + [b"lift"] * (len(one["action"]) - 5))
    path = write_takes(tmp_path, takes)
    assert set(inspect(path, keys=["observations"])["keys"]) == {CAMERA, STATE}
    assert set(inspect(path, keys=["*qpos", "action"])["keys"]) == {STATE, "action"}
    found = inspect(path, keys=["phase"], stats=True, unique=["phase", "instruction"])
    assert found["keys"]["phase"]["stats"]["unique"] == 2
    assert found["unique"] == {
        "phase": [{"value": "lift", "steps": 34}, {"value": "reach", "steps": 15}],
        "instruction": [{"value": "move the dot", "episodes": 2}, {"value": "rest", "episodes": 1}],
    }


@pytest.mark.parametrize("flag", ["--keys", "--unique"])
def test_an_unknown_key_lists_the_nearest(tmp_path, takes, capsys, flag):
    assert main(["inspect", str(write_takes(tmp_path, takes)), flag, "observations/qpso"]) == 2
    assert f"Did you mean '{STATE}'" in capsys.readouterr().err


def test_mixed_and_unreadable_episodes_are_shown(tmp_path, takes, capsys):
    takes[0] |= {"action": takes[0]["action"][:, :2], "instruction": "\x1b[2Jwipe"}
    write_takes(tmp_path, takes)
    (tmp_path / "e9.h5").write_bytes(b"not HDF5")
    assert main(["inspect", str(tmp_path), "--unique", "instruction"]) == 0
    shown = capsys.readouterr().out
    assert "(2,)" in shown and "in 1 of 3 episodes" in shown and "e9.h5" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(("name", "steps"), [("with_state.h5", 5), ("with_supervision.h5", 11)])
def test_preallocated_rows_are_ignored(real_data, name, steps):
    path = real_data / "hdf5/mbodied" / name
    found = inspect(path, stats=True)
    assert found["steps"] == steps
    with h5py.File(path) as file:
        for key, facts in found["keys"].items():
            if facts["kind"] == "text":
                assert facts["stats"] == {"unique": 1, "empty": 0}
            elif key != "action":
                rows = file[key][:steps]
                assert len(file[key]) > steps
                assert_as_numpy(facts["stats"], rows.reshape(-1, 3) if rows.ndim == 4 else rows)


def test_the_reading_commands_do_not_import_torch(tmp_path, takes):
    path = write_takes(tmp_path / "data", takes)
    script = f"""
import sys
from trackpolicy.cli import main
for verb, *flags in [["inspect"], ["replay"], ["check"], ["clean", "--list"]]:
    assert main([verb, "{path}", *flags]) == 0
assert not {{"torch", "hydra"}} & set(sys.modules)
"""
    run([sys.executable, "-c", script])


@pytest.mark.parametrize("verb", ["inspect", "replay", "check", "clean"])
def test_help_has_examples_and_a_wrong_path_a_message(verb, tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([verb, "--help"])
    assert f"examples:\n  trackpolicy {verb} " in capsys.readouterr().out
    assert main([verb, str(tmp_path / "nothing")]) == 2
    assert "does not exist" in capsys.readouterr().err
