"""Plain videos, and Diffusion Policy's real-robot recordings."""

import shutil

import numpy as np
import pytest

from support.buffers import write_recording
from support.clips import cut, write_clip
from support.frames import read_indices
from trackpolicy.cli.preprocess import main as preprocess
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.store import EpisodeStore


def painted(source, episode_id, camera):
    return read_indices(source.load(episode_id).cameras[camera].frames())


def test_a_folder_of_videos_gives_episodes_in_natural_order(tmp_path):
    names = ["take 2.mp4", "take 10.MKV", "val/é.avi"]
    for number, name in enumerate(names):
        write_clip(tmp_path / name, range(10 * number, 10 * number + 5), fps=15, codec="mpeg4")
    (tmp_path / "._take 2.mp4").write_bytes(b"a resource fork")

    source = open_source(tmp_path)

    assert [ref.id for ref in source.episodes()] == names
    assert [painted(source, name, "video")[0] for name in names] == [0, 10, 20]
    last = source.load(names[2])
    assert (last.length, last.fps, last.split, last.arrays) == (5, 15, "val", {})
    assert [ref.id for ref in open_source(tmp_path / names[0]).episodes()] == names[:1]


def test_an_uneven_video_keeps_its_times_unless_a_step_rate_is_given(tmp_path, caplog):
    times = [0, 0.03, 0.1, 0.35, 0.4]
    path = write_clip(tmp_path / "clip.mp4", range(5), times=times)

    np.testing.assert_allclose(open_source(path).load("clip.mp4").timestamps, times)
    assert "unevenly spaced" in caplog.text

    resampled = open_source(path, step_rate=10)
    assert painted(resampled, "clip.mp4", "video") == [0, 2, 3, 3, 4]
    assert resampled.load("clip.mp4").fps == 10
    assert resampled.settings() == {"step_rate": 10}


def test_the_backend_and_its_options_reach_the_decoder(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", range(5))
    source = open_source(path, video_backend="ffmpeg", video_options={"program": "no-ffmpeg-here"})

    with pytest.raises(InputError, match=r"no program 'no-ffmpeg-here'.*Use pyav"):
        painted(source, "clip.mp4", "video")
    with pytest.raises(InputError, match="no video backend 'pyva'"):
        open_source(path, video_backend="pyva")


def test_a_truncated_video_is_listed_as_failed_and_the_rest_are_stored(tmp_path):
    for name in "abc":
        write_clip(tmp_path / f"videos/{name}.mp4", range(20))
    cut(tmp_path / "videos/b.mp4", packet=15)

    status = preprocess(
        ["task=custom", "tracker=none", f"source={tmp_path}/videos", f"store={tmp_path}/store"]
    )

    store = EpisodeStore(tmp_path / "store")
    assert status != 0
    assert [episode.id for episode in store] == ["a.mp4", "c.mp4"]
    assert read_indices(store[1].frames("video")) == list(range(20))
    assert "b.mp4 is truncated" in "".join(f.read_text() for f in store.path.rglob("manifest.json"))


@pytest.mark.parametrize("rate", [5, 10, 15, 30])
def test_each_control_step_takes_its_first_frame(tmp_path, caplog, rate):
    source = open_source(write_recording(tmp_path, [8, 11], rate))

    episode = source.load("episode_1")

    assert (source.format, episode.fps) == ("real_robot", rate)
    assert painted(source, "episode_1", "camera_1") == [1100 + t * 30 // rate for t in range(11)]
    assert episode.arrays["action"][0, 0] == 8 * 6
    np.testing.assert_allclose(episode.timestamps, np.arange(11) / rate, atol=1e-6)
    assert not caplog.messages


def test_dropped_frames_and_a_short_end_are_filled_and_counted(tmp_path, caplog):
    root = write_recording(tmp_path, [7])
    write_clip(root / "videos/0/0.mp4", range(5), times=[0, 0.03, 0.1, 0.35, 0.4])
    source = open_source(root)

    assert painted(source, "episode_0", "camera_0") == [0, 2, 3, 3, 4, 4, 4]
    assert source.load("episode_0").metadata["repeated_frames"] == {"camera_0": 3}
    assert len(caplog.messages) == 1


def test_a_missed_control_step_does_not_shift_later_frames(tmp_path):
    root = write_recording(tmp_path, [6], times=np.array([0, 1, 2, 4, 5, 6]) / 10)
    write_clip(root / "videos/0/0.mp4", range(21))

    assert painted(open_source(root), "episode_0", "camera_0") == [0, 3, 6, 12, 15, 18]


def test_videos_that_are_short_cut_or_gone(tmp_path):
    root = write_recording(tmp_path, [12, 4, 4, 4])
    write_clip(root / "videos/0/0.mp4", range(3))
    cut(root / "videos/1/0.mp4", packet=10)
    shutil.rmtree(root / "videos/2")
    (root / "videos/3/0.mp4").unlink()
    source = open_source(root)

    for number, cause in enumerate([r"0\.mp4 ends early", r"0\.mp4 is truncated", "no videos"]):
        with pytest.raises(InputError, match=cause):
            painted(source, f"episode_{number}", "camera_0")
    assert source.load("episode_3").metadata["absent_cameras"] == ["camera_0"]


def test_without_a_clock_the_rate_must_be_given(tmp_path):
    root = write_recording(tmp_path, [4], times=np.zeros(4))

    with pytest.raises(InputError, match="step_rate"):
        open_source(root).load("episode_0")
    assert painted(open_source(root, step_rate=10), "episode_0", "camera_0") == [0, 3, 6, 9]


def test_the_real_pusht_task(tmp_path):
    root = write_recording(tmp_path / "recording", [4, 5], cameras=range(4))

    status = preprocess(
        ["task=real_pusht", "tracker=none", f"source={root}", f"store={tmp_path}/store"]
    )

    episode = EpisodeStore(tmp_path / "store")[1]
    assert status == 0
    assert (sorted(episode.cameras), episode.fps) == (["camera_1", "camera_3"], 10)
    assert episode.frames("camera_3").shape == (5, 240, 320, 3)
    assert episode.array("action")[0].tolist() == [24, 25]
    assert episode.array("robot_eef_pose")[0].tolist() == [-24, -25]
