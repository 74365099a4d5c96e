"""Files that read without an error must also mean what the recording meant."""

import io
import json
from pathlib import Path

import av
import cv2
import h5py
import numpy as np
import pytest
from PIL import Image

from support import droid, hdf5, lerobot
from support.clips import write_clip
from support.frames import painted_frames, read_indices
from support.npz import fit, ingested, recording, save, save_some
from trackpolicy.datasets.errors import InputError, SkipEpisode
from trackpolicy.datasets.sources import apply_mapping, open_source
from trackpolicy.policy import load_policy
from trackpolicy.preprocess.droid import DroidSource
from trackpolicy.tools.check import check
from trackpolicy.tools.export import export

DATA, STEPS = Path("data"), np.arange(12)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.mkdir()


def write(suffix, arrays, name="e0"):
    path = DATA / f"{name}.{suffix}"
    np.savez(path, **arrays) if suffix == "npz" else hdf5.write_tree(path, arrays)
    return path


def episodes(path=DATA, mapping=None, **options):
    source = apply_mapping(open_source(path, **options), **mapping or {})
    return [source.load(ref.id) for ref in source.episodes()]


def shown(episode, camera="image"):
    return read_indices(np.array([*episode.cameras[camera].frames()]))


def kinds(path=DATA):
    return {(finding.kind, finding.key) for finding in check(path)}


MARKERS = {
    "terminals": np.isin(STEPS, [4, 11]),
    "done": (STEPS == 4).astype("f4")[:, None],
    "is_first": np.isin(STEPS, [0, 5]),
    "episode_index": (STEPS > 4) + 7,
    "episode_ends": np.array([5, 12]),
}


@pytest.mark.parametrize("suffix", ["npz", "h5"])
@pytest.mark.parametrize("marker", MARKERS)
def test_episodes_end_to_end_are_split(suffix, marker):
    write(suffix, recording(0, 12) | {"image": painted_frames(12), marker: MARKERS[marker]})

    assert [*map(shown, episodes())] == [[*range(5)], [*range(5, 12)]]
    np.testing.assert_array_equal(episodes()[1].arrays["state"], recording(0, 12)["state"][5:])


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_flag_of_success_ends_nothing_and_an_unclear_one_is_refused(suffix):
    write(suffix, recording(0, 12) | {"done": STEPS > 8})
    assert [episode.length for episode in episodes()] == [12]

    write(suffix, recording(0, 12) | {"done": np.isin(STEPS, [4, 5])})
    with pytest.raises(InputError, match=r"reader\.ignore=\[done\]"):
        episodes()
    assert [episode.length for episode in episodes(ignore=["done"])] == [12]


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_final_observation_is_left_out(suffix):
    write(suffix, recording(0, 7) | {"image": painted_frames(7), "actions": np.ones((6, 2))})

    (episode,) = episodes()
    assert shown(episode) == [*range(6)] and len(episode.arrays["state"]) == 6


def test_a_file_for_each_step_is_refused():
    for step in range(3):
        write("npz", {"rgb": painted_frames(1)[0], "actions": np.ones(7)}, f"episode_{step}")
    with pytest.raises(InputError, match="one step"):
        episodes()


