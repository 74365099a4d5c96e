import json

import cv2
import numpy as np
import pytest

from support import lerobot
from support.frames import painted_frames, read_index, read_indices
from support.stores import counting_episode, ingest
from support.takes import write_takes
from trackpolicy.cli import main
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.datasets.video import VideoReader
from trackpolicy.tools.keys import nest
from trackpolicy.tools.replay import Replay


def numbered(first, length):
    numbers = np.arange(first, first + length)
    return {
        "observation/image": painted_frames(numbers.tolist()),
        "action/arm/position": np.stack([numbers, -numbers], axis=1).astype(np.float32),
        "action/gripper": numbers % 2,
        "state/joint": numbers + 0.5,
        "supervision/reward": numbers * 10,
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_takes(tmp_path_factory.mktemp("takes"), [numbered(0, 6), numbered(6, 9)])


def numbers(steps):
    shown = [read_index(step.observation["image"]) for step in steps]
    assert shown == [step.action["arm"]["position"][0] for step in steps]
    return shown


def printed(capsys, path, *flags):
    assert main(["replay", str(path), "--json", *flags]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_steps_are_nested(folder):
    step = Replay(folder)[7]
    assert (step.episode, step.index, step.time) == ("e1.h5", 1, 0.1)
    assert (step.state, step.supervision) == ({"joint": 7.5}, {"reward": 70})
    assert step.action["gripper"] == step.values["action/gripper"] == 1
    assert step.values["action"].tolist() == [7, -7, 1]


def test_iterate_index_slice_and_sample(folder):
    replay, everything = Replay(folder), list(range(15))
    assert len(replay) == 15 and numbers(list(replay)) == everything
    assert numbers([replay[-1], replay[0], replay.episode(1)[-2]]) == [14, 0, 13]
    for part in (np.s_[4:9], np.s_[::-4], np.s_[20:]):
        assert numbers(replay[part]) == everything[part]
        assert numbers(replay.episode("e1.h5")[part]) == everything[6:][part]
    assert numbers(replay.sample(15)) == everything
    assert numbers(replay.sample(4, seed=1)) == numbers(replay.sample(4, seed=1))
    assert numbers(replay.sample(4, seed=1)) != numbers(replay.sample(4, seed=2))
    with pytest.raises(IndexError, match="has 15 steps"):
        replay[15]
    with pytest.raises(IndexError, match=r"Episode e0\.h5 has 6 steps"):
        replay.episode(0)[-7]


def test_an_episode_packs_into_arrays(folder):
    packed = Replay(folder / "e1.h5").episode().pack()
    assert read_indices(packed.observation["image"]) == list(range(6, 15))
    assert packed.action["arm"]["position"].shape == (9, 2) and packed.time.shape == (9,)
    assert Replay(folder, cameras=[]).episode().pack().observation is None


def test_lerobot_keys_find_their_groups(tmp_path):
    lerobot.write_v2(tmp_path, [5, 8])
    lerobot.set_columns(lerobot.v2_data(tmp_path, 1), **{"observation.state": np.arange(8.0)})
    step = Replay(tmp_path).episode(1)[3]
    assert read_index(step.observation["images"]["front"]) == step.action[0] == 8
    assert (step.state, step.info["frame_index"], step.instruction) == (3, 3, lerobot.TASKS[1])


def test_nesting_loses_no_key():
    assert nest({"a/b": 1, "a": 2, "c.d": 3, "c/d": 4}) == {
        "a/b": 1,
        "a": 2,
        "c": {"d": 3, "c/d": 4},
    }


@pytest.mark.parametrize(
    ("steps", "expected"),
    [("3", [3]), ("1:5:2", [1, 3]), ("all", range(9)), ("-2:", [7, 8]), ("0,-1", [0, 8])],
)
def test_the_command_chooses_steps(folder, capsys, steps, expected):
    records = printed(capsys, folder, "--episode", "1", "--steps", steps)
    assert [record["state"]["joint"] for record in records] == [6.5 + step for step in expected]


def test_random_steps(folder, capsys):
    records = printed(capsys, folder, "--random", "12", "--seed", "0")
    assert len({record["state"]["joint"] for record in records}) == 12
    records = printed(capsys, folder, "--random", "3", "--episode", "e0.h5")
    assert [record["episode"] for record in records] == ["e0.h5"] * 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--steps 6", "has 6 steps"),
        ("--steps 2:99", "has 6 steps"),
        ("--steps -7", "has 6 steps"),
        ("--steps 4:2", "has 6 steps"),
        ("--steps 0:4:0", "not understood"),
        ("--random 16", "there are 15"),
        ("--episode 2", "has 2"),
        ("--episode e1.h6", "Did you mean 'e1.h5'"),
        ("--cameras image", "Did you mean 'observation/image'"),
        ("--tracks klt --video {}/v.mp4", "no tracks 'klt'"),
    ],
)
def test_bad_choices_are_explained(folder, tmp_path, capsys, flags, message):
    assert main(["replay", str(folder), *flags.format(tmp_path).split()]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_pngs_hold_the_exact_frames_and_are_not_overwritten(folder, tmp_path, capsys):
    out = tmp_path / "out"
    command = ["replay", str(folder), "--episode", "1", "--out", str(out), "--steps"]
    assert main([*command, "1:5:2"]) == 0
    assert main([*command, "0"]) == 2 and "--overwrite" in capsys.readouterr().err
    files = sorted(out.rglob("*.png"))
    assert [file.name for file in files] == ["000001.png", "000003.png"]
    frames = [cv2.imread(str(file))[..., ::-1] for file in files]
    np.testing.assert_array_equal(frames, painted_frames([7, 9]))
    assert main([*command, "0", "--overwrite"]) == 0 and len(list(out.rglob("*.png"))) == 1


def test_an_episode_without_cameras_cannot_be_saved(tmp_path, capsys):
    source = write_takes(tmp_path / "source", [{"action": np.ones((3, 2))}])
    for flag, name in (("--out", "frames"), ("--video", "episode.mp4")):
        assert main(["replay", str(source), flag, str(tmp_path / name)]) == 2
        assert "has no camera" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


def test_the_video_shows_tracks_where_they_are(tmp_path):
    xy = np.array([[[8 + 6 * step, 14]] for step in range(5)], np.float32)
    known = {"dots": {"image": [Segment.whole(Tracks(xy, np.ones((5, 1), bool)), "dots")]}}
    store = ingest([counting_episode(5, tracks=known)], tmp_path / "store")

    def video(name, *flags):
        assert main(["replay", str(store.path), "--video", str(tmp_path / name), *flags]) == 0
        with VideoReader(tmp_path / name) as reader:
            return reader.read_all()[0].astype(int)

    plain, drawn = video("plain.mp4", "--tracks", "none"), video("drawn.mp4")
    assert read_indices(plain) == list(range(5))
    scale = plain.shape[1] / 24
    for step, ((x, y),) in enumerate(((xy + 0.5) * scale).astype(int)):
        assert np.abs(drawn - plain)[step, y - 2 : y + 3, x - 2 : x + 3].max() > 50
        assert np.abs(drawn - plain)[step, y, x + 30].max() < 20
    assert main(["replay", str(store.path), "--video", str(tmp_path / "plain.mp4")]) == 2


def test_the_mbodied_recordings(real_data):
    replay = Replay(real_data / "hdf5/mbodied")
    assert [len(replay.episode(n)) for n in (0, 1)] == [5, 11] and len(replay) == 16
    assert replay[0].state["joint_position"].shape == (7,) and replay[0].supervision is None
    assert replay[-1].supervision == {"reward": 1} and replay[-1].state is None
