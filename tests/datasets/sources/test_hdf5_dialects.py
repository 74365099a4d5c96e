import json
import shutil
import subprocess
import sys

import cv2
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
    write_libero,
    write_recording,
    write_robomimic,
    write_tree,
)
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.video import write_video


def load_all(path, **options):
    """Each from a source that has listed nothing, as a worker's has not."""
    refs = open_source(path, **options).episodes()
    source = open_source(path, **options)
    episodes = {ref.id: source.load(ref.id) for ref in refs}
    assert all(ref.length in (None, episodes[ref.id].length) for ref in refs)
    return episodes


def load_one(path, **options):
    (episode,) = load_all(path, **options).values()
    return episode


def pixels(episode, camera):
    return np.stack(list(episode.cameras[camera].frames()))


def assert_shows(episode, camera, k):
    """The right frames, upright and in RGB, up to compression."""
    found, expected = pixels(episode, camera), frames(k, episode.length)
    assert read_indices(found) == read_indices(expected)
    assert np.abs(found.astype(int) - expected).mean() < 6


def test_robomimic(tmp_path, caplog):
    masks = {"train": ["demo_0", "demo_10"], "valid": ["demo_2"], "best": ["demo_10", "demo_99"]}
    path = write_robomimic(tmp_path / "lift.hdf5", range(3, 14), masks)
    episodes = load_all(path)
    assert list(episodes) == [f"lift.hdf5/data/demo_{k}" for k in range(11)]
    assert [episode.split for episode in episodes.values()][:3] == ["train", None, "val"]

    episode = episodes["lift.hdf5/data/demo_10"]
    assert np.array_equal(pixels(episode, "obs/agentview_image"), frames(10, 13))
    assert np.array_equal(episode.arrays["action"], counter(10, 13, 7))
    assert {"states", "rewards", "next_obs/object"} < episode.arrays.keys()
    assert (episode.fps, episode.instruction) == (20, None)
    assert sorted(episode.metadata["masks"]) == ["best", "train"]
    assert "model_file" not in json.dumps(episode.metadata)
    assert "demo_99" in caplog.text


def test_libero_is_turned_upright(tmp_path, caplog):
    episodes = load_all(write_libero(tmp_path / "task_demo.hdf5"))
    for k, episode in enumerate(episodes.values()):
        assert np.array_equal(pixels(episode, "obs/eye_in_hand_rgb"), frames(k, episode.length))
        assert (episode.instruction, episode.fps) == ("open the drawer", 20)
    assert caplog.text.count("upside down") == 1


@pytest.mark.parametrize("name", ["KITCHEN_SCENE10_lift_the_pot", "lift_the_pot"])
def test_cosmos_libero_passes_its_jpegs_through(tmp_path, name):
    episode = load_one(write_libero(tmp_path / f"{name}_demo.hdf5", [4], cosmos=True))
    assert list(episode.cameras["obs/agentview_rgb_jpeg"].read()) == jpegs(frames(0, 4))
    assert_shows(episode, "obs/agentview_rgb_jpeg", 0)
    assert episode.instruction == "lift the pot"


def test_cosmos_rollout(tmp_path):
    tree = {"primary_images_jpeg": jpegs(frames(1, 5)), "actions": counter(1, 5, 7)}
    episode = load_one(write_tree(tmp_path / "r.h5", tree, task_description="wipe", success=True))
    assert_shows(episode, "primary_images_jpeg", 1)
    assert (episode.instruction, episode.metadata["success"]) == ("wipe", True)


@pytest.mark.parametrize("images", ["raw", "padded", "../videos/0.mp4"])
def test_aloha(tmp_path, images):
    (tmp_path / "videos").mkdir()
    write_video(tmp_path / "videos/0.mp4", frames(3, 2), fps=50)
    write_aloha(tmp_path / "train/episode_0.hdf5", k=3, steps=2, images=images)
    episode = load_one(tmp_path)
    assert sorted(episode.arrays) == ["action", "observations/qpos", "observations/qvel"]
    assert len(episode.cameras) == 2
    assert_shows(episode, "observations/images/cam_high", 3)
    assert (episode.fps, episode.split) == (50, "train")
    # A live camera gives RGB already, so a policy must not repeat the swap.
    assert not episode.cameras["observations/images/cam_high"].transform.swap_channels


def test_the_jpeg_channel_order_can_be_set(tmp_path):
    tree = {"observations/images/top": padded(jpegs(frames(0, 3))), "action": counter(0, 3, 2)}
    episode = load_one(write_tree(tmp_path / "e.h5", tree), swap_jpeg_channels=False)
    assert list(episode.cameras["observations/images/top"].read()) == jpegs(frames(0, 3))


