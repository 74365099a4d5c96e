import json
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.takes import CAMERA, STATE, take
from trackpolicy.cli import main
from trackpolicy.tools.check import check


def write_tracked(path, plant):
    """An NPZ episode whose first three tracks follow the projected gripper, but for `plant`."""
    one = take(0)
    centre = (one[STATE][:, None, :2] * 0.45 + 0.5) * (48, 32)
    gripper = (centre + np.eye(3, 2)).astype(np.float32)
    xy = np.hstack([gripper + 0.3, np.full((40, 5, 2), 9, np.float32)])
    visible = np.ones((40, 8), bool)
    plant(xy, visible)
    tracks = {"tracks_top": xy, "tracks_vis_top": visible, "mesh_indices": np.arange(3)}
    projected = {"mesh_vertices_2d_top": gripper, "mesh_vertices_vis_top": np.ones((40, 3), bool)}
    np.savez(path, images_top=one[CAMERA], actions=one["action"], **tracks, **projected)
    return path


def lose(xy, visible):
    visible[25:] = False


def hide_briefly(xy, visible):
    visible[10:13] = False


def stay_behind(xy, visible):
    xy[:, :3] = xy[0, :3]


def shift(xy, visible):
    xy[:, :3] += 6


def break_positions(xy, visible):
    xy[20:] = np.nan


@pytest.mark.parametrize(
    ("plant", "kinds"),
    [
        (hide_briefly, []),
        (lose, ["lost_tracks"]),
        (stay_behind, ["gripper_mismatch"]),
        (shift, ["gripper_mismatch"]),
        (break_positions, ["lost_tracks"]),
    ],
)
def test_faults_in_tracks(tmp_path, plant, kinds):
    findings = check(write_tracked(tmp_path / "episode.npz", plant))
    assert [(f.kind, f.episode, f.key) for f in findings] == [
        (kind, "episode", "images_top") for kind in kinds
    ]
    if plant is lose:
        assert findings[0].step == 25


def test_episodes_that_a_track_set_lacks(tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in "ab":
        np.savez(source / f"{name}.npz", images_top=take(ord(name), 8)[CAMERA])
    words = ["preprocess", "task=custom", f"source={source}", f"store={tmp_path}/store"]
    assert main([*words, "tracker=none"]) == 0
    assert main([*words, "tracker=klt", "shard=0/2", "preprocess.previews=0"]) == 0
    assert [(f.kind, f.episode) for f in check(tmp_path / "store")] == [("absent_tracks", "b")]


@pytest.mark.parametrize(("degrees", "flagged"), [(0, 0), (5, 3), (-5, 3)])
def test_a_real_camera_turned_by_five_degrees(tmp_path, real_data, degrees, flagged):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("y", degrees, degrees=True).as_matrix()
    cameras = shutil.copytree(real_data / "droid/cameras", tmp_path / "cameras")
    for file in cameras.iterdir():
        content = json.loads(file.read_text())
        for camera in (value for value in content.values() if isinstance(value, dict)):
            for key in camera.keys() & {"refined_extrinsics", "optimized_extrinsics"}:
                camera[key] = (turn @ camera[key]).tolist()
        file.chmod(0o644)
        file.write_text(json.dumps(content))
    places = {"source": real_data / "droid/rlds", "calibration": cameras, "store": tmp_path / "s"}
    settings = [
        *("task=droid", "tracker=klt", "queries.default.total=7", "preprocess.previews=0"),
        *("mapping.cameras=[exterior_image_1_left]", "reader.start_when_visible=true"),
    ]
    assert main(["preprocess", *settings, *(f"{key}={path}" for key, path in places.items())]) == 0
    findings = check(tmp_path / "s", ignore=["empty_instruction", "lost_tracks"])
    assert [finding.kind for finding in findings] == ["gripper_mismatch"] * flagged
