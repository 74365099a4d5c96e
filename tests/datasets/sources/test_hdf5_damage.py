import os

import h5py
import numpy as np
import pytest

from support.frames import read_indices
from support.hdf5 import (
    counter,
    frames,
    jpegs,
    padded,
    write_aloha,
    write_recording,
    write_robomimic,
    write_tree,
)
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import MappingError, apply_mapping, open_source
from trackpolicy.datasets.video import write_video


def outcomes(path, **options):
    """For each episode, its length after reading every frame, or why it failed."""
    source = open_source(path, **options)

    def outcome(ref):
        try:
            episode = source.load(ref.id)
            for camera in episode.cameras.values():
                assert len(list(camera.frames())) == episode.length
            return episode.length
        except InputError as error:
            return str(error)

    return [outcome(ref) for ref in source.episodes()]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: b"", "is empty"),
        (lambda content: b"<html>", "no HDF5 file"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_file_fails_alone(tmp_path, damage, message):
    paths = [write_aloha(tmp_path / f"episode_{k}.hdf5", k) for k in range(3)]
    paths[1].write_bytes(damage(paths[1].read_bytes()))
    first, second, third = outcomes(tmp_path)
    assert first == third == 6
    assert "episode_1.hdf5" in second
    assert message in second


@pytest.mark.parametrize("key", ["actions", "obs/agentview_image", "obs/robot0_eef_pos"])
def test_a_short_dataset_fails_its_demo(tmp_path, key):
    with h5py.File(write_robomimic(tmp_path / "f.h5"), "a") as file:
        file[f"data/demo_1/{key}"] = file["data/demo_1"].pop(key)[:3]
    first, second, third = outcomes(tmp_path)
    assert (first, third) == (4, 5)
    assert "cannot be matched" in second


def test_wrong_totals_get_one_warning(tmp_path, caplog):
    with h5py.File(write_robomimic(tmp_path / "f.h5"), "a") as file:
        for demo in file["data"].values():
            demo.attrs["num_samples"] = 10**15
    assert outcomes(tmp_path) == [4, 6, 5]
    assert len(caplog.messages) == 1


def test_a_faster_sensor_is_left_out_with_a_warning(tmp_path, caplog):
    tree = {"action": counter(0, 5, 2), "obs/force": counter(0, 500, 6)}
    assert list(open_source(write_tree(tmp_path / "f.h5", tree)).load("f.h5").arrays) == ["action"]
    assert "500 rows for 5 steps, so it is left out" in caplog.text


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("damage", [lambda jpeg: jpeg[:-40], lambda jpeg: b"\0"])
def test_a_bad_jpeg_names_its_frame(tmp_path, row, damage):
    encoded = jpegs(frames(0, 4))
    encoded[row] = damage(encoded[row])
    (message,) = outcomes(write_tree(tmp_path / "f.h5", {"top": padded(encoded)}))
    assert f"Frame {row} of {tmp_path}/f.h5:/top is damaged" in message


def test_a_jpeg_of_absurd_size_is_not_decoded(tmp_path):
    (jpeg,) = jpegs(frames(0, 1))
    at = jpeg.index(b"\xff\xc0") + 5
    huge = jpeg[:at] + b"\xf0\x00\xf0\x00" + jpeg[at + 4 :]
    assert "61440x61440" in outcomes(write_tree(tmp_path / "f.h5", {"top": [huge]}))[0]


def test_a_corrupt_chunk(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        top = file.create_dataset("top", data=frames(0, 4), chunks=(1, 48, 96, 3), compression=1)
        top.id.write_direct_chunk((2, 0, 0, 0), b"not deflate")
    assert "is damaged in rows" in outcomes(tmp_path)[0]


@pytest.mark.parametrize("chunks", [(1, 48, 96, 3), (1, 24, 48, 1), None])
def test_frames_that_were_never_written_are_not_black(tmp_path, chunks):
    with h5py.File(write_tree(tmp_path / "f.h5", {"action": counter(0, 6, 2)}), "a") as file:
        top = file.create_dataset("top", (6, 48, 96, 3), np.uint8, chunks=chunks)
        if chunks:
            top[:4] = frames(0, 4)
    assert f"Row {4 if chunks else 0} of" in outcomes(tmp_path)[0]


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**12, 7), "steps"), ((5, 10**6, 10**6, 3), "pixels"), ((5, 10**12), "GiB")],
)
@pytest.mark.parametrize("key", ["x", "observation/x"])
def test_absurd_shapes_are_refused_unread(tmp_path, shape, message, key):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset(key, shape, np.uint8, chunks=True)
    assert message in outcomes(tmp_path)[0]


