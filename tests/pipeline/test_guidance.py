import re

import cv2
import pytest

from support.commands import overrides
from support.policies import fit
from trackpolicy.cli import main


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guidance")
    for name, tracker in (("tracked", "klt"), ("bare", "none")):
        words = overrides("reader.episodes=3", "preprocess.previews=0", store=folder / name)
        assert main(["preprocess", *words, f"tracker={tracker}"]) == 0
    words = ("policy=track_predictor", "optimizer.lr=0.3", "trainer.max_steps=5")  # which ruins it
    return fit(folder / "tracked", folder / "predictor", *words)


def guided(predictor, store, run_dir, capsys, *words):
    words = ("policy.tracks=guided", f"policy.predictor={predictor}", *words)
    fit(predictor.parents[1] / store, run_dir, *words)
    assert cv2.imread(str(run_dir / "predictions.png")).std() > 10
    return "".join(capsys.readouterr())


def test_a_predictor_that_is_worse_than_standing_still_is_named(predictor, tmp_path, capsys):
    printed = guided(predictor, "tracked", tmp_path, capsys)

    error, still = map(float, re.findall(r"off by (\S+) px.* gives (\S+) px", printed)[-1])
    assert error > still > 1 and "no better than standing still" in printed
    assert "steps a second" not in printed


def test_another_rate_and_a_lack_of_tracks_are_named(predictor, tmp_path, capsys):
    printed = guided(predictor, "bare", tmp_path, capsys, "data.fps=5")

    assert "learned at 10 steps a second, but this data has 5" in printed
    assert "no tracks to measure" in printed
