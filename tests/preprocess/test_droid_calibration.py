import json
import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from support.damage import assert_memory_below, edited_bytes, edited_json, replaced
from support.droid import (
    EXTERIOR,
    OTHER,
    SERIALS,
    SIZE,
    Take,
    poses,
    write_official,
    write_per_episode,
)
from support.rlds import edit_json
from trackpolicy.datasets.errors import InputError, SkipEpisode
from trackpolicy.preprocess.droid import names
from trackpolicy.preprocess.droid.calibration import Calibration
from trackpolicy.preprocess.droid.geometry import GRIPPER_POINTS, Pinhole, pose_matrix
from trackpolicy.preprocess.droid.options import DroidOptions

FIRST, SECOND = SERIALS
TAKE = Take()
both_forms = pytest.mark.parametrize("write", [write_per_episode, write_official])


def find(folder, take=TAKE, camera=EXTERIOR, **options):
    calibration, recording = (
        Calibration(folder, DroidOptions(**options)),
        names.from_path(take.path),
    )
    return calibration.find(recording, calibration.identify(recording), camera)


def flange(found):
    """Where the flange appears when it is 10 cm right of the centre."""
    return found.pinhole.resized(SIZE).project(np.zeros((1, 3)), poses([0.6])).xy[0, 0].tolist()


RIGHT = pytest.approx([73.5, 35.5], abs=1e-3)


def own_file(folder, change):
    write_per_episode(folder, [TAKE])
    edit_json(folder / f"{TAKE.id}_cameras.json", change)
    return folder


@given(st.lists(st.floats(-4, 4), min_size=6, max_size=6))
def test_poses_turn_about_fixed_x_y_and_z(pose):
    matrix = pose_matrix(np.array(pose))
    expected = Rotation.from_euler("xyz", pose[3:]).as_matrix()
    np.testing.assert_allclose(matrix[:3], np.column_stack([expected, pose[:3]]), atol=1e-12)


def test_points_behind_the_camera_or_off_the_frame_are_not_visible():
    camera = Pinhole(np.eye(4), np.array([100, 100]), np.array([63.5, 35.5]), SIZE)
    places = [[0.1, 0, 1], [0.1, 0, -1], [0, 0, 0], [0.7, 0, 1], [np.nan, 0, 1]]
    tracks = camera.project(np.zeros((1, 3)), np.pad(places, ((0, 0), (0, 3))))
    assert tracks.visible.ravel().tolist() == [True, False, False, False, False]
    assert tracks.xy[:, 0, 0].tolist() == [73.5, -1, -1, 133.5, -1]


@pytest.mark.parametrize(
    "path",
    [
        "/nfs/r2d2-data-full/My Lab-2/failure/2023-05-04/Thu_May__4_13:41:33_2023/trajectory.h5",
        "gs://success/a/b/c/My Lab-2/failure/2023-05-04/Thu_May__4_13_41_33_2023/recordings/MP4",
        "D:\\My Lab-2\\failure\\2023-05-04\\Thu_May_04_13\uf02241\uf02233_2023",
    ],
)
def test_paths_and_ids_name_the_same_moment(path):
    recording = names.from_path(path)
    assert recording[:3] == ("My Lab-2", datetime(2023, 5, 4, 13, 41, 33), "failure")
    assert recording.same_moment(names.from_id("my lab-2+0a1b2c3d+2023-05-04-13h-41m-33s"))


@both_forms
def test_both_forms_give_the_same_camera_under_either_spelling(tmp_path, write):
    write(tmp_path, [TAKE, Take("13:41:34", camera=[0.0] * 6), Take(lab="L", camera=[0.0] * 6)])
    for take in (TAKE, Take("13_41_33")):
        assert flange(found := find(tmp_path, take)) == RIGHT
        assert found.origin == TAKE.id
    with pytest.raises(SkipEpisode, match="no calibration"):
        find(tmp_path, Take("13:41:35"))
    with pytest.raises(SkipEpisode, match="no refined extrinsics"):
        find(tmp_path, camera=OTHER)


