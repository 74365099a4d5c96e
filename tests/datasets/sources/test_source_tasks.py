"""Sources taken through the command line into a store."""

import numpy as np
import pytest

from support.buffers import write_buffer
from support.commands import stage
from support.frames import read_indices
from support.hdf5 import counter, frames, jpegs, write_aloha, write_libero, write_robomimic
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.store import EpisodeStore


def ingest(task, source, store, *overrides):
    words = [f"task={task}", f"source={source}", f"store={store}", "tracker=none"]
    return stage("preprocess", *words, *overrides)


def test_robomimic(tmp_path):
    source = write_robomimic(tmp_path / "lift.hdf5", masks={"valid": ["demo_1"]})
    assert ingest("robomimic", source, tmp_path / "store") == 0
    episode = EpisodeStore(tmp_path / "store")[1]
    assert list(episode.cameras) == ["obs/agentview_image"]
    assert np.array_equal(episode.frames("obs/agentview_image"), frames(1, 6))
    assert np.array_equal(episode.array("action"), counter(1, 6, 7))
    assert (episode.split, "states" in episode.keys) == ("val", False)


def test_libero(tmp_path):
    source = write_libero(tmp_path / "task_demo.hdf5")
    assert ingest("libero", source, tmp_path / "store") == 0
    episode = EpisodeStore(tmp_path / "store")[1]
    assert np.array_equal(episode.frames("obs/agentview_rgb"), frames(1, 5))
    assert np.array_equal(episode.array("action"), counter(1, 6, 7)[1:])
    assert (episode.instruction, episode.fps) == ("open the drawer", 20)


def test_jpegs_are_stored_untouched(tmp_path):
    source = write_libero(tmp_path / "task_demo.hdf5", [4], cosmos=True)
    assert ingest("custom", source, tmp_path / "store") == 0
    files = [path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert any(b"".join(jpegs(frames(0, 4))) in content for content in files)


def test_aloha_with_a_truncated_file_that_is_then_restored(tmp_path, capfd, caplog):
    source, store = tmp_path / "mes démos", tmp_path / "store"
    paths = [write_aloha(source / f"episode_{k}.hdf5", k, images="padded") for k in range(3)]
    content = paths[1].read_bytes()
    paths[1].write_bytes(content[:3000])

    def first_frames():
        camera = "observations/images/cam_high"
        return [read_indices(episode.frames(camera))[0] for episode in EpisodeStore(store)]

    assert ingest("aloha", source, store) == 3
    assert "episode_1.hdf5 is damaged" in "".join(capfd.readouterr()) + caplog.text
    assert first_frames() == [0, 200]
    paths[1].write_bytes(content)
    assert ingest("aloha", source, store) == 0
    assert first_frames() == [0, 100, 200]


def test_a_filter_is_widened_and_narrowed_on_one_store(tmp_path):
    source, store = write_buffer(tmp_path / "b.zarr"), tmp_path / "store"
    for shortest, lengths in [(6, [7]), (1, [5, 7, 4]), (5, [5, 7])]:
        assert ingest("custom", source, store, f"++mapping.episodes.min_length={shortest}") == 0
        assert [len(episode) for episode in EpisodeStore(store)] == lengths


def test_a_wrong_mapping_stops_before_a_store_records_it(tmp_path):
    source, store = write_buffer(tmp_path / "b.zarr"), tmp_path / "store"
    assert ingest("custom", source, store, "++mapping.cameras=[image]") == 2
    assert ingest("custom", source, store, "++mapping.cameras=[img]") == 0


def test_pushts_shape_meta(tmp_path):
    obs = "{image:{shape:[3,24,48],type:rgb},agent_pos:{shape:[2],type:low_dim}}"
    override = f"++mapping.shape_meta={{obs:{obs},action:{{shape:[2]}}}}"
    assert ingest("custom", write_buffer(tmp_path / "b.zarr"), tmp_path / "store", override) == 0
    episode = EpisodeStore(tmp_path / "store")[1]
    assert episode.frames("image").shape == (7, 24, 48, 3)
    assert episode.array("agent_pos")[0].tolist() == [5, 105]


# The folder, its format, and its episodes and steps as its own documentation gives them.
# test_real_video_data.py has the videos and the other LeRobot data sets, frame by frame.
REAL_DATA = [
    ("pusht", "replay_buffer", 206, 25650),
    ("rlds/bridge", "rlds", 50, 500),
    ("droid/rlds", "rlds", 8, 593),
    ("lerobot/v3-bridge", "lerobot", 1, 29),
    ("lerobot/v3-images", "lerobot", 3, 38),
    ("hdf5/droid-raw", "hdf5", 1, 435),
    ("hdf5/mbodied", "hdf5", 2, 16),
]


@pytest.mark.parametrize(("folder", "format", "episodes", "steps"), REAL_DATA)
def test_every_real_data_set_ingests(real_data, tmp_path, folder, format, episodes, steps):
    assert ingest("custom", real_data / folder, tmp_path / "store") == 0
    store = EpisodeStore(tmp_path / "store")
    assert (len(store), sum(map(len, store))) == (episodes, steps)
    source = open_source(real_data / folder)
    assert source.format == format
    stored = store[len(store) - 1]
    original = source.load(stored.id)
    assert sorted(stored.cameras) == sorted(original.cameras)
    for key, values in original.arrays.items():
        np.testing.assert_array_equal(stored.array(key), values)
    for name, camera in original.cameras.items():
        error = np.abs(stored.frames(name, [0])[0].astype(int) - next(camera.frames()))
        assert error.mean() < 5  # JPEG at most