@pytest.mark.parametrize("closed", [True, False])
def test_mbodied(tmp_path, closed, caplog):
    leaves = {
        "observation/image": frames(0, 5),
        "observation/instruction": ["pliez la serviette à côté"] * 5,
        "action/arm/position": counter(0, 5, 3),
        "state/joints": [json.dumps([step, 0.5]) for step in range(5)],
        "state/hands": [json.dumps([{"grip": step}, [1, 2]]) for step in range(5)],
        "supervision/reward": np.ones(2),
    }
    with h5py.File(write_recording(tmp_path / "r.h5", 5, leaves, closed), "a") as file:
        file["state/joints"].attrs["tuple_length"] = file["state/hands"].attrs["tuple_length"] = 2
    episode = load_one(tmp_path)
    assert np.array_equal(pixels(episode, "observation/image"), frames(0, 5))
    assert np.array_equal(episode.arrays["action"], counter(0, 5, 3))
    assert episode.arrays["state/joints"].tolist() == [[step, 0.5] for step in range(5)]
    assert episode.arrays["state/hands/0/grip"].tolist() == list(range(5))
    assert episode.instruction == "pliez la serviette à côté"
    assert "supervision/reward" not in episode.arrays
    assert "supervision/reward has 2 rows for 5 steps" in caplog.text
    assert ("no `size` attribute" in caplog.text) != closed


def test_folders_in_natural_order_with_splits(tmp_path):
    root = tmp_path / "val" / "mes démos"  # a split's name above the source does not count
    names = ["day 2/e.he5", "day 10/train/e2.H5", "day 10/train/e10.hdf5", "val/e.h5"]
    for k, name in enumerate(names):
        write_aloha(root / name, k, steps=2)
    (root / "val/again").symlink_to(root)
    episodes = load_all(root)
    assert list(episodes) == names
    assert [episode.split for episode in episodes.values()] == [None, "train", "train", "val"]
    assert list(load_all(shutil.move(root / "day 10", tmp_path / "b"))) == [
        "train/e2.H5",
        "train/e10.hdf5",
    ]


def test_an_unknown_layout(tmp_path):
    records = np.zeros(5, [("force", ">f4", 3), ("mode", "S4")])
    records["force"], records["mode"] = counter(0, 5, 3), b"free"
    depth = np.arange(5 * 6 * 8, dtype=np.uint16).reshape(5, 6, 8) * 200
    tree = {
        "cameras/0/rgb": np.moveaxis(frames(0, 5), -1, 1),
        "cameras/0/intrinsics": np.eye(3),
        "cameras/1/rgb": [cv2.imencode(".png", frame[..., ::-1])[1] for frame in frames(1, 5)],
        "cameras/1/depth": [cv2.imencode(".png", frame)[1] for frame in depth],
        "cameras/2/rgb": np.array(jpegs(frames(2, 5))),
        "stereo": np.stack([frames(3, 5), frames(4, 5)], axis=1),
        "sensor": records,
        "state": counter(0, 5, 2),
        "timestamp": 1.7e9 + np.arange(5) / 4,
        "meta/language_instruction": "stack",
    }
    with h5py.File(write_tree(tmp_path / "log.h5", tree, fps=4, size=2), "a") as file:
        file["state"].attrs["names"] = ["hip", "knee"]
        file["cameras/0/back"] = h5py.SoftLink("/cameras")
    episode = load_one(tmp_path)
    cameras = ["cameras/0/rgb", "cameras/1/rgb", "cameras/2/rgb", "stereo/0", "stereo/1"]
    assert list(episode.cameras) == cameras
    for k, camera in enumerate(cameras):
        assert_shows(episode, camera, k)
    assert np.array_equal(episode.arrays["cameras/1/depth"], depth)
    assert np.array_equal(episode.arrays["sensor/force"], records["force"])
    assert episode.arrays["sensor/force"].dtype.isnative
    assert episode.arrays["sensor/mode"].tolist() == ["free"] * 5
    assert episode.columns == {"state": ["hip", "knee"]}
    assert episode.metadata["cameras/0/intrinsics"] == np.eye(3).tolist()
    assert episode.timestamps.tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert (episode.instruction, episode.fps, "action" in episode.arrays) == ("stack", 4, False)


