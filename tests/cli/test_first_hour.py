"""What a new user types."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.npz import QUICK, ingested, save_some
from trackpolicy.cli import main
from trackpolicy.common.files import folder_size
from trackpolicy.datasets.store import EpisodeStore


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_some(Path("data"))


def test_a_mistyped_store_is_not_filled_with_the_demo(capsys):
    ingested()
    assert main(["train", "store=stoer"]) == 2
    assert "Did you mean 'store'" in capsys.readouterr().err and not Path("stoer").exists()


@pytest.mark.parametrize(
    ("word", "meant"),
    [("lr=1", "optimizer.lr"), ("+lr=1", "optimizer.lr"), ("batch_size=8", "data.batch_size")],
)
def test_the_key_that_was_meant_is_advised(word, meant, capsys):
    assert main(["train", word]) == 2
    said = capsys.readouterr().err
    assert f"Did you mean {meant}?" in said and "+" not in said


@pytest.mark.parametrize("verb", ["train", "eval", "preprocess"])
def test_help_is_one_screen(verb, capsys):
    assert main([verb, "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"usage: trackpolicy {verb}") and len(lines) < 30


def test_a_path_goes_with_or_without_its_key_and_unwanted_tracks_are_not_made(capsys):
    text = "Stack (red) cups, [then] räum auf"
    words = ["store=store", "run_dir=run", f"mapping.instruction={text}", "policy.tracks=none"]
    assert main(["train", "data", *QUICK[1:], *words]) == 0
    assert "Task: custom" in capsys.readouterr().out
    assert EpisodeStore("store")[0].instruction == text and not EpisodeStore("store").track_sets
    assert (
        main(["eval", "run", "eval.videos=0"]) == main(["check", "source=data", "--no-video"]) == 0
    )


def test_a_sweeps_folders_and_lines_name_the_swept_value(capsys):
    assert main(["train", "data", *QUICK, "store=store", "run_dir=runs", "seed=3,4", "-m"]) == 0

    assert sorted(run.name[:13] for run in Path("runs").iterdir()) == [
        "custom_seed-3",
        "custom_seed-4",
    ]
    assert "Task: custom seed=4" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("trackpolicy tr", ["train "]),
        ("trackpolicy train recipe=p", ["pixels ", "points "]),
        ("trackpolicy train opt", ["optimizer."]),
        ("trackpolicy train data.batch", ["data.batch_size="]),
        ("trackpolicy train source=", [""]),
    ],
)
def test_bash_completes_verbs_groups_and_keys(typed, offered):
    script = f"""eval "$(trackpolicy train -sc install=bash)"
    eval "set -- $(complete -p trackpolicy)"
    COMP_LINE='{typed}' COMP_POINT={len(typed)} ${{@: -2:1}} trackpolicy"""
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    said = subprocess.check_output(["bash", "-ec", script], env=os.environ | path, text=True)
    assert said.splitlines() == offered


def test_long_work_says_what_it_needs(monkeypatch, capsys):
    monkeypatch.setattr("trackpolicy.preprocess.progress._LONG_SECONDS", 0)
    assert main(["preprocess", "data", "store=store"]) == 0

    (size,) = re.findall(r"the rest takes about \d+ min and ([\d.]+)kB", capsys.readouterr().out)
    rest = sorted(Path("store/parts").glob("0*"))[1:]
    assert 1000 * float(size) == pytest.approx(sum(map(folder_size, rest)), rel=0.1)


def test_preparation_and_check_say_how_good_the_tracks_are(capsys):
    assert main(["preprocess", "data", "store=store", "preprocess.previews=0"]) == 0
    (line,) = re.findall(r"image: \d+% of the points are hidden.*", capsys.readouterr().out)

    assert main(["check", "store", "--no-video"]) == 0
    assert f"Tracks 'klt', {line}." in capsys.readouterr().out
