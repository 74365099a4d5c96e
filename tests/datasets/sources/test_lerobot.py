import json
import shutil

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import simplejpeg

from support import lerobot
from support.clips import cut, scramble, write_clip
from support.frames import painted_frame, read_indices
from support.lerobot import FRONT, TASKS, WRIST, edit_info, numbering, set_columns
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import MappingError, apply_mapping, open_source
from trackpolicy.datasets.video.probe import _probe

LENGTHS = [12, 9, 14]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def v2(tmp_path):
    return lerobot.write_v2(tmp_path / "données [v2] d'été", LENGTHS, chunks_size=1000)


@pytest.fixture
def v3(tmp_path):
    return lerobot.write_v3(tmp_path / "données [v3] d'été", LENGTHS)


def load_all(root, **options):
    source = open_source(root, **options)
    return [source.load(ref.id) for ref in source.episodes()]


def painted(episode, camera=FRONT):
    return read_indices(episode.cameras[camera].frames())


def outcomes(root):
    """Each episode's painted indices, or the message with which it fails."""
    source, results = open_source(root), []
    for ref in source.episodes():
        try:
            episode = source.load(ref.id)
            results.append(painted(episode))
            assert len(results[-1]) == episode.length == len(episode.arrays["action"])
        except InputError as error:
            results.append(str(error))
    return results


def warned(caplog, words):
    return sum(words in message for message in caplog.messages)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_sound_data_set_is_read_without_a_warning(request, caplog, version):
    episodes = load_all(request.getfixturevalue(version))

    for number, (episode, indices) in enumerate(zip(episodes, numbering(LENGTHS), strict=True)):
        assert painted(episode) == episode.arrays["action"][:, 0].tolist() == indices
        assert (episode.fps, episode.split, episode.instruction) == (30, "train", TASKS[number % 2])
        assert episode.columns == {"action": ["up", "down"]}
        np.testing.assert_allclose(episode.timestamps, np.arange(len(indices)) / 30, atol=1e-6)
    assert not caplog.messages


def test_episodes_are_found_across_chunks(tmp_path):
    root = lerobot.write_v2(tmp_path, [3] * 5, chunks_size=2)

    assert outcomes(root) == numbering([3] * 5)


def test_fifty_episodes_in_one_file_have_their_own_frames_from_one_probe(tmp_path):
    lengths = [5 + number % 7 for number in range(50)]
    root = lerobot.write_v3(tmp_path, lengths)
    probes = _probe.cache_info().misses

    assert outcomes(root) == numbering(lengths)
    assert _probe.cache_info().misses == probes + 1


def test_each_camera_has_its_own_files(tmp_path):
    lengths = [7, 5, 9, 4, 6]
    root = lerobot.write_v3(tmp_path, lengths, {FRONT: [0, 0, 1, 2, 2], WRIST: [0, 0, 0, 1, 1]})

    for episode, indices in zip(load_all(root), numbering(lengths), strict=True):
        assert painted(episode, FRONT) == painted(episode, WRIST) == indices


def test_damage_in_a_shared_video_spares_later_episodes_because_they_seek(v3):
    scramble(lerobot.v3_video(v3), packet=5)

    first, *rest = outcomes(v3)

    assert "file-000.mp4: pyav cannot decode frame" in first
    assert rest == numbering(LENGTHS)[1:]


def test_a_truncated_shared_video_keeps_the_episodes_before_the_cut(v3):
    cut(lerobot.v3_video(v3), packet=34)

    *whole, last = outcomes(v3)

    assert whole == numbering(LENGTHS)[:2]
    assert "file-000.mp4 is truncated" in last


def test_a_shared_video_whose_clock_starts_late_is_not_shifted(v3):
    write_clip(lerobot.v3_video(v3), range(35), times=0.1 + np.arange(35) / 30)

    assert outcomes(v3) == numbering(LENGTHS)


