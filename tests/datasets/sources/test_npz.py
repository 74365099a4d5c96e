import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.frames import painted_frames, read_indices
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError, SkipEpisode
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.sources.npz.source import NPZSource
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.tools.export import export


def content(steps=7):
    """Seven steps, so that `mesh_indices` looks like a column."""
    rng = np.random.default_rng(steps)
    return {
        "episode_idx": 0,
        "uuid": "Lab+0a1b2c3d+2023-05-04-13h-41m-33s",
        "images_exterior": painted_frames(steps),
        "images_wrist": painted_frames(range(100, 100 + steps)),
        "actions": rng.random((steps, 7)),
        "mesh_vertices_2d_exterior": rng.uniform(0, 40, (steps, 7, 2)).astype(np.float32),
        "mesh_vertices_vis_exterior": rng.random((steps, 7)) < 0.5,
        "tracks_exterior": rng.uniform(0, 40, (steps, 20, 2)).astype(np.float32),
        "tracks_vis_exterior": rng.random((steps, 20)) < 0.5,
        "tracks_wrist": rng.uniform(0, 40, (steps, 9, 2)).astype(np.float32),
        "tracks_vis_wrist": rng.random((steps, 9)) < 0.5,
        "mesh_indices": np.arange(7),
    }


def load(tmp_path, arrays, **options):
    np.savez(tmp_path / "episode.npz", **arrays)
    return NPZSource(tmp_path / "episode.npz", **options).load("episode")


def ingest(source, store, *overrides):
    words = ["task=custom", f"source={source}", f"store={store}", "preprocess.previews=0"]
    assert main(["preprocess", *words, *overrides]) == 0
    return EpisodeStore(store)


def test_the_layout_survives_a_store(tmp_path):
    (tmp_path / "in").mkdir()
    np.savez_compressed(tmp_path / "in/episode_000000.npz", **content())
    (episode,) = ingest(tmp_path / "in", tmp_path / "store", "tracker=none")
    assert (episode.cameras, episode.keys) == (["images_exterior", "images_wrist"], ["action"])
    assert episode.track_sets == ["gripper", "imported"]
    export(tmp_path / "store", "npz", tmp_path / "out")
    with np.load(tmp_path / "out/episode_000000.npz") as file:
        assert set(file) == set(content())
        for key, values in content().items():
            np.testing.assert_array_equal(file[key], values, strict=True)


def test_other_data_is_exported_in_the_same_pattern(tmp_path):
    arrays = {"top": painted_frames(20), "state/pose": np.eye(20), "uuid": np.arange(20)}
    (tmp_path / "in").mkdir()
    np.savez(tmp_path / "in/a.npz", **arrays, instruction=b"go", fps=10, split="val")
    (episode,) = ingest(tmp_path / "in", tmp_path / "store", "tracker=klt")
    export(tmp_path / "store", "npz", tmp_path / "out")
    again = open_source(tmp_path / "out/episode_000000.npz").load("episode_000000")
    assert (again.instruction, again.fps, again.split) == ("go", 10, "val")
    assert (again.metadata["uuid"], again.metadata["episode_idx"]) == ("a", 0)
    assert sorted(again.arrays) == ["source_uuid", "state/pose"]
    assert read_indices(again.cameras["images_top"].frames()) == list(range(20))
    tracks = again.tracks["imported"]["images_top"][0]
    np.testing.assert_array_equal(tracks.xy, episode.tracks("top").xy)


def test_folders_are_searched_in_natural_order(tmp_path):
    for name in ("train/e10", "train/e2", "val/é 1"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / name, actions=np.zeros((2, 1)))
    source = open_source(tmp_path)
    assert [ref.id for ref in source.episodes()] == ["train/e2", "train/e10", "val/é 1"]
    assert NPZSource(tmp_path).load("val/é 1").split == "val"


def test_statistics_beside_the_episodes_are_not_an_episode(tmp_path):
    np.savez(tmp_path / "stats.npz", mean=np.zeros(7))
    np.savez(tmp_path / "run_1.npz", state=np.zeros(7))
    assert NPZSource(tmp_path).load("run_1").length == 7
    with pytest.raises(SkipEpisode, match="not an episode"):
        NPZSource(tmp_path).load("stats")


@pytest.mark.parametrize(
    "stored",
    [np.asfortranarray, lambda f: f.transpose(0, 3, 1, 2), lambda f: f.astype(">f4") / 255],
)
def test_frames_in_other_layouts(tmp_path, stored):
    camera = load(tmp_path, {"rgb": stored(painted_frames(5))}).cameras["rgb"]
    np.testing.assert_array_equal(list(camera.frames()), painted_frames(5))


def test_soft_visibility_and_nan_positions(tmp_path):
    arrays = {
        "images_a": painted_frames(1),
        "tracks_a": [[[1, 2], [3, 4], [np.nan, 0]]],
        "tracks_vis_a": [[0.9, 0.1, 1.0]],
    }
    (tracks,) = load(tmp_path, arrays).tracks["imported"]["images_a"]
    assert tracks.visible.tolist() == [[True, False, False]]
    assert np.isfinite(tracks.xy).all()


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return self.marker.touch, ()


def test_nothing_is_unpickled(tmp_path, caplog):
    trap = np.array([Trap(tmp_path / "sprung")] * 7)
    assert "notes" not in load(tmp_path, content() | {"notes": trap}).arrays
    assert "notes is left out" in caplog.text
    with pytest.raises(InputError, match=r"actions in .* pickled"):
        load(tmp_path, content() | {"actions": trap})
    assert load(tmp_path, content() | {"actions": trap}, ignore="actions").arrays == {}
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("key", ["actions", "images_wrist", "tracks_wrist", "tracks_vis_exterior"])
def test_a_count_that_disagrees_fails_the_episode(tmp_path, key):
    with pytest.raises(InputError, match=r"episode\.npz.*(5 rows|\(5, 20\))"):
        load(tmp_path, content() | {key: content()[key][:-2]})


def test_an_absurd_shape_is_refused_before_it_is_allocated(tmp_path):
    header = io.BytesIO()
    declared = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, declared)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("actions.npy", header.getvalue())
    with pytest.raises(InputError, match=r"declares \(1000000, 1000000\)"):
        NPZSource(tmp_path).load("a")


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "a.npz").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="Git LFS"):
        open_source(tmp_path).load("a")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@settings(max_examples=100)
@given(data=st.data())
def test_damage_never_changes_a_value_in_silence(tmp_path_factory, save, data):
    frames, actions = painted_frames(3, (8, 12)), np.arange(6.0).reshape(3, 2)
    save(buffer := io.BytesIO(), images_a=frames, actions=actions)
    damaged = bytearray(buffer.getvalue())
    position = data.draw(st.integers(0, len(damaged) - 1))
    if data.draw(st.booleans()):
        del damaged[position:]
    else:
        damaged[position] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(damaged)
    try:
        episode = NPZSource(path).load("damaged")
        read = list(episode.cameras["images_a"].frames())
    except InputError as error:
        assert "damaged.npz" in str(error)
    else:
        np.testing.assert_array_equal(read, frames)
        np.testing.assert_array_equal(episode.arrays["action"], actions)


@pytest.mark.parametrize("folder", ["valid", "validation", "train/val"])
def test_the_nearest_folder_that_is_named_for_a_split_counts(tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    np.savez(tmp_path / folder / "0.npz", actions=np.zeros((3, 2)))
    assert NPZSource(tmp_path).load(f"{folder}/0").split == "val"
