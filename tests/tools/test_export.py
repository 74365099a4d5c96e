import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from support.exports import FRONT, LENGTHS, WRIST, random_segment, varied_store
from support.footage import filmed, store_of
from support.frames import painted_frames, read_indices
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import track_columns
from trackpolicy.datasets.store import Episode, EpisodeStore
from trackpolicy.tools.clean import Exclusions
from trackpolicy.tools.export import export, lerobot, lerobot_videos, replay_buffer, tables
from trackpolicy.tools.recordings import Recordings


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return varied_store(tmp_path_factory.mktemp("export") / "store")


@pytest.fixture
def small_files(monkeypatch):
    """Makes a few steps span several files, row groups and chunks."""
    monkeypatch.setattr(tables, "_FILE_BYTES", 1)
    monkeypatch.setattr(tables, "_GROUP_ROWS", 5)
    monkeypatch.setattr(lerobot, "_CHUNK", 3)
    monkeypatch.setattr(lerobot_videos, "_FILE_SECONDS", 0.7)
    monkeypatch.setattr(replay_buffer, "_CHUNK_BYTES", 100)


def simple(length=3, size=(48, 96), **arrays):
    arrays = {"action": np.zeros((length, 2), np.float32)} | arrays
    return filmed({"camera": painted_frames(length, size)}, arrays=arrays, fps=10)


def assert_same_segments(found, expected):
    assert [segment.start for segment in found] == [segment.start for segment in expected]
    for one, other in zip(found, expected, strict=True):
        for field in ("xy", "visible", "queries", "groups"):
            np.testing.assert_array_equal(getattr(one, field), getattr(other, field))


def assert_same_episodes(found, expected, pixel_error=0):
    """Returns the largest mean error of a frame's pixels."""
    worst = 0
    for one, other in zip(found, expected, strict=True):
        for field in ("id", "instruction", "fps", "split", "metadata", "columns", "keys"):
            assert getattr(one, field) == getattr(other, field), field
        np.testing.assert_array_equal(one.timestamps, other.timestamps)
        for key in other.keys:
            np.testing.assert_array_equal(one.array(key), other.array(key), strict=True)
        assert sorted(one.cameras) == sorted(other.cameras)
        assert sorted(one.track_sets) == sorted(other.track_sets)
        for camera in other.cameras:
            errors = np.abs(one.frames(camera).astype(np.int16) - other.frames(camera))
            worst = max(worst, errors.mean(axis=(1, 2, 3)).max())
            for name in other.track_sets:
                assert_same_segments(one.segments(camera, name), other.segments(camera, name))
    assert worst <= pixel_error
    return worst


@pytest.mark.parametrize(
    ("flags", "pixel_error"),
    [(["lerobot"], 3), (["lerobot", "--lossless"], 0), (["replay-buffer"], 0)],
)
def test_an_export_ingests_as_the_store_it_came_from(
    store, tmp_path, small_files, capsys, flags, pixel_error
):
    out, again = tmp_path / "out", tmp_path / "again"
    assert main(["export", str(store.path), "--out", str(out), "--format", *flags]) == 0
    assert "4 episodes and 39 steps" in capsys.readouterr().out
    overrides = ["task=custom", f"source={out}", f"store={again}", "tracker=none"]
    assert main(["preprocess", *overrides]) == 0
    assert "warning" not in capsys.readouterr().err

    assert_same_episodes(EpisodeStore(again), store, pixel_error)
    frames = [frame for episode in EpisodeStore(again) for frame in episode.frames(WRIST)]
    assert read_indices(frames) == list(range(100, 139))


def test_npz_comes_back_equal_with_its_one_track_set(store, tmp_path, monkeypatch):
    export(store.path, "npz", tmp_path / "out", tracks=["marks"])
    expected = list(Recordings(store.path))
    monkeypatch.setattr(Episode, "track_sets", ["marks"])
    assert_same_episodes(Recordings(tmp_path / "out"), expected)
    with np.load(tmp_path / "out/episode_000001.npz") as file:
        assert (file["episode_idx"], read_indices(file["images_wrist"])[0]) == (1, 119)
        np.testing.assert_array_equal(file["actions"], store[1].array("action"))
        np.testing.assert_array_equal(file[f"tracks_{FRONT}"], store[1].tracks(FRONT, "marks").xy)