def test_without_offsets_a_shared_video_is_cut_by_lengths_only_if_they_add_up(v3):
    names = pq.read_schema(lerobot.v3_episodes(v3)).names
    set_columns(lerobot.v3_episodes(v3), **{name: None for name in names if "/" in name})
    assert outcomes(v3) == numbering(LENGTHS)

    write_clip(lerobot.v3_video(v3), range(34))
    assert ["no from_timestamp" in outcome for outcome in outcomes(v3)] == [True] * 3


def test_rows_are_found_in_another_file_than_the_declared_one(v3):
    table = pq.read_table(lerobot.v3_data(v3))
    lerobot.write_table(lerobot.v3_data(v3), table[:21])
    lerobot.write_table(lerobot.v3_data(v3, 1), table[21:])

    assert outcomes(v3) == numbering(LENGTHS)


@pytest.mark.parametrize(
    ("frames", "first_time", "expected", "rule"),
    [
        (12, 1, range(12), "order"),
        (12, 300, range(12), "order"),
        (15, 0, range(12), "time"),
        (15, 1, range(12), "time"),
        (20, 5, range(5, 17), "time"),
        (10, 0, range(10), "time"),
    ],
)
def test_rows_and_frames_that_disagree(v2, caplog, frames, first_time, expected, rule):
    write_clip(lerobot.v2_video(v2, 0), range(frames))
    set_columns(lerobot.v2_data(v2, 0), timestamp=np.float32((first_time + np.arange(12)) / 30))

    episode = load_all(v2)[0]

    assert painted(episode) == list(expected)
    assert (
        episode.length == len(episode.timestamps) == len(episode.arrays["index"]) == len(expected)
    )
    counts = episode.metadata.get("rows"), episode.metadata.get("frame_counts")
    assert counts == ((12, {FRONT: frames}) if rule == "time" else (None, None))
    assert episode.metadata["paired_by"] == {FRONT: rule}
    assert len(caplog.messages) == warned(caplog, "disagrees with episode 0") == 1


def test_a_slower_camera_repeats_frames_and_says_so(v2, caplog):
    write_clip(lerobot.v2_video(v2, 0), range(5), fps=10)

    episode = load_all(v2)[0]

    assert painted(episode) == [0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4]
    assert episode.metadata["repeated_frames"] == {FRONT: 7}
    assert warned(caplog, "repeat a frame") == 1