@pytest.mark.parametrize(
    ("group", "options"),
    [
        ("traj_{}", {}),
        ("{}", {}),
        ("episodes/take-{}-left", {}),
        ("pour/train/episode_{}", {}),
        ("sessions/take{}", {"groups": "sessions/*"}),
    ],
)
def test_episodes_in_groups_with_a_final_observation(tmp_path, caplog, group, options):
    tree = {"stats/mean": np.zeros(7)}
    for k in (2, 10):
        tree[f"{group.format(k)}/actions"] = counter(k, 4, 7)
        tree[f"{group.format(k)}/obs/rgb"] = frames(k, 5)
    episodes = load_all(write_tree(tmp_path / "f.h5", tree), **options)
    assert list(episodes) == [f"f.h5/{group.format(k)}" for k in (2, 10)]
    assert np.array_equal(pixels(episodes[f"f.h5/{group.format(10)}"], "obs/rgb"), frames(10, 4))
    assert caplog.text.count("one row too many") == 1
    assert all(episode.metadata["row_counts"] == {"obs/rgb": 5} for episode in episodes.values())


@pytest.mark.parametrize(
    "boundaries",
    [{"episode_ends": np.array([3, 8])}, {"terminals": np.arange(8) == 2, "timeouts": np.zeros(8)}],
)
def test_episodes_end_to_end(tmp_path, boundaries):
    tree = {"actions": counter(0, 8, 2), "rgb": frames(0, 8), **boundaries}
    first, second = load_all(write_tree(tmp_path / "f.h5", tree)).values()
    assert read_indices(pixels(first, "rgb")) == [0, 1, 2]
    assert read_indices(pixels(second, "rgb")) == second.arrays["action"][:, 0].tolist()
    assert second.length == 5


def test_raw_droid_with_its_videos(tmp_path):
    tree = {
        "action/cartesian_position": counter(0, 6, 6),
        "action/gripper_position": np.ones(6),
        "observation/timestamp/control/step_start": np.arange(6) * 70,
    }
    (tmp_path / "recordings/MP4").mkdir(parents=True)
    for name in ("123.mp4", "123-stereo.mp4"):
        write_video(tmp_path / "recordings/MP4" / name, frames(0, 5), fps=60)
    episode = load_one(write_tree(tmp_path / "trajectory.h5", tree))
    assert (list(episode.cameras), episode.length, episode.fps) == (
        ["observation/image/123"],
        5,
        15,
    )
    assert_shows(episode, "observation/image/123", 0)


def leaves_of(file):
    names = []
    file.visit(names.append)
    return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def test_real_raw_droid(real_data):
    episode = load_one(real_data / "hdf5/droid-raw")
    with h5py.File(real_data / "hdf5/droid-raw/trajectory.h5") as file:
        leaves = leaves_of(file)
    assert episode.arrays.keys() == {"action", *leaves}
    assert all(np.array_equal(episode.arrays[key], values) for key, values in leaves.items())
    command = [leaves["action/cartesian_position"], leaves["action/gripper_position"]]
    assert np.array_equal(episode.arrays["action"], np.column_stack(command))
    assert (episode.length, episode.timestamps[1], episode.metadata["success"]) == (
        435,
        0.071,
        True,
    )
    assert episode.instruction.startswith("Move object")


@pytest.mark.parametrize(
    ("name", "steps", "parts"),
    [
        ("with_state.h5", 5, "arm/position arm/rotation gripper"),
        ("with_supervision.h5", 11, "pose/x pose/y pose/z pose/roll pose/pitch pose/yaw grasp"),
    ],
)
@pytest.mark.parametrize("closed", [True, False])
def test_real_mbodied(real_data, tmp_path, name, steps, parts, closed):
    with h5py.File(
        shutil.copyfile(real_data / "hdf5/mbodied" / name, tmp_path / name), "a"
    ) as file:
        leaves = {key: values[:steps] for key, values in leaves_of(file).items()}
        if not closed:
            del file.attrs["size"]
    episode = load_one(tmp_path)
    assert np.array_equal(pixels(episode, "observation/image"), leaves.pop("observation/image"))
    assert episode.instruction == leaves.pop("observation/instruction")[0].decode()
    assert all(np.array_equal(episode.arrays[key], values) for key, values in leaves.items())
    joined = np.column_stack([leaves[f"action/{part}"] for part in parts.split()])
    assert np.array_equal(episode.arrays["action"], joined)


def test_a_compression_plugin_in_a_fresh_process(tmp_path):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("action", data=np.ones((500, 2)), **hdf5plugin.Zstd())
    script = (
        "import sys; from trackpolicy.datasets.sources import open_source; "
        "print(open_source(sys.argv[1]).load('f.h5').arrays['action'].sum())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script, tmp_path])) == 1000
