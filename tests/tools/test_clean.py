import io
import os
import pty
import re
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from support.commands import TRACKPOLICY, finish, start
from support.stores import ingest
from support.takes import CAMERA, take, write_takes
from trackpolicy.cli import main
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.tools.check import check
from trackpolicy.tools.clean import Exclusions, clean
from trackpolicy.tools.pictures import as_text
from trackpolicy.tools.recordings import Recordings
from trackpolicy.tools.review import review


@pytest.fixture
def source(tmp_path):
    """e1 is black, and e3 repeats e0."""
    takes = [take(seed, 12) for seed in (0, 1, 2, 0)]
    takes[1][CAMERA][:] = 0
    return write_takes(tmp_path / "source", takes)


def command(path, *flags):
    return main(["clean", str(path), *map(str, flags)])


def files(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def prepared(source, *overrides):
    store = source.with_name("store")
    words = ["task=custom", "tracker=none", f"source={source}", f"store={store}", *overrides]
    assert main(["preprocess", *words]) == 0
    return [episode.id for episode in EpisodeStore(store)]


def test_ingest_honours_the_list_and_its_undoing(source):
    before = files(source)
    assert command(source, "--drop-finding", "black_video", "--drop", "2") == 0
    assert Exclusions(source).read() == {"e1.h5": "black_video", "e2.h5": "dropped by hand"}
    assert prepared(source) == ["e0.h5", "e3.h5"] and files(source) == before
    assert [finding.kind for finding in check(source)] == ["duplicate_episode"]
    assert command(source, "--restore", "2") == 0
    assert prepared(source) == ["e0.h5", "e2.h5", "e3.h5"]
    assert command(source, "--restore") == 0 and len(prepared(source)) == 4


def test_a_store_hides_what_was_dropped(source, tmp_path, capsys):
    store = ingest(open_source(source), tmp_path / "store").path
    assert clean(store, findings=["error"]) == {"e1.h5": "black_video"}
    assert [episode.id for episode in EpisodeStore(store)] == ["e0.h5", "e2.h5", "e3.h5"]
    assert command(store, "--list") == 0 and "e1.h5  black_video" in capsys.readouterr().out
    assert main(["check", str(store)]) == 0 and main(["check", str(store), "--with-excluded"]) == 1
    assert Exclusions(store).restore() == ["e1.h5"] and len(EpisodeStore(store)) == 4


def test_one_copy_of_a_duplicate_always_stays(source):
    assert clean(source, findings=["duplicate_episode"], dry_run=True).keys() == {"e3.h5"}
    assert Exclusions(source).read() == {}
    assert clean(source, drop=["e0.h5"], findings=["duplicate_episode"]).keys() == {"e0.h5"}


def test_a_list_from_a_file_into_a_file(source, tmp_path):
    (tmp_path / "ids.txt").write_text("# shaky\ne0.h5\n\ne2.h5\n")
    elsewhere = tmp_path / "mine.json"
    assert command(source, "--drop-file", tmp_path / "ids.txt", "--exclusions", elsewhere) == 0
    assert Exclusions(source).read() == {}
    assert prepared(source, f"exclude={elsewhere}") == ["e1.h5", "e3.h5"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--drop-finding"),
        ("--drop e0.h5 e7.h5", "no episode 'e7.h5'"),
        ("--drop-finding black", "Did you mean"),
        ("--restore e0.h5", "not dropped"),
        ("--drop e0.h5 --restore", "do not combine"),
    ],
)
def test_bad_input_changes_nothing(source, capsys, flags, message):
    assert command(source, *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert list(source.parent.iterdir()) == [source]


def test_trash_moves_files_and_restore_brings_them_back(source):
    (source / "e2.h5").write_bytes(b"cut short")
    before = files(source)
    assert command(source, "--drop", "e3.h5") == 0 and files(source) == before
    assert command(source, "--drop-finding", "error", "--trash") == 0
    assert files(source).keys() == {"e0.h5"}
    assert before.items() <= (files(source) | files(Path(f"{source}.trash"))).items()
    assert command(source, "--restore") == 0
    assert files(source) == before and Exclusions(source).read() == {}


def test_a_trashed_episode_leaves_a_store_that_had_it(source):
    assert len(prepared(source)) == 4
    assert command(source, "--drop", "e1.h5", "--trash") == 0
    assert prepared(source) == ["e0.h5", "e2.h5", "e3.h5"]
    assert command(source, "--restore") == 0 and len(prepared(source)) == 4


def test_restore_never_overwrites_a_new_recording(source):
    old = (source / "e1.h5").read_bytes()
    clean(source, drop=[1], to_trash=True)
    (source / "e1.h5").write_bytes(b"new")
    assert command(source, "--restore") == 2 and command(source, "--drop", "e1.h5", "--trash") == 2
    assert (source / "e1.h5").read_bytes() == b"new"
    assert Path(f"{source}.trash/e1.h5").read_bytes() == old


def test_trash_refuses_a_file_that_holds_other_episodes(tmp_path, capsys):
    (source := tmp_path / "source").mkdir()
    with h5py.File(source / "all.hdf5", "w") as file:
        for number in range(2):
            file[f"data/demo_{number}/actions"] = take(number)["action"]
    assert command(source, "--drop", "0", "--trash") == 2
    assert "shares its file" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source] and (source / "all.hdf5").exists()


def test_a_review_previews_and_can_go_back(source, monkeypatch, capsys):
    answers, sheets = iter(["d", "b", "k", "v", "what", "d", "", "q"]), []

    def answer(prompt):
        for named in re.findall(r"\S+episode\.(?:png|mp4)", capsys.readouterr().out):
            sheets.append(cv2.imread(named) if named.endswith("png") else Path(named).exists())
        return next(answers)

    monkeypatch.setattr("builtins.input", answer)
    assert review(Recordings(source), Exclusions(source)) == ["e1.h5"]
    assert Exclusions(source).read() == {"e1.h5": "black_video"}
    assert np.median(sheets[0]) > 40 and np.median(sheets[1]) == 0 and sheets[4] is True


def test_the_command_asks_at_a_terminal(source):
    keyboard, terminal = pty.openpty()
    process = start([*TRACKPOLICY, "clean", source, "--flagged"], stdin=terminal)
    os.write(keyboard, b"k\nd\n")
    shown = finish(process)
    os.close(keyboard)
    os.close(terminal)
    assert "[1/2] e1.h5" in shown and "The picture is black" in shown
    assert Exclusions(source).read() == {"e3.h5": "duplicate_episode"}


def test_a_review_goes_on_past_an_unreadable_episode_until_input_ends(source, monkeypatch, capsys):
    (source / "e0.h5").write_bytes(b"cut short")
    monkeypatch.setattr("sys.stdin", io.StringIO("v\nd\n"))
    assert review(Recordings(source), Exclusions(source)) == ["e0.h5"]
    shown = capsys.readouterr().out
    assert "No preview: Episode e0.h5 cannot be read" in shown and "[2/4] e1.h5" in shown
    assert "No video: Episode e0.h5 cannot be read" in shown


def test_a_picture_as_text_has_two_pixels_a_character():
    picture = np.array([[[1, 2, 3]], [[4, 5, 6]]], np.uint8)
    assert as_text(picture, 1) == "\x1b[38;2;1;2;3;48;2;4;5;6m\u2580\x1b[0m"