DAMAGE = {
    "short video": (lambda root: write_clip(lerobot.v2_video(root, 1), range(6)), "6 frames for 9"),
    "frame lost in the middle": (
        lambda root: write_clip(
            lerobot.v2_video(root, 1), range(8), times=np.delete(np.arange(9), 4) / 30
        ),
        "no frame for row 4",
    ),
    "cut video": (lambda root: cut(lerobot.v2_video(root, 1), packet=8), "mp4 is truncated"),
    "lost video": (lambda root: lerobot.v2_video(root, 1).unlink(), "000001.mp4 is missing"),
    "video pointer": (lambda root: lerobot.v2_video(root, 1).write_text(POINTER), "Git LFS"),
    "table pointer": (lambda root: lerobot.v2_data(root, 1).write_text(POINTER), "Git LFS"),
    "cut table": (
        lambda root: lerobot.v2_data(root, 1).write_bytes(b"PAR1" + bytes(99)),
        "000001.parquet is truncated",
    ),
    "ragged action": (
        lambda root: set_columns(lerobot.v2_data(root, 1), action=[[0.0]] + [[0.0, 1.0]] * 8),
        "from 1 to 2 values a step",
    ),
    "doubled rows": (
        lambda root: set_columns(lerobot.v2_data(root, 1), frame_index=np.arange(9) % 5),
        "frame_index falls at row 5",
    ),
    "absurd length": (
        lambda root: lerobot.write_jsonl(
            root / "meta/episodes.jsonl",
            [{"episode_index": n, "length": x} for n, x in enumerate([12, 10**15, 14])],
        ),
        "declares 1000000000000000 steps",
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_episode_fails_alone_with_its_cause(v2, kind):
    damage, cause = DAMAGE[kind]
    damage(v2)

    first, second, third = outcomes(v2)

    assert cause in second
    assert [first, third] == numbering(LENGTHS)[::2]


def test_a_damaged_shared_table_fails_its_episodes_instead_of_hiding_them(v3):
    lerobot.v3_data(v3).write_text(POINTER)

    assert ["Git LFS" in outcome for outcome in outcomes(v3)] == [True] * 3


def test_a_damaged_camera_does_no_harm_unless_it_is_kept(tmp_path):
    root = lerobot.write_v2(tmp_path, [5], cameras=(FRONT, WRIST))
    lerobot.v2_video(root, 0, WRIST).write_text(POINTER)

    episode = apply_mapping(open_source(root), cameras=[FRONT]).load("episode_000000")

    assert list(episode.cameras) == [FRONT]
    assert painted(episode) == list(range(5))


def test_a_camera_without_files_is_noted_unless_it_is_asked_for(v2, caplog):
    edit_info(v2, {WRIST: {"dtype": "video"}})

    assert [episode.metadata["absent_cameras"] for episode in load_all(v2)] == [[WRIST]] * 3
    assert len(caplog.messages) == warned(caplog, WRIST) == 1
    with pytest.raises(MappingError, match=WRIST):
        apply_mapping(open_source(v2), cameras=[WRIST]).load("episode_000000")


def test_wrong_declarations_are_overruled_with_one_warning_each(v2, caplog):
    features = {"action": {"dtype": "int8"}, FRONT: {"dtype": "vidoe", "shape": [10**9, 10**9, 3]}}
    edit_info(v2, features, total_frames=10**15)
    listed = [{"episode_index": index, "length": 10} for index in range(6)]
    lerobot.write_jsonl(v2 / "meta/episodes.jsonl", listed)
    for episode in range(3):
        set_columns(lerobot.v2_data(v2, episode), timestamp=None, frame_index=None)

    assert outcomes(v2) == numbering(LENGTHS)
    oddities = ["3 episodes (3, 4, 5)", "total_frames", "declares 10 steps", "wrong types"]
    oddities += ["declared as [", "has video files", "lacks the columns timestamp, frame_index"]
    assert [warned(caplog, words) for words in oddities] == [1] * len(caplog.messages)


def test_episodes_without_rows_in_a_shared_table_are_left_out(v3, caplog):
    lerobot.write_table(lerobot.v3_data(v3), pq.read_table(lerobot.v3_data(v3))[12:])

    assert outcomes(v3) == numbering(LENGTHS)[1:]
    assert warned(caplog, "lists episode 0 without data") == 1


def test_an_unfinished_recording_is_listed_from_its_rows(v3, caplog):
    shutil.rmtree(v3 / "meta/episodes")

    assert outcomes(v3) == numbering(LENGTHS)
    assert warned(caplog, "lists no episodes") == 1


def test_metadata_saved_on_windows(v2):
    for file in (v2 / "meta").iterdir():
        text = file.read_text().replace('"length": 9', '"length": 9.0') + "\n"
        file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    assert outcomes(v2) == numbering(LENGTHS)
    assert load_all(v2)[1].instruction == TASKS[1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data_path": "../other/{episode_index}.parquet"}, "outside its folder"),
        ({"video_path": "/other/{video_key}.mp4"}, "outside its folder"),
        ({"features": {"../../../other": {"dtype": "video"}}}, "outside its folder"),
        ({"video_path": "{video_key.__class__}.mp4"}, "Its fields may be"),
        ({"data_path": "{episode_index:09999999999d}"}, "Its fields may be"),
        ({"codebase_version": "v1.6"}, "only v2.0, v2.1 and v3.0"),
        ({"fps": 0}, "fps in"),
    ],
)
def test_unusable_metadata_is_refused(v2, changes, cause):
    edit_info(v2, **changes)

    with pytest.raises(InputError, match=cause):
        load_all(v2)


def test_a_parent_folder_leads_to_its_only_data_set(v2):
    assert outcomes(v2.parent) == numbering(LENGTHS)

    shutil.copytree(v2, v2.parent / "second")
    with pytest.raises(InputError, match="several data sets"):
        open_source(v2.parent)


def test_a_data_set_without_its_info_is_not_taken_for_plain_videos(v2):
    (v2 / "meta/info.json").unlink()

    with pytest.raises(InputError, match=r"info\.json is missing"):
        open_source(v2)


def test_splits_and_a_task_that_changes_within_an_episode(v2):
    edit_info(v2, splits={"train": "0:3", "val": "2:3"})
    set_columns(lerobot.v2_data(v2, 1), task_index=[1] * 4 + [0] * 5)

    episodes = load_all(v2)

    assert [episode.split for episode in episodes] == ["train", "train", "val"]
    assert episodes[1].instruction == TASKS[1]
    assert episodes[1].arrays["task"].tolist() == [TASKS[1]] * 4 + [TASKS[0]] * 5


def test_columns_of_every_kind(v2, caplog):
    matrices = np.arange(12 * 6).reshape(12, 2, 3)
    set_columns(
        lerobot.v2_data(v2, 0),
        matrix=matrices.tolist(),
        note=pa.array(["a", None] * 6).dictionary_encode(),
        force=[1.5, None] * 6,
        pose=[{"x": 1.0, "ok": True}] * 12,
        blob=[b"\0"] * 12,
        ragged=[[1], [1, 2]] * 6,
    )

    arrays = load_all(v2, ignore=["rag*"])[0].arrays

    np.testing.assert_array_equal(arrays["matrix"], matrices)
    np.testing.assert_array_equal(arrays["force"], [1.5, np.nan] * 6)
    assert arrays["note"].tolist() == ["a", ""] * 6
    assert (arrays["pose.x"][0], arrays["pose.ok"].dtype) == (1, bool)
    assert not {"blob", "ragged"} & arrays.keys()
    assert warned(caplog, "blob") == 1


def test_images_in_the_table_and_beside_it(tmp_path):
    root = lerobot.write_v3(tmp_path / "set", [20, 40], files={})
    jpegs = [simplejpeg.encode_jpeg(painted_frame(index)) for index in range(60)]
    depths = np.uint16(np.arange(60)[:, None, None] * np.full((4, 6), 1000))
    for index in range(60):
        cv2.imwrite(str(root / f"{index}.png"), painted_frame(index)[..., ::-1])
    names = ["../outside.png", *(f"{index}.png" for index in range(1, 60))]
    cell = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    set_columns(
        lerobot.v3_data(root),
        inline=pa.array([{"bytes": jpeg} for jpeg in jpegs], cell),
        beside=pa.array([{"path": name} for name in names], cell),
        depth=pa.array([{"bytes": cv2.imencode(".png", x)[1].tobytes()} for x in depths], cell),
    )

    first, second = load_all(root)

    assert list(second.cameras["inline"].read()) == jpegs[20:]
    assert painted(second, "beside") == list(range(20, 60))
    np.testing.assert_array_equal(next(second.cameras["beside"].frames()), painted_frame(20))
    np.testing.assert_array_equal(second.arrays["depth"][..., 0], depths[20:])
    with pytest.raises(InputError, match="outside its folder"):
        painted(first, "beside")


def test_only_a_changed_episode_gets_a_new_stamp(v2):
    def stamps():
        return [ref.stamp for ref in open_source(v2).episodes()]

    before = stamps()
    write_clip(lerobot.v2_video(v2, 1), range(100, 109))
    lerobot.write_table(lerobot.v2_data(v2, 3), lerobot.rows(3, [35, 36]))
    with (v2 / "meta/episodes.jsonl").open("a") as file:
        file.write(json.dumps({"episode_index": 3, "length": 2}))
    edit_info(v2, total_episodes=4, total_frames=37, splits={"train": "0:4"})

    assert [stamp in before for stamp in stamps()] == [True, False, True, False]