def test_folders_of_numbered_pictures_are_episodes():
    for step, frame in enumerate(painted_frames(12)):
        (folder := DATA / ("val/b" if step > 10 else "a")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(folder / f"frame_{step}.png")

    found = [(shown(episode, "video"), episode.split) for episode in episodes()]
    assert found == [([*range(11)], None), ([11], "val")]


def test_what_is_recorded_after_the_step_is_no_input(capsys):
    joints = np.random.default_rng(0).normal(size=(13, 3))
    later = {"states/robot/joint_position": joints[1:] * 2, "obs/joint_after": joints[1:]}
    write("h5", {"actions": joints[1:] / 3, "obs/joint_pos": joints[:-1], **later})
    fit("inputs=null")

    assert [*load_policy("run/policy").inputs] == ["obs/joint_pos"]
    said = capsys.readouterr()
    assert "obs/joint_after (obs/joint_pos one step later" in said.out and "no camera" in said.err
    assert ("future_input", "obs/joint_after") in kinds()


def test_robomimics_object_is_an_input_where_there_is_no_camera(capsys):
    keys = ("actions", "obs/object", "obs/eef_pos")
    write("h5", {key: hdf5.counter(number, 9, 3) for number, key in enumerate(keys)})
    fit("inputs=null")

    assert {*load_policy("run/policy").inputs} == {"obs/object", "obs/eef_pos"}
    assert "no camera" not in capsys.readouterr().err


def test_pictures_that_are_not_read_as_cameras_stop_a_run_that_names_no_inputs(capsys):
    stacked = np.zeros((6, 16, 16, 6), np.uint8)
    save(DATA / "e0.npz", 0, pair=stacked, centred=stacked[..., :3] - 0.5, reward=np.zeros(6))
    fit("inputs=null", "encoder=cnn", code=2)

    assert "'pair' is shaped like pictures" in capsys.readouterr().err
    fit("inputs=[state]")


@pytest.mark.parametrize("names", [["b", "a"], ["a", "b", "c"]])
def test_columns_that_differ_between_episodes_are_refused_until_mapped(names, capsys):
    for number, own in enumerate([["a", "b"], ["a", "b"], names]):
        action = np.float32([[ord(name) + step for name in own] for step in range(6)])
        with h5py.File(
            write("h5", recording(number) | {"actions": action}, f"e{number}"), "a"
        ) as file:
            file["actions"].attrs["names"] = own
    fit(code=2)
    assert "e2.h5" in capsys.readouterr().err and ("column_mismatch", "action") in kinds()

    fit("mapping.arrays={action: {columns: [a, b]}, state: state}", store="mapped")
    assert load_policy("run/policy").limits.envelope.low == [ord("a"), ord("b")]


def test_an_action_that_repeats_the_state_is_found_and_can_be_shifted():
    state = recording(0)["state"]
    save(DATA / "e0.npz", 0, actions=state, image=painted_frames(6))
    assert ("action_copies_state", "action") in kinds()

    (episode,) = episodes(mapping={"shift_actions": 1})
    assert shown(episode) == [*range(5)]
    np.testing.assert_array_equal(
        [episode.arrays["state"], episode.arrays["action"]], [state[:-1], state[1:]]
    )


def test_an_idle_start_can_be_trimmed():
    way = np.maximum(np.arange(30.0) - 14, 0)[:, None]
    write("npz", {"state": way, "actions": way + 1, "image": painted_frames(30)})

    assert shown(episodes(mapping={"trim_idle": True})[0]) == [*range(15, 30)]


@pytest.mark.parametrize("signs", [[[1] * 6, [-1] * 6], [[1, 1, 1, -1, -1, -1]], [[1] * 6] * 2])
def test_quaternions_of_two_signs_are_found(signs):
    for number, own in enumerate(signs):
        turns = 0.5 + np.random.default_rng(number).normal(0, 0.02, (6, 4))
        turns *= np.array(own)[:, None] / np.linalg.norm(turns, axis=1, keepdims=True)
        save(DATA / f"e{number}.npz", number, actions=turns)

    assert (("quaternion_sign", "action") in kinds()) == (np.min(signs) < 0)


def test_a_first_frame_that_is_the_last_episodes_is_found():
    for number, levels in enumerate([range(50, 56), [55, *range(150, 155)], range(154, 160)]):
        frames = np.broadcast_to(np.uint8(levels)[:, None, None, None], (6, 16, 16, 3))
        save(DATA / f"e{number}.npz", number, image=frames)

    assert [f.episode for f in check(DATA) if f.kind == "stale_frame"] == ["e1"]


def set_times(**ends):
    columns = {
        f"videos/{lerobot.FRONT}/{end}_timestamp": np.divide(v, 30) for end, v in ends.items()
    }
    lerobot.set_columns(lerobot.v3_episodes(DATA), **columns)


def test_an_episode_that_claims_anothers_frames_fails():
    lerobot.write_v3(DATA, [10, 10, 10])
    set_times(**{"from": [0, 10, 0], "to": [10, 20, 10]})

    first, _, third = episodes()
    assert shown(first, lerobot.FRONT) == [*range(10)]
    with pytest.raises(InputError, match="episode 0 the same stretch"):
        shown(third, lerobot.FRONT)


@pytest.mark.parametrize(("files", "times"), [([0, 1], [9, 9]), ([0, 0], [9, 19])])
def test_to_timestamp_may_be_the_last_frames_own_time(files, times):
    lerobot.write_v3(DATA, [10, 10], {lerobot.FRONT: files})
    set_times(to=times)

    assert [shown(e, lerobot.FRONT) for e in episodes()] == [[*range(10)], [*range(10, 20)]]


def test_a_frame_missing_from_a_shared_video_fails_the_episodes_that_it_may_shift():
    lerobot.write_v3(DATA, [10, 10, 10], {lerobot.FRONT: [0, 0, 1]})
    write_clip(lerobot.v3_video(DATA), [n for n in range(20) if n != 4], lerobot.FPS)

    *sharers, other = episodes()
    assert shown(other, lerobot.FRONT) == [*range(20, 30)]
    for episode in sharers:
        with pytest.raises(InputError, match="lacks 1 frames"):
            shown(episode, lerobot.FRONT)


def test_a_held_out_split_that_cannot_be_read_is_refused():
    lerobot.edit_info(lerobot.write_v3(DATA, [4, 4], {}), splits={"train": "0:1", "val": [1]})
    with pytest.raises(InputError, match="The split 'val'"):
        episodes()


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_state_that_lacks_rows_fails_its_episode(suffix):
    write(suffix, recording(0) | {"state": np.ones((5, 2))})
    with pytest.raises(InputError, match=r"state.* has 5 rows"):
        episodes()


def test_a_state_that_was_not_written_to_the_end_fails_its_episode():
    with h5py.File(write("h5", {"action": hdf5.counter(0, 6, 2)}), "a") as file:
        file.create_dataset("qpos", (6, 2), "f4", chunks=(2, 2))[:4] = 1

    with pytest.raises(InputError, match=r"Row 4 of .*e0.h5:/qpos was never written"):
        episodes()
    assert [*episodes(ignore=["qpos"])[0].arrays] == ["action"]


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_depth_in_tiff_is_exact(dtype):
    depth, cells = np.random.default_rng(0).uniform(300, 3000, (4, 8, 8)).astype(dtype), []
    for values in depth:
        Image.fromarray(values).save(file := io.BytesIO(), "TIFF")
        cells.append({"bytes": file.getvalue(), "path": None})
    lerobot.write_v3(DATA, [4], {})
    lerobot.set_columns(lerobot.v3_data(DATA), depth=cells)
    lerobot.edit_info(DATA, {"depth": {"dtype": "image", "shape": [8, 8, 1]}})

    np.testing.assert_array_equal(episodes()[0].arrays["depth"][..., 0], depth)


def test_lance_is_named_as_a_format_that_is_not_read():
    lerobot.edit_info(lerobot.write_v3(DATA, [4], {}), storage_format="lance")
    with pytest.raises(InputError, match="'lance', which is not read"):
        episodes()


def test_robotwin_has_its_colours_and_its_action():
    red = cv2.imencode(".jpg", np.full((16, 16, 3), [230, 20, 20], np.uint8))[1].tobytes()
    joints = hdf5.counter(0, 6, 14)
    write("h5", {"observation/head_camera/rgb": np.array([red] * 6), "joint_action/vector": joints})

    (episode,) = episodes()
    pixel = next(episode.cameras["observation/head_camera/rgb"].frames())[8, 8]
    np.testing.assert_allclose(pixel, [230, 20, 20], atol=4)
    np.testing.assert_array_equal(episode.arrays["joint_action/vector"], joints[:-1])
    np.testing.assert_array_equal(episode.arrays["action"], joints[1:])


def test_liberos_depth_is_flipped_with_its_colour():
    depth = np.random.default_rng(0).random((4, 8, 8, 1))
    with h5py.File(hdf5.write_libero(DATA / "a_demo.hdf5", [4]), "a") as file:
        file["data/demo_0/obs/agentview_depth"] = depth[:, ::-1]

    np.testing.assert_array_equal(episodes()[0].arrays["obs/agentview_depth"], depth[:-1])


@pytest.mark.parametrize(
    ("cosmos", "given", "shift"),
    [(False, None, 1), (False, 1, 1), (False, 2, 2), (False, 0, 0), (True, None, 0)],
)
def test_liberos_frames_get_the_action_that_was_taken_on_them(cosmos, given, shift):
    hdf5.write_libero(DATA / "a_demo.hdf5", [5], cosmos=cosmos)
    source = apply_mapping(open_source(DATA), shift_actions=given)

    episode = source.load(source.episodes()[0].id)
    assert shown(episode, min(episode.cameras)) == [*range(5 - shift)]
    assert episode.arrays["action"][:, 0].tolist() == [*range(shift, 5)]
    assert source.settings() == ({"mapping": {"shift_actions": shift}} if shift else {})


def test_an_export_of_libero_has_that_pairing_too():
    hdf5.write_libero(DATA / "a_demo.hdf5", [5])
    export(DATA, "npz", "exported")

    source = open_source("exported")
    episode = source.load(source.episodes()[0].id)
    assert shown(episode, min(episode.cameras)) == [0, 1, 2, 3]
    assert episode.arrays["action"][:, 0].tolist() == [1, 2, 3, 4]


def test_a_store_with_liberos_own_pairing_goes_on_only_when_asked(capsys):
    hdf5.write_libero(DATA / "a_demo.hdf5", [5])
    assert [*ingested("mapping.shift_actions=0").values()] == [0]

    ingested(code=2)
    assert "adding mapping.shift_actions=0" in capsys.readouterr().err


def test_an_episode_of_another_pairing_than_its_source_fails():
    hdf5.write_robomimic(DATA / "a.hdf5", [5])
    hdf5.write_libero(DATA / "b_demo.hdf5", [5])

    with pytest.raises(InputError, match=r"needs mapping\.shift_actions=1"):
        episodes()
    assert [episode.length for episode in episodes(mapping={"shift_actions": 0})] == [5, 5]


def test_mobile_alohas_base_is_part_of_the_action():
    with h5py.File(hdf5.write_aloha(DATA / "episode_0.hdf5"), "a") as file:
        file["base_action"] = base = -hdf5.counter(1, 6, 2)

    expected = np.hstack([hdf5.counter(0, 6, 14), base])
    np.testing.assert_allclose(episodes()[0].arrays["action"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("pixels", "transfer", "cause"),
    [("yuv420p10le", 18, "is HDR"), ("gray16le", 2, "holds depth")],
)
def test_video_that_8_bits_cannot_hold_fails(pixels, transfer, cause):
    with av.open("data/a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30)
        stream.width = stream.height = 16
        stream.pix_fmt = pixels
        stream.codec_context.color_trc = transfer
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "u1"))))
        container.mux(stream.encode())

    with pytest.raises(InputError, match=f"a.mkv {cause}"):
        shown(episodes()[0], "video")


