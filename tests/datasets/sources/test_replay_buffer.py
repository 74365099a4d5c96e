import itertools
import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import zarr

from support.buffers import edit_json, write_buffer, zip_folder
from support.frames import painted_frames, read_indices
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.sources.replay_buffer.zarr_tree import ZarrTree


def pixels(source, episode_id):
    return np.stack(list(source.load(episode_id).cameras["img"].frames()))


def all_pixels(source):
    return np.concatenate([pixels(source, ref.id) for ref in source.episodes()])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("container", ["folder", "parent", "zip", "zipped folder"])
def test_every_container_gives_the_same_episodes(tmp_path, zarr_format, container):
    path = write_buffer(tmp_path / "données brutes" / "b.zarr", zarr_format=zarr_format)
    if "zip" in container:
        path = zip_folder(path, tmp_path / "b.zip", "" if container == "zip" else "x/b.zarr/")
    source = open_source(path.parent if container == "parent" else path)

    listing = [(ref.id, ref.length) for ref in source.episodes()]
    assert listing == [("episode_0", 5), ("episode_1", 7), ("episode_2", 4)]
    assert np.array_equal(all_pixels(source), painted_frames(16))
    episode = pickle.loads(pickle.dumps(source)).load("episode_1")
    assert sorted(episode.arrays) == ["action", "state"]
    assert episode.arrays["action"][:, 0].tolist() == list(range(5, 12))


def test_sharded_arrays(tmp_path):
    path = write_buffer(tmp_path / "b", zarr_format=3, chunk=2, shards=(8, 48, 96, 3))
    assert np.array_equal(all_pixels(open_source(path)), painted_frames(16))


@pytest.mark.parametrize(
    "stored",
    [
        lambda frames: frames.astype(np.float32),
        lambda frames: frames.astype(np.float32) / 255,
        lambda frames: np.abs(frames - 0.25),
        lambda frames: np.moveaxis(frames, -1, 1),
        lambda frames: np.concatenate([frames, frames[..., :1]], axis=-1),
    ],
    ids=["0-255", "0-1", "fractions", "channels first", "alpha"],
)
def test_other_pixel_layouts_come_out_exactly(tmp_path, stored):
    frames = np.random.default_rng(0).integers(0, 256, (16, 12, 10, 3), np.uint8)
    result = all_pixels(open_source(write_buffer(tmp_path / "b", images=stored(frames))))
    assert result.dtype == np.uint8
    assert np.array_equal(result, frames)


def test_a_point_map_is_no_camera(tmp_path):
    points = np.random.default_rng(0).normal(size=(16, 12, 10, 3))
    episode = open_source(write_buffer(tmp_path / "b", images=points)).load("episode_0")
    assert not episode.cameras
    assert np.array_equal(episode.arrays["img"], points[:5])


def test_nan_pixels_are_refused(tmp_path):
    frames = painted_frames(16).astype(np.float32)
    frames[6, 0, 0] = np.nan
    with pytest.raises(InputError, match="pixels from nan"):
        pixels(open_source(write_buffer(tmp_path / "b", images=frames)), "episode_1")


def test_neighbouring_episodes_share_a_decoded_chunk(tmp_path, monkeypatch):
    source = open_source(write_buffer(tmp_path / "b", images=painted_frames(16).astype("f4")))
    reads, read = Counter(), ZarrTree.read
    monkeypatch.setattr(
        ZarrTree, "read", lambda tree, key, part: reads.update([key]) or read(tree, key, part)
    )
    all_pixels(source)
    assert len(reads) == 12
    assert set(reads.values()) == {1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, r"img/3\.0\.0\.0 is missing"),
        (b"not a chunk at all", "damaged in rows 12 to 15"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_chunk_fails_only_its_episode(tmp_path, content, message):
    chunk = write_buffer(tmp_path / "b") / "data/img/3.0.0.0"
    chunk.unlink() if content is None else chunk.write_bytes(content)
    source = open_source(tmp_path / "b")
    assert read_indices(pixels(source, "episode_1")) == list(range(5, 12))
    with pytest.raises(InputError, match=message):
        pixels(source, "episode_2")


def test_chunks_that_zarr_3_omits_are_zeros_but_never_black_frames(tmp_path, caplog):
    path = write_buffer(tmp_path / "b", zarr_format=3)
    zarr.open_group(path)["data"].create_array("stage", data=np.zeros(16, int), chunks=(4,))
    (path / "data/img/c/3/0/0/0").unlink()
    source = open_source(path)
    assert [source.load(f"episode_{k}").arrays["stage"].any() for k in range(3)] == [False] * 3
    assert caplog.text.count("is absent") == 1
    with pytest.raises(InputError, match="is missing"):
        pixels(source, "episode_2")


def test_stamps_change_with_an_episodes_own_chunks(tmp_path):
    path = write_buffer(tmp_path / "b")
    before = open_source(path).episodes()
    zarr.open_group(path)["data/action"][13] = 7
    os.utime(path / "data/action/3.0", ns=(1, 1))
    after = open_source(path).episodes()
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False]