def test_the_datasets_library_loads_the_hf_export(store, tmp_path, small_files):
    export(store.path, "hf", tmp_path / "out", without=[WRIST], description="a: b", license="mit")
    script = """
import sys, datasets, numpy as np
splits = datasets.load_dataset(sys.argv[1])
assert isinstance(splits["train"].features["image"], datasets.Image)
rows = [row | {"split": name} for name, split in splits.items() for row in split]
np.savez(sys.argv[2], **{key: np.array([row[key] for row in rows]) for key in rows[0]})
"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-c", script, tmp_path / "out", tmp_path / "rows.npz"]
    subprocess.run(command, env=offline, check=True)

    rows = np.load(tmp_path / "rows.npz")
    assert rows["episode_index"].tolist() == np.repeat(range(4), LENGTHS).tolist()
    for index, episode in enumerate(store):
        own = {key: values[rows["episode_index"] == index] for key, values in rows.items()}
        state = np.hstack([episode.array("obs/joint_pos"), episode.array("obs/gripper_pos")])
        np.testing.assert_array_equal(own["image"], episode.frames(FRONT))
        np.testing.assert_array_equal(own["action"], episode.array("action"))
        np.testing.assert_array_equal(own["state"], state.astype(np.float32))
        np.testing.assert_array_equal(own["pose"], episode.array("pose"))
        marks = episode.tracks(FRONT, "marks")
        np.testing.assert_array_equal(own["tracks.marks.obs.front.xy"], marks.xy)
        assert own["frame_index"].tolist() == list(range(len(episode)))
        assert set(own["instruction"]) == {episode.instruction or ""}
        assert (set(own["split"]), set(own["episode_id"])) == ({episode.split}, {episode.id})


def test_a_replay_buffer_is_flat_zarr_v2(store, tmp_path):
    flags = ["--format", "replay-buffer", "--keys", "obs,", "--keys", "action", "--tracks", "none"]
    assert main(["export", str(store.path), "--out", str(tmp_path / "out"), *flags]) == 0
    root = zarr.open_group(tmp_path / "out", mode="r", zarr_format=2)
    names = {"obs.front", "obs.joint_pos", "obs.gripper_pos", "action"}
    assert set(root["data"].array_keys()) == names
    assert root["meta/episode_ends"][:].tolist() == [19, 26, 27, 39]
    assert read_indices(root["data/obs.front"][:]) == list(range(39))


def test_lerobots_statistics_are_those_of_all_steps(store, tmp_path):
    export(store.path, "lerobot", tmp_path / "out", state=["obs/gripper_pos", "pose"])
    info, stats = (
        json.loads((tmp_path / f"out/meta/{n}.json").read_text()) for n in ("info", "stats")
    )
    assert info["splits"] == {"train": "0:3", "val": "3:4"}
    assert info["features"]["observation.state"]["shape"] == [7]
    # LeRobot's policies read all that is under `observation`, and tracks have seen the future.
    assert not any(key.startswith("observation") and "tracks" in key for key in info["features"])

    actions = np.concatenate([episode.array("action") for episode in store]).astype(float)
    pixels = np.concatenate([episode.frames(FRONT) for episode in store]).reshape(-1, 3) / 255
    for key, values in {"action": actions, "observation.images.obs.front": pixels}.items():
        assert stats[key]["count"] == [39]
        for name in ("min", "max", "mean", "std"):
            expected = getattr(values, name)(axis=0)
            np.testing.assert_allclose(np.ravel(stats[key][name]), expected, atol=1e-9)
        np.testing.assert_allclose(np.ravel(stats[key]["q10"]), np.quantile(values, 0.1, axis=0))


def test_lerobots_episodes_have_their_own_quantiles(store, tmp_path):
    export(store.path, "lerobot", tmp_path / "out")

    entries = pq.read_table(tmp_path / "out/meta/episodes/chunk-000/file-000.parquet").to_pylist()
    for entry, episode in zip(entries, store, strict=True):
        actions, pixels = episode.array("action").astype(float), episode.frames(FRONT) / 255
        for percent in (1, 10, 50, 90, 99):
            found = entry[f"stats/action/q{percent:02d}"]
            np.testing.assert_allclose(found, np.percentile(actions, percent, axis=0))
            found = entry[f"stats/observation.images.obs.front/q{percent:02d}"]
            expected = np.percentile(pixels, percent, axis=(0, 1, 2)).reshape(3, 1, 1)
            np.testing.assert_allclose(found, expected, strict=True)


@pytest.mark.parametrize(("other", "written"), [("so101", "so101"), ("koch", None), (None, None)])
def test_lerobots_robot_type_is_the_one_that_all_episodes_state(other, written, tmp_path):
    robots = {"first": {"robot_type": "so101"}, "second": {"robot_type": other} if other else {}}
    episodes = {name: replace(simple(), metadata=own) for name, own in robots.items()}

    export(store_of(tmp_path / "store", episodes).path, "lerobot", tmp_path / "out")

    assert json.loads((tmp_path / "out/meta/info.json").read_text())["robot_type"] == written


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 8), st.integers(0, 5)), max_size=8))
def test_any_segments_survive_being_columns(layout):
    rng = np.random.default_rng(0)
    segments = [random_segment(rng, *shape) for shape in layout]
    columns = track_columns.to_columns(segments, 17, track_columns.slots_needed(segments))
    description = json.loads(json.dumps(track_columns.describe(segments)))
    found = track_columns.from_columns(columns["xy"], columns["visible"], description)
    assert_same_segments(found, segments)
    ids, steps = np.unique(columns["point_id"][columns["point_id"] >= 0], return_counts=True)
    assert ids.tolist() == list(range(sum(points for *_, points in layout)))
    assert steps.tolist() == [length for _, length, points in layout for _ in range(points)]


def test_reseeded_tracks_reuse_their_slots():
    rng = np.random.default_rng(0)
    segments = [random_segment(rng, start, 8, 5) for start in range(0, 400, 4)]
    assert track_columns.slots_needed(segments) == 10


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("hdf5/mbodied/with_supervision.h5", "replay-buffer"),
        ("hdf5/mbodied", "npz"),
        ("lerobot/v3-images", "lerobot"),
        ("lerobot/v3-fractal", "lerobot"),
    ],
)
def test_real_sources_come_back_equal(real_data, tmp_path, name, format):
    lossless = name != "lerobot/v3-fractal"
    export(real_data / name, format, tmp_path / "out", lossless=lossless)
    found, expected = Recordings(tmp_path / "out"), Recordings(real_data / name)
    assert_same_episodes(found, expected, pixel_error=0 if lossless else 3)


def test_an_export_that_was_edited_since_is_read_as_it_is(store, tmp_path, caplog):
    export(store.path, "replay-buffer", tmp_path / "out")
    zarr.open_array(tmp_path / "out/meta/episode_ends")[0] = 18
    first = Recordings(tmp_path / "out").load(0)
    assert (len(first), first.track_sets, "obs.front" in first.cameras) == (18, [], True)
    assert "changed since it was exported" in caplog.text

    (tmp_path / "out/trackpolicy.notes").write_text("cut short")
    with pytest.raises(InputError, match=r"trackpolicy\.notes is damaged: .* delete it"):
        Recordings(tmp_path / "out")


def test_dropped_episodes_stay_out_and_types_widen(tmp_path):
    wide = simple(2, action=np.full((2, 2), 0.1))
    store = store_of(tmp_path / "store", {"a": simple(3), "b": simple(4, (24, 96)), "c": wide})
    Exclusions(store.path).drop({"b": "blurred"})
    assert export(store.path, "hf", tmp_path / "out").episodes == 2
    table = pq.read_table(tmp_path / "out/data").to_pydict()
    assert (table["episode_id"], table["action"][-1]) == ([*"aaacc"], [0.1, 0.1])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            simple(size=(24, 96)),
            "'camera' is 48x96 pixels in episode a and 24x96 pixels in episode b",
        ),
        (simple(force=np.zeros(3)), r"'force' is absent in episode a and numbers of shape \(\)"),
    ],
)
def test_unlike_episodes_need_npz(tmp_path, other, message):
    store = store_of(tmp_path / "store", {"a": simple(), "b": other})
    with pytest.raises(InputError, match=message):
        export(store.path, "lerobot", tmp_path / "out")
    assert export(store.path, "npz", tmp_path / "out").episodes == 2


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("lerobt", {}, "Did you mean 'lerobot'"),
        ("hf", {"keys": ["actoin"]}, "no.* key 'actoin'. Did you mean 'action'"),
        ("hf", {"without": ["front"]}, "Did you mean 'obs/front'"),
        ("hf", {"keys": ["action"], "without": ["action"]}, "nothing to export"),
        ("hf", {"tracks": ["mark"]}, "Did you mean 'marks'"),
        ("hf", {"state": ["joint_pos"]}, "Did you mean 'obs/joint_pos'"),
        ("hf", {"public": True}, "Add --push"),
        ("lerobot", {"fps": 0}, "not a frame rate"),
        ("npz", {"state": ["pose"]}, "no state column"),
        ("npz", {"tracks": ["reseeded"]}, "re-seeded"),
        ("npz", {"tracks": ["marks", "reseeded"]}, "Choose one with --tracks"),
    ],
)
def test_bad_options_are_explained_and_leave_nothing(store, tmp_path, format, options, message):
    with pytest.raises(InputError, match=f"(?i){message}"):
        export(store.path, format, tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_lerobot_asks_for_a_rate_where_there_is_none(tmp_path):
    store = store_of(tmp_path / "store", {"a": filmed({"camera": painted_frames(40, (144, 192))})})
    with pytest.raises(InputError, match="--fps"):
        export(store.path, "lerobot", tmp_path / "out")
    export(store.path, "lerobot", tmp_path / "out", fps=29.97)
    (episode,) = Recordings(tmp_path / "out")
    assert (episode.fps, read_indices(episode.frames("camera"))) == (29.97, list(range(40)))


def test_existing_folders_and_the_data_itself_are_safe(store, tmp_path, monkeypatch):
    out = tmp_path / "out"
    out.mkdir()
    (out / "thesis.txt").write_text("chapter 1")
    with pytest.raises(InputError, match="--overwrite"):
        export(store.path, "hf", out)
    for overlapping in (store.path, store.path / "out", store.path.parent):
        with pytest.raises(InputError, match="only read"):
            export(store.path, "hf", overlapping, overwrite=True)
    with pytest.raises(InputError, match="is a file"):
        export(store.path, "hf", out / "thesis.txt", overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="working or home folder"):
        patch.chdir(out)
        export(store.path, "hf", ".", overwrite=True)
    with pytest.raises(InputError, match=r"no record of writing.*thesis\.txt"):
        export(store.path, "hf", out, overwrite=True)
    assert (out / "thesis.txt").read_text() == "chapter 1"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("format", ["lerobot", "hf", "replay-buffer", "npz"])
def test_damage_midway_names_the_episode_and_keeps_the_old_export(tmp_path, format):
    store = store_of(tmp_path / "store", {"sound": simple(), "torn": simple()})
    out = export(store.path, format, tmp_path / "exports/out").folder
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    (shard,) = store.path.glob("parts/*/cameras/*/frames/c.*")
    content = bytearray(shard.read_bytes())
    last = content.rindex(content[:8])  # the header of the last frame
    content[last + 4 : last + 8] = bytes(4)
    shard.write_bytes(content)

    with pytest.raises(InputError, match=r"(?s)Episode torn cannot be exported.*--drop torn"):
        export(store.path, format, out, overwrite=True)
    assert before == {file: file.read_bytes() for file in out.parent.rglob("*") if file.is_file()}


def test_exporting_and_reporting_need_no_torch(store, tmp_path):
    script = """
import sys
from trackpolicy.cli import main
assert main(["export", sys.argv[1], "--format", "lerobot", "--out", "export"]) == 0
assert main(["report", sys.argv[1], "--out", "report"]) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, store.path], cwd=tmp_path, check=True)


def test_lerobot_keeps_interleaved_splits_apart(tmp_path):
    splits = {"a": "train", "b": "val", "c": None}
    episodes = {name: replace(simple(), split=split) for name, split in splits.items()}
    out = export(store_of(tmp_path / "store", episodes).path, "lerobot", tmp_path / "out", fps=10)

    info = json.loads((out.folder / "meta/info.json").read_text())
    assert info["splits"] == {"train": "0:2", "val": "2:3"}
    assert [(e.id, e.split) for e in Recordings(out.folder)] == [
        ("a", "train"),
        ("c", None),
        ("b", "val"),
    ]


def test_npz_leaves_no_track_set_out_unasked(store, tmp_path):
    with pytest.raises(InputError, match="Choose one with --tracks"):
        export(store.path, "npz", tmp_path / "out")