@pytest.mark.parametrize("size", ["null", "16"])
def test_a_portrait_clip_among_landscape_ones_is_not_trained_on_stretched(size, capsys):
    save(save_some(DATA, 2) / "e2.npz", 2, image=np.zeros((6, 64, 16, 3), np.uint8))
    words = ["inputs=[image]", "encoder=cnn", "data.image_size=16"]
    fit(*words, f"mapping.size={size}", code=2)

    said = capsys.readouterr().err
    assert "aspect ratio than the rest: e2." in said and "would stretch some episodes" in said
    fit(*words, "mapping.size=16", "mapping.fit=cover", store="cropped", run_dir="other")
    assert "aspect ratio" not in capsys.readouterr().err


def test_droids_later_files_choose_its_steps_and_its_instructions():
    takes = [droid.Take(), droid.Take(clock="14:00:00")]
    droid.write_droid(DATA, takes)
    path = takes[0].record()["episode_metadata"]["file_path"]
    Path("ranges").write_text(json.dumps({f"None--{path}": [[1, 4], [9, 12]]}))
    Path("texts").write_text(json.dumps({takes[0].id: {"language_instruction1": "Dry the table"}}))
    source = DroidSource(DATA, keep_ranges="ranges", instructions="texts", min_frames=2)

    first, second = source.episodes()
    episode, kept = source.load(first.id), [1, 2, 3, 9, 10, 11]
    assert shown(episode, droid.EXTERIOR) == episode.arrays["joint_position"][:, 0].tolist() == kept
    assert episode.instruction == "Dry the table"
    with pytest.raises(SkipEpisode, match="keep_ranges"):
        source.load(second.id)