def test_pickled_arrays_are_refused_but_can_be_ignored(tmp_path):
    path = write_buffer(tmp_path / "b")
    pickled = {"dtype": "|O", "filters": [{"id": "pickle", "protocol": 5}]}
    edit_json(path / "data/state/.zarray", lambda content: content.update(pickled))
    with pytest.raises(InputError, match="state is pickled"):
        open_source(path)
    assert list(open_source(path, ignore=["state"]).load("episode_0").arrays) == ["action"]


@pytest.mark.parametrize(
    ("ends", "message"),
    [([5, 3, 16], "rising"), ([5, 12, 99], "has 16 rows"), ([5, 12, 10**15], "steps")],
)
def test_bad_episode_ends(tmp_path, ends, message):
    zarr.open_group(write_buffer(tmp_path / "b"))["meta/episode_ends"][:] = ends
    with pytest.raises(InputError, match=message):
        source = open_source(tmp_path / "b")
        source.load(source.episodes()[-1].id)


def test_an_absurd_frame_size_is_refused(tmp_path):
    shape = {"shape": [16, 10**6, 10**6, 3]}
    edit_json(write_buffer(tmp_path / "b") / "data/img/.zarray", lambda meta: meta.update(shape))
    with pytest.raises(InputError, match="GiB"):
        open_source(tmp_path / "b")


def test_an_array_without_its_description_is_not_passed_over(tmp_path):
    (write_buffer(tmp_path / "b") / "data/img/.zarray").unlink()
    with pytest.raises(InputError, match="img has lost its metadata"):
        open_source(tmp_path / "b")


def test_a_truncated_zip_is_named(tmp_path):
    path = zip_folder(write_buffer(tmp_path / "b"), tmp_path / "b.zarr.zip")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="cut short"):
        open_source(path)


@pytest.fixture
def jpeg2k_zip(tmp_path):
    imagecodecs = pytest.importorskip("imagecodecs")
    path = write_buffer(tmp_path / "b", chunk=1)
    for row, frame in enumerate(painted_frames(16)):
        (path / f"data/img/{row}.0.0.0").write_bytes(imagecodecs.jpeg2k_encode(frame, level=50))
    codec = {"id": "imagecodecs_jpeg2k", "level": 50, "verbose": 0, "option_of_a_fork": 1}
    edit_json(path / "data/img/.zarray", lambda content: content.update(compressor=codec))
    return zip_folder(path, tmp_path / "b.zarr.zip")


def test_imagecodecs_zip_in_a_fresh_process(jpeg2k_zip, tmp_path):
    script = (
        "import sys, numpy; from trackpolicy.datasets.sources import open_source; "
        "camera = open_source(sys.argv[1]).load('episode_1').cameras['img']; "
        "numpy.save(sys.argv[2], list(camera.frames()))"
    )
    subprocess.run([sys.executable, "-c", script, jpeg2k_zip, tmp_path / "out.npy"], check=True)
    frames = np.load(tmp_path / "out.npy")
    assert read_indices(frames) == list(range(5, 12))
    assert np.abs(frames.astype(int) - painted_frames(range(5, 12))).mean() < 2


def test_missing_imagecodecs_is_named(jpeg2k_zip, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs.numcodecs", None)
    with pytest.raises(InputError, match=r"needs imagecodecs.*\[codecs\]"):
        open_source(jpeg2k_zip)


def test_real_pusht_matches_stock_zarr(real_data):
    path = real_data / "pusht/pusht_cchi_v7_replay.zarr"
    source, root = open_source(path), zarr.open_group(path, mode="r")
    refs = source.episodes()
    assert (len(refs), sum(ref.length for ref in refs)) == (206, 25650)
    bounds = list(itertools.pairwise([0, *root["meta/episode_ends"][:]]))
    for k in (0, 1, 117, 205):
        rows, episode = slice(*bounds[k]), source.load(refs[k].id)
        assert np.array_equal(pixels(source, refs[k].id), root["data/img"][rows])
        assert sorted(episode.arrays) == ["action", "keypoint", "n_contacts", "state"]
        for key, values in episode.arrays.items():
            assert np.array_equal(values, root["data"][key][rows])


def test_a_lost_chunk_of_readings_is_told_from_a_pause(tmp_path):
    path = write_buffer(tmp_path / "b", zarr_format=3)
    speed = np.ones((16, 2), np.float32)
    speed[11:] = 0
    for name, values in {"speed": speed, "pose": speed + 1}.items():
        zarr.open_group(path)["data"].create_array(name, data=values, chunks=(4, 2))
    assert not (path / "data/speed/c/3/0").exists()
    assert not open_source(path).load("episode_2").arrays["speed"].any()

    (path / "data/pose/c/3/0").unlink()
    assert open_source(path).load("episode_1").arrays["pose"].all()
    with pytest.raises(InputError, match="pose/c/3/0 is missing"):
        open_source(path).load("episode_2")
