"""Episodes that the loop records, as `source=` reads them."""

from unittest.mock import Mock

import numpy as np
import pytest

from support.arms import ACTION, arm_run, arm_store, observations
from support.spots import tabletop
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.sources import open_source
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import ControlLoop

__all__ = ["arm_run", "arm_store"]

FRAMES = [tabletop((20 + 9 * t, 16), (40, 50), (80, 80)) for t in range(6)]


def demonstrate(folder):
    loop, reused = ControlLoop(None, fps=10, record=folder, columns={"pos": "xy"}), FRAMES[0].copy()
    for t, reused[:] in enumerate(FRAMES):
        seen = {"images": {"top": reused}, "pos": np.float32([t, 1]), "prompt": "wave"}
        assert loop.step(seen, human_action=[t + 1, 1]).tolist() == [t + 1, 1]
    return loop


def episodes(folder):
    source = open_source(folder)
    return [source.load(ref.id) for ref in source.episodes()]


def test_with_no_policy_it_records_demonstrations(tmp_path):
    demonstrate(tmp_path).finish(success=True)
    demonstrate(tmp_path).reset()

    first, second = episodes(tmp_path)

    assert (first.fps, first.instruction, first.columns) == (10, "wave", {"pos": ["x", "y"]})
    assert {key: values[:, 0].tolist() for key, values in first.arrays.items()} == {
        "pos": [0, 1, 2, 3, 4, 5],
        "action": [1, 2, 3, 4, 5, 6],
    }
    for frame, shown in zip(first.cameras["images/top"].frames(), FRAMES, strict=True):
        assert np.abs(frame - 1.0 * shown).mean() < 2
    assert first.metadata["success"] is True and "success" not in second.metadata


def test_a_rollout_has_the_actions_that_were_sent_and_who_sent_them(arm_run, arm_store, tmp_path):
    loop = ControlLoop(load_policy(arm_run / "policy"), record=tmp_path, realtime=False)
    seen, theirs, sent = iter(observations(arm_store[0])), [None, None, np.ones(6), None], []

    ended = loop.run(seen.__next__, sent.append, 4, human=iter(theirs).__next__)
    loop.finish(success=False)

    (episode,) = episodes(tmp_path)
    assert np.array_equal(episode.arrays["action"], sent) and episode.columns["action"] == ACTION
    assert episode.arrays["intervention"].tolist() == [False, False, True, False]
    assert ended == episode.metadata["ended"] == "steps" and episode.metadata["success"] is False


def test_a_file_that_is_cut_off_anywhere_keeps_its_whole_steps(tmp_path):
    demonstrate(tmp_path / "whole").finish()
    (file,), lengths = (tmp_path / "whole").iterdir(), []

    (cut := tmp_path / "cut").mkdir()

    for size in np.linspace(0, file.stat().st_size - 30, 40).astype(int):
        (cut / "0.rollout").write_bytes(file.read_bytes()[:size])
        try:
            (episode,) = episodes(cut)
        except SkipEpisode:
            continue
        lengths.append(len([*episode.cameras["images/top"].frames()]))
        assert episode.arrays["action"][:, 0].tolist() == [*range(1, lengths[-1] + 1)]
        assert episode.metadata["ended"] == "cut off"

    assert lengths == sorted(lengths) and {*lengths} == {1, 2, 3, 4, 5}


def test_a_disk_that_fails_is_reported_and_the_robot_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError("No space left on device")))
    loop, stop = ControlLoop(None, 10, record=tmp_path, realtime=False), Mock()

    with pytest.raises(InputError, match="No space left"):
        loop.run(lambda: {"pos": [0]}, len, 3, stop=stop, human=lambda: [1])

    assert stop.called and episodes(tmp_path)[0].length == 3


def test_an_observation_that_changes_its_form_is_refused(tmp_path):
    loop = demonstrate(tmp_path)

    with pytest.raises(InputError, match="began with"):
        loop.step({"pos": np.zeros(3)}, human_action=[0, 0])

    loop.finish()
    assert episodes(tmp_path)[0].length == 6
