import re

import cv2
import pytest

from support.commands import overrides, stage
from support.policies import fit
from support.runs import checkpoint
from trackpolicy.policy.networks.track_predictor import TrackPredictor


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guidance")
    for name, tracker in (("tracked", "klt"), ("bare", "none")):
        words = overrides("reader.episodes=3", "preprocess.previews=0", store=folder / name)
        assert stage("preprocess", *words, f"tracker={tracker}") == 0
    words = ("policy=track_predictor", "optimizer.lr=0.3", "trainer.max_steps=5")  # which ruins it
    return fit(folder / "tracked", folder / "predictor", *words)


def guided(predictor, store, run_dir, capsys, *words, code=2):
    words = ("policy.tracks=guided", f"policy.predictor={predictor}", *words)
    capsys.readouterr()
    fit(predictor.parents[1] / store, run_dir, *words, code=code)
    assert (run_dir / "last.ckpt").exists() == (code == 0)
    return "".join(capsys.readouterr())


def test_a_predictor_that_is_worse_than_standing_still_is_refused(predictor, tmp_path, capsys):
    printed = guided(predictor, "tracked", tmp_path / "run", capsys)

    error, still = map(float, re.findall(r"off by (\S+) px.* gives (\S+) px", printed)[-1])
    assert error > still > 1 and "error: The track predictor is no better than standing" in printed
    assert cv2.imread(str(predictor.with_name("predictions.png"))).std() > 10


def test_another_rate_and_a_lack_of_tracks_are_refused(predictor, tmp_path, capsys):
    printed = guided(predictor, "tracked", tmp_path / "run", capsys, "data.fps=5")
    assert "learned at 10 steps a second, but this data has 5" in printed
    assert "no tracks to measure" in guided(predictor, "bare", tmp_path / "run", capsys)


def test_a_useful_predictor_guides_and_a_resumed_run_is_not_judged_again(
    predictor, tmp_path, capsys, monkeypatch
):
    with monkeypatch.context() as patch:
        errors = {"track_error_px": 1.9, "standstill_error_px": 2.0}
        patch.setattr(TrackPredictor, "errors", lambda *_: errors)
        guided(predictor, "tracked", tmp_path, capsys, code=0)
    assert cv2.imread(str(tmp_path / "predictions.png")).std() > 10

    guided(predictor, "tracked", tmp_path, capsys, "trainer.max_steps=3", code=0)
    assert checkpoint(tmp_path)["global_step"] == 3