@both_forms
def test_the_path_tells_apart_two_recordings_of_one_second(tmp_path, write):
    twin = Take(outcome="failure", user="ffffffff")
    write(tmp_path, [TAKE, twin])
    assert [find(tmp_path, take).origin for take in (TAKE, twin)] == [TAKE.id, twin.id]


def test_either_the_id_or_the_path_is_enough(tmp_path):
    own_file(tmp_path, lambda content: content.pop("scene_path"))
    assert flange(find(tmp_path)) == RIGHT
    file = tmp_path / f"{TAKE.id}_cameras.json"
    file.write_text(json.dumps(TAKE.cameras_json() | {"uuid": "unknown"}))
    for name in (Take(lab="Renamed").id, "scene7"):
        file = file.rename(tmp_path / f"{name}_cameras.json")
        assert flange(find(tmp_path)) == RIGHT


@both_forms
def test_borrowing_is_opt_in_and_takes_the_nearest_within_the_limit(tmp_path, write):
    near, far = Take("14:11:33"), Take("12:41:33")
    write(tmp_path, [near, far, Take(lab="Other"), Take(day=5)], [TAKE])
    for minutes in (0, 29):
        with pytest.raises(SkipEpisode, match="no calibration"):
            find(tmp_path, borrow_minutes=minutes)
    assert find(tmp_path, borrow_minutes=30).origin == near.id
    assert find(tmp_path, borrow_minutes=9999).origin == near.id
    with pytest.raises(SkipEpisode):
        find(tmp_path, Take("00:00:01", day=6), borrow_minutes=9999)


def test_nothing_is_borrowed_from_another_robot(tmp_path):
    far = Take("12:41:33")
    write_official(tmp_path, [Take("13:42:00", serials=("3", "4")), far], [TAKE])
    assert find(tmp_path, borrow_minutes=60).origin == far.id


def test_unrefined_extrinsics_count_only_on_request(tmp_path):
    def unrefine(content):
        content[FIRST]["measured_extrinsics"] = content[FIRST].pop("optimized_extrinsics")
        content[FIRST]["vggt_extrinsics"] = np.eye(4).tolist()

    with pytest.raises(SkipEpisode, match="no refined extrinsics"):
        find(own_file(tmp_path, unrefine))
    assert flange(find(tmp_path, require_refined=False)) == RIGHT


def test_failed_and_poor_refinements_are_refused(tmp_path):
    assert flange(find(write_per_episode(tmp_path, [TAKE]), max_loss=0.1)) == RIGHT
    with pytest.raises(SkipEpisode, match="loss too high"):
        find(tmp_path, max_loss=0.05)
    with pytest.raises(SkipEpisode, match=r"no refined extrinsics.*diverged"):
        find(own_file(tmp_path, lambda content: content.update(error_info="diverged")))


@pytest.mark.parametrize("absent", [FIRST, SECOND])
def test_a_lone_camera_is_not_guessed(tmp_path, absent):
    with pytest.raises(SkipEpisode, match="does not say which camera"):
        find(own_file(tmp_path, lambda content: content.pop(absent)))


def test_intrinsics_of_an_unusual_size_are_not_guessed(tmp_path):
    def widen(content):
        content[FIRST]["measured_intrinsics"][0][2] = 960

    with pytest.raises(InputError, match=r"reader\.intrinsics_width"):
        find(own_file(tmp_path, widen))


@pytest.mark.parametrize(("width", "told"), [(320, None), (1280, None), (960, 960)])
def test_intrinsics_are_scaled_from_their_own_size(tmp_path, width, told):
    focal, cx, cy = width / 1.28, width / 2 - 0.5, width * 9 / 32 - 0.5
    matrix = [[focal, 0, cx], [0, focal, cy], [0, 0, 1]]
    own_file(tmp_path, lambda content: content[FIRST].update(measured_intrinsics=matrix))
    assert flange(find(tmp_path, intrinsics_width=told)) == RIGHT