@pytest.mark.parametrize(("size", "message"), [(9, "only 4 rows"), (0, "no steps"), (-1, "steps")])
def test_a_recordings_size_must_be_possible(tmp_path, size, message):
    write_recording(tmp_path / "f.h5", size, {"observation/image": frames(0, 3)})
    assert message in outcomes(tmp_path)[0]


def test_a_recording_with_part_of_its_action_omitted(tmp_path):
    write_recording(tmp_path / "f.h5", 5, {"action/a": np.ones(5), "action/b": np.ones(2)})
    assert "action/b has 2 rows" in outcomes(tmp_path)[0]
    assert outcomes(tmp_path, ignore=["action/b"]) == [5]


def test_links_inside_the_source_are_followed(tmp_path):
    part = write_tree(tmp_path / "a/part.h5", {"top": frames(1, 3)})
    link = h5py.ExternalLink("../a/part.h5", "top")
    write_tree(tmp_path / "b/f.h5", {"action": counter(0, 3, 2), "top": link})
    (ref,) = (source := open_source(tmp_path)).episodes()
    assert read_indices(source.load(ref.id).cameras["top"].frames()) == [100, 101, 102]
    os.utime(part, ns=(1, 1))
    assert source.episodes()[0].stamp != ref.stamp


@pytest.mark.parametrize("way", ["link", "absolute", "chain", "virtual", "storage", "video"])
def test_nothing_is_read_from_outside_the_source(tmp_path, way):
    outside = write_tree(tmp_path / "outside.h5", {"x": np.ones((6, 1))})
    path = write_aloha(tmp_path / "set/f.h5", images="../v.mp4" if way == "video" else "raw")
    with h5py.File(path, "a") as file:
        if way in ("link", "absolute"):
            file["x"] = h5py.ExternalLink("../outside.h5" if way == "link" else outside, "x")
        elif way == "chain":
            write_tree(tmp_path / "set/hop", {"x": h5py.ExternalLink("../outside.h5", "x")})
            file["x"] = h5py.ExternalLink("hop", "x")
        elif way == "virtual":
            layout = h5py.VirtualLayout((6, 1), float)
            layout[:] = h5py.VirtualSource(outside, "x", (6, 1))
            file.create_virtual_dataset("x", layout)
        elif way == "storage":
            file.create_dataset("x", (6,), np.uint8, external=[(outside, 0, 6)])
    (message,) = outcomes(tmp_path / "set")
    assert ("in other files" if way in ("virtual", "storage") else "outside its folder") in message


def test_a_broken_link_to_a_demo_is_listed(tmp_path):
    with h5py.File(write_robomimic(tmp_path / "f.h5", [4]), "a") as file:
        file["data/demo_1"] = h5py.SoftLink("/gone")
    first, second = outcomes(tmp_path)
    assert (first, "damaged" in second) == (4, True)


def test_cameras_without_any_video_are_left_out_unless_asked_for(tmp_path, caplog):
    for k in range(3):
        write_aloha(tmp_path / f"{k}.h5", images=f"{k}.mp4")
    assert outcomes(tmp_path) == [6, 6, 6]
    assert caplog.text.count("cam_high has no files") == 1
    with pytest.raises(MappingError, match="no camera"):
        apply_mapping(open_source(tmp_path), cameras=["observations/images/cam_high"]).load("0.h5")


def test_a_missing_or_short_video_fails_its_episode(tmp_path):
    for k in range(3):
        write_aloha(tmp_path / f"{k}.h5", images=f"{k}.mp4")
    before = open_source(tmp_path).episodes()
    write_video(tmp_path / "1.mp4", frames(0, 4), fps=50)
    write_video(tmp_path / "2.mp4", frames(0, 6), fps=50)
    missing, short, sound = outcomes(tmp_path)
    assert "0.mp4 is missing" in missing
    assert "1.mp4 has 4 rows, but its episode has 6" in short
    assert sound == 6
    assert set(open_source(tmp_path).episodes()) & set(before) == {before[0]}


def test_empty_datasets_are_absent_sensors(tmp_path):
    tree = {"action/joints": counter(0, 5, 2), "action/force": np.zeros(0), "state/x": np.zeros(0)}
    episode = open_source(write_tree(tmp_path / "f.h5", tree)).load("f.h5")
    assert np.array_equal(episode.arrays["action"], counter(0, 5, 2))


def test_a_missing_compression_plugin_is_named(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        data = file.create_dataset("x", (4,), "u1", compression=300, allow_unknown_filter=True)
        data.id.write_direct_chunk((0,), b"1234")
    assert "needs a plug-in" in outcomes(tmp_path)[0]