def test_official_intrinsics_may_be_a_bare_list_but_not_zero(tmp_path):
    def set_lens(lens):
        edit_json(tmp_path / "intrinsics.json", lambda table: table[TAKE.id].update({FIRST: lens}))

    write_official(tmp_path, [TAKE])
    set_lens([1000, 639.5, 1000, 359.5])
    assert flange(find(tmp_path)) == RIGHT
    for lens in (
        [0, 0, 0, 0],
        {"cameraMatrix": [1000, 639.5, 1000, 359.5], "width": 0, "height": 0},
    ):
        set_lens(lens)
        with pytest.raises(SkipEpisode, match=r"no calibration.*focal length"):
            find(tmp_path)


def test_the_superset_adds_the_other_camera(tmp_path):
    write_official(tmp_path, [TAKE])
    both = {TAKE.id: {FIRST: [0.0] * 6, SECOND: TAKE.camera, f"{FIRST}_quality_metric": 0.9}}
    (tmp_path / "cam2base_extrinsic_superset.json").write_text(json.dumps(both))
    assert [flange(find(tmp_path, camera=camera)) for camera in (EXTERIOR, OTHER)] == [RIGHT] * 2


def test_a_pose_of_the_second_camera_is_not_given_to_the_first(tmp_path):
    write_official(tmp_path, [replace(TAKE, serials=SERIALS[::-1])])
    serials = {TAKE.id: {"ext1_cam_serial": int(FIRST), "ext2_cam_serial": int(SECOND)}}
    (tmp_path / "camera_serials.json").write_text(json.dumps(serials))
    assert flange(find(tmp_path, camera=OTHER)) == RIGHT
    with pytest.raises(SkipEpisode, match="another camera only"):
        find(tmp_path)


@pytest.mark.parametrize("key", ["optimized_extrinsics", "measured_intrinsics"])
@pytest.mark.parametrize(
    "spoil", [np.transpose, lambda m: m[:2], lambda m: m * np.nan, np.negative]
)
def test_a_wrong_matrix_is_an_error_that_names_its_place(tmp_path, key, spoil):
    matrix = spoil(np.array(TAKE.cameras_json()[FIRST][key])).tolist()
    own_file(tmp_path, lambda content: content[FIRST].update({key: matrix}))
    with pytest.raises(InputError, match=re.escape(f"_cameras.json, camera {FIRST}, {key} is not")):
        find(tmp_path)


def test_a_wrong_folder_leads_to_the_right_one(tmp_path):
    write_official(tmp_path / "official", [TAKE])
    with pytest.raises(InputError, match=r"Give .*official"):
        find(tmp_path)
    with pytest.raises(InputError, match="is not a folder"):
        find(tmp_path / "absent")
    with pytest.raises(InputError, match="max_loss applies"):
        find(tmp_path / "official", max_loss=0.1)
    (tmp_path / "official" / "camera_serials.json").unlink()
    with pytest.raises(InputError, match=r"camera_serials\.json is missing"):
        find(tmp_path / "official")
    with pytest.raises(InputError, match="holds both"):
        find(write_per_episode(tmp_path / "official", [TAKE]))


@both_forms
@pytest.mark.parametrize(("edit", "examples"), [(edited_json, 100), (edited_bytes, 30)])
def test_any_edit_gives_a_finite_projection_or_a_reason(tmp_path, write, edit, examples):
    folder = write(tmp_path, [TAKE])

    @settings(max_examples=examples)
    @given(st.sampled_from(sorted(folder.iterdir())), st.data())
    def projects_or_explains(file, data):
        loss = data.draw(st.sampled_from([None, 0.1])) if write is write_per_episode else None

        def project():
            with suppress(InputError, SkipEpisode):
                pinhole = find(folder, borrow_minutes=5, max_loss=loss).pinhole.resized(SIZE)
                assert np.isfinite(pinhole.project(np.array(GRIPPER_POINTS), poses([0.5])).xy).all()

        with replaced(file, edit(data, file.read_bytes())):
            assert_memory_below(2**22, project)

    projects_or_explains()
