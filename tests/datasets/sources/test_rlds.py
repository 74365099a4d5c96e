import io
import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorflow_datasets.proto import tf_example_pb2

from support.frames import painted_frame, read_indices
from support.rlds import (
    edit_json,
    features,
    framed,
    jpeg,
    read_with_tfds,
    schema,
    tensor,
    write_rlds,
)
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.sources.rlds.source import RLDSSource

TOY = schema(
    {
        "observation": {"image": features.Image(encoding_format="jpeg"), "state": tensor(2)},
        "action": tensor(3, dtype=np.float64),
        "language_instruction": features.Text(),
        "is_last": np.bool_,
    },
    episode_metadata={"file_path": features.Text(), "number": np.int32},
)


def toy(number, length=3):
    steps = [
        {
            "observation": {"image": jpeg(10 * number + t), "state": [number, t]},
            "action": [number, t, 0.5],
            "language_instruction": f"tâche {number}" if t else "",
            "is_last": t == length - 1,
        }
        for t in range(length)
    ]
    return {"steps": steps, "episode_metadata": {"file_path": f"/a/{number}", "number": number}}


@pytest.fixture
def folder(tmp_path):
    train = [[toy(0), toy(1), toy(2)], [], [toy(3), toy(4)]]
    return write_rlds(tmp_path / "jeu de données" / "1.0.0", TOY, train=train, val=[[toy(5)]])


def shard(folder, number):
    return folder / f"toy-train.tfrecord-{number:05d}-of-00003"


def numbers(source):
    """Each episode's own number, or the error that it raises."""
    results = []
    for ref in source.episodes():
        try:
            results.append(source.load(ref.id).metadata["number"])
        except InputError as error:
            results.append(str(error))
    return results


def load_one(tmp_path, step, steps, **options):
    write_rlds(tmp_path, schema(step), train=[[{"steps": steps}]])
    return RLDSSource(tmp_path, **options).load("train/000000")


def png(image):
    blue_first = image[..., [2, 1, 0, 3][: image.shape[2]]] if image.shape[2] > 1 else image
    return cv2.imencode(".png", blue_first)[1].tobytes()


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of every read from a shard."""
    sizes, plain_open = [], Path.open

    class Counting(io.FileIO):
        def read(self, size=-1):
            sizes.append(len(content := super().read(size)))
            return content

    def counting_open(path, *arguments, **options):
        is_shard = ".tfrecord" in path.name
        return Counting(path) if is_shard else plain_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", counting_open)
    return sizes


def test_episodes_keep_their_order_split_and_values(folder):
    source = open_source(folder)
    assert [ref.id for ref in source.episodes()] == [
        *(f"train/00000{n}" for n in range(5)),
        "val/000000",
    ]
    assert numbers(source) == [0, 1, 2, 3, 4, 5]
    episode = RLDSSource(folder).load("train/000004")
    assert (episode.length, episode.split, episode.instruction) == (3, "train", "tâche 4")
    assert episode.metadata == {"file_path": "/a/4", "number": 4}
    assert episode.arrays["action"].tolist() == [[4, t, 0.5] for t in range(3)]
    assert episode.arrays["state"].tolist() == [[4, t] for t in range(3)]
    assert episode.arrays["is_last"].dtype == bool
    assert list(episode.cameras["image"].read()) == [jpeg(40), jpeg(41), jpeg(42)]


def test_listing_reads_no_shard_and_loading_reads_one_record(folder, bytes_read):
    source = RLDSSource(folder)
    source.episodes()
    assert bytes_read == []
    source.load("train/000001")
    record = len(framed(TOY.serialize_example(toy(1))))
    assert sum(bytes_read) == 12 + record  # one header is stepped over
    bytes_read.clear()
    source.load("train/000002")
    assert sum(bytes_read) == len(framed(TOY.serialize_example(toy(2))))


def test_stamps_follow_the_shard(folder):
    before = RLDSSource(folder).episodes()
    shard(folder, 2).write_bytes(shard(folder, 2).read_bytes()[:-1])
    after = RLDSSource(folder).episodes()
    assert [a != b for a, b in zip(before, after, strict=True)] == [0, 0, 0, 1, 1, 0]


def test_splits_can_be_chosen(folder):
    assert numbers(open_source(folder, splits=["val"])) == [5]
    with pytest.raises(InputError, match="Did you mean 'val'"):
        open_source(folder, splits="valid")


def test_a_parent_folder_is_enough_while_it_holds_one_version(folder, caplog):
    assert numbers(open_source(folder.parent.parent)) == [0, 1, 2, 3, 4, 5]
    assert len(caplog.records) == 1
    write_rlds(folder.parent / "1.0.1", TOY, train=[[toy(0)]])
    with pytest.raises(InputError, match=r"versions \(1\.0\.0, 1\.0\.1\). Give one"):
        open_source(folder.parent)
    with pytest.raises(InputError, match="Give its folder"):
        open_source(shard(folder, 0))


@pytest.mark.parametrize(
    ("damage", "cause", "spared"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short", 2),
        (lambda path: path.unlink(), "is missing", 0),
        (lambda path: path.write_bytes(b""), "is empty", 0),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS", 0),
    ],
)
def test_a_bad_shard_fails_only_its_own_episodes(folder, damage, cause, spared):
    damage(shard(folder, 0))
    results = numbers(RLDSSource(folder))
    assert results[:spared] + results[3:] == [*range(spared), 3, 4, 5]
    assert all(cause in error and shard(folder, 0).name in error for error in results[spared:3])


@pytest.mark.parametrize("lengths", [["2", "0", "2"], ["3", "0", "7"]])
def test_wrong_shard_lengths_lose_no_episode(folder, lengths, caplog):
    edit_json(folder / "dataset_info.json", lambda i: i["splits"][0].update(shardLengths=lengths))
    assert numbers(RLDSSource(folder)) == [0, 1, 2, 3, 4, 5]
    assert ["shardLengths" in record.message for record in caplog.records] == [True]


def test_unlisted_records_are_refused_where_sizes_cannot_tell(folder):
    change = {"shardLengths": ["2", "0", "2"], "numBytes": None}
    edit_json(folder / "dataset_info.json", lambda info: info["splits"][0].update(change))
    first, last_of_shard, *others = numbers(RLDSSource(folder))
    assert [first, *others] == [0, 3, 4, 5] and "the rest would be lost" in last_of_shard


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shardLengths": ["1000000000000"]}, "more than"),
        ({"shardLengths": ["-1"]}, "whole numbers"),
        ({"shardLengths": "25"}, "whole numbers"),
        ({"filepathTemplate": "../{DATASET}-{SHARD_X_OF_Y}"}, "outside its folder"),
        ({"name": "val"}, "same name"),
    ],
)
def test_a_bad_description_is_refused(folder, change, message):
    edit_json(folder / "dataset_info.json", lambda info: info["splits"][0].update(change))
    with pytest.raises(InputError, match=message):
        RLDSSource(folder)


def test_what_is_absent_or_foreign_is_named(folder):
    edit_json(folder / "dataset_info.json", lambda info: info.update(name="other"))
    with pytest.raises(InputError, match=r"none of the shards.*other-train"):
        open_source(folder)
    edit_json(folder / "dataset_info.json", lambda info: info.update(fileFormat="array_record"))
    with pytest.raises(InputError, match="stored as array_record"):
        open_source(folder)
    (folder / "dataset_info.json").unlink()
    with pytest.raises(InputError, match=r"dataset_info\.json is missing"):
        open_source(folder)


def test_other_tfds_data_is_not_taken_for_rlds(tmp_path):
    write_rlds(tmp_path, features.FeaturesDict({"label": np.int64}), train=[[{"label": 1}]])
    with pytest.raises(InputError, match="not RLDS"):
        open_source(tmp_path)


def test_metadata_may_come_from_windows(folder):
    for name in ("dataset_info.json", "features.json"):
        text = json.dumps(json.loads((folder / name).read_text()), indent=1)
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert numbers(RLDSSource(folder)) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("nested", [False, True])
def test_a_schema_cannot_make_python_import_a_module(folder, monkeypatch, nested):
    (folder / "planted.py").write_text("")
    monkeypatch.syspath_prepend(folder)
    node = {"pythonClassName": "planted.Feature", "text": {}}
    if nested:
        inner = json.dumps({"steps": {"type": "planted.Feature", "content": {}}})
        node = {"pythonClassName": TOY._fully_qualified_class_name, "jsonFeature": {"json": inner}}
    (folder / "features.json").write_text(json.dumps(node))
    with pytest.raises(InputError, match="no outside code"):
        RLDSSource(folder)
    assert "planted" not in sys.modules


def test_a_dictionary_action_keeps_its_leaves_and_is_joined(tmp_path):
    action = {"world_vector": tensor(3), "open_gripper": np.bool_, "rotation_delta": tensor(2)}
    observation = {"natural_language_instruction": tensor(dtype=np.str_), "action": tensor(1)}
    step = {
        "action": {"world_vector": [1, 2, 3], "open_gripper": True, "rotation_delta": [4, 5]},
        "observation": {"natural_language_instruction": "open it", "action": [9]},
    }
    episode = load_one(tmp_path, {"action": action, "observation": observation}, [step] * 2)
    assert episode.arrays["action"].tolist() == [[4, 5, 1, 2, 3, 1]] * 2
    assert episode.metadata["action_parts"][-1] == "action/open_gripper"
    assert episode.arrays["action/world_vector"].tolist() == [[1, 2, 3]] * 2
    assert episode.arrays["observation/action"].tolist() == [[9]] * 2
    assert episode.instruction == "open it"


def test_an_instruction_spelt_in_integers_is_read(tmp_path):
    codes = np.frombuffer(b"push it\0\0\0", np.uint8).astype(np.int32)
    episode = load_one(
        tmp_path, {"instruction": tensor(10, dtype=np.int32)}, [{"instruction": codes}]
    )
    assert episode.instruction == "push it"


def test_every_kind_of_picture(tmp_path):
    rng = np.random.default_rng(0)
    millimetres = rng.integers(0, 2**16, (5, 7, 1), np.uint16)
    metres = rng.random((5, 7, 1), np.float32)
    declared = {
        "png": features.Image(),
        "mislabelled": features.Image(encoding_format="jpeg"),
        "raw": tensor(48, 96, 3, dtype=np.uint8, encoding="zlib"),
        "in_text": tensor(dtype=np.str_),
        "depth": features.Image(shape=(5, 7, 1), dtype=np.uint16),
        "float_depth": features.Image(shape=(5, 7, 1), dtype=np.float32),
    }
    stored = schema(declared | {"float_depth": features.Image()})  # encoding needs TensorFlow
    steps = [
        {
            "png": png(painted_frame(t)),
            "mislabelled": png(painted_frame(t)),
            "raw": painted_frame(t),
            "in_text": png(painted_frame(t)),
            "depth": png(millimetres),
            "float_depth": png(metres.view(np.uint8)),
        }
        for t in range(2)
    ]
    write_rlds(tmp_path, schema(declared), train=[[stored.serialize_example({"steps": steps})]])
    episode = RLDSSource(tmp_path).load("train/000000")
    assert list(episode.cameras) == ["in_text", "mislabelled", "png", "raw"]
    for camera in episode.cameras.values():
        np.testing.assert_array_equal(list(camera.frames()), [painted_frame(0), painted_frame(1)])
    np.testing.assert_array_equal(episode.arrays["depth"], [millimetres] * 2, strict=True)
    np.testing.assert_array_equal(episode.arrays["float_depth"], [metres] * 2, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (png(painted_frame(1))[:-40], "frame 1 is a damaged image"),
        (b"", "it is empty"),
        (png(painted_frame(1))[:16] + b"\x00\x10\x00\x00" * 2, "1048576x1048576"),
    ],
    ids=["cut", "empty", "absurd"],
)
def test_a_bad_image_is_never_replaced(tmp_path, content, message):
    steps = [{"image": png(painted_frame(0))}, {"image": content}]
    camera = load_one(tmp_path, {"image": features.Image()}, steps).cameras["image"]
    with pytest.raises(InputError, match=message):
        list(camera.frames())


def test_every_kind_of_tensor(tmp_path):
    declared = {
        "exact": tensor(2, dtype=np.float64, encoding="bytes"),
        "matrix": tensor(2, 2, dtype=np.int16),
        "cloud": tensor(None, 3, encoding="zlib"),
        "free": tensor(None, None, dtype=np.int32, encoding="bytes"),
        "names": tensor(2, dtype=np.str_),
        "unwanted": tensor(1),
    }
    steps = [
        {
            "exact": np.array([0.1, t]),
            "matrix": [[t, -1], [2, 3]],
            "cloud": np.full((4, 3), t, np.float32),
            "free": np.full((1, 2), t, np.int32),
            "names": ["a", str(t)],
            "unwanted": [0],
        }
        for t in range(2)
    ]
    arrays = load_one(tmp_path, declared, steps, ignore=["unw*"]).arrays
    assert sorted(arrays) == ["cloud", "exact", "free", "matrix", "names"]
    for key, values in arrays.items():
        np.testing.assert_array_equal(values, [step[key] for step in steps])
    assert arrays["matrix"].dtype == np.int16


def test_a_sequence_within_a_step_is_kept_where_it_is_even(tmp_path, caplog):
    # Spelt out as it is stored, because the library needs TensorFlow to write it.
    ragged = {"ragged_flat_values": tensor(4), "ragged_row_lengths_0": np.int64}
    steps = [
        {
            "even": {"ragged_flat_values": [t, 1, 2, 3], "ragged_row_lengths_0": 2},
            "uneven": {"ragged_flat_values": [t, 1, 2, 3], "ragged_row_lengths_0": 1 + 2 * t},
        }
        for t in range(2)
    ]
    payload = schema({"even": ragged, "uneven": ragged}).serialize_example({"steps": steps})
    declared = schema({key: features.Sequence(tensor(2)) for key in ("even", "uneven")})
    arrays = RLDSSource(write_rlds(tmp_path, declared, train=[[payload]])).load("train/0").arrays
    assert list(arrays) == ["even"]
    assert arrays["even"].tolist() == [[[t, 1], [2, 3]] for t in range(2)]
    assert ["steps/uneven is left out" in record.message for record in caplog.records] == [True]


def edited(change):
    example = tf_example_pb2.Example.FromString(TOY.serialize_example(toy(1)))
    change(example.features.feature)
    return example.SerializeToString()


def test_an_absent_or_mistyped_leaf_is_one_warning(tmp_path, caplog):
    def change(leaves):
        del leaves["steps/observation/state"]
        leaves["steps/is_last"].float_list.value[:] = [0, 0.5, 1]

    source = RLDSSource(write_rlds(tmp_path, TOY, train=[[edited(change)] * 2]))
    for ref in source.episodes():
        arrays = source.load(ref.id).arrays
        assert "state" not in arrays and arrays["is_last"].tolist() == [0, 0.5, 1]
    assert len(caplog.records) == 2


def test_a_camera_that_is_a_frame_short_fails_its_episode(tmp_path):
    short = edited(lambda leaves: leaves["steps/observation/image"].bytes_list.value.pop())
    source = RLDSSource(
        write_rlds(tmp_path, TOY, train=[[short, b"\xff", toy(2, length=0), toy(3)]])
    )
    first, second, third, fourth = numbers(source)
    assert "image has 2 entries for 3 steps" in first
    assert "not a tf.train.Example" in second
    assert "no steps" in third
    assert fourth == 3


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    return RLDSSource(write_rlds(tmp_path_factory.mktemp("fuzzed"), TOY, train=[[toy(0)]]))


@given(st.data())
def test_a_record_with_any_leaf_replaced_is_read_or_refused(single, data):
    def change(leaves):
        leaf = leaves[data.draw(st.sampled_from(sorted(leaves)))]
        kind, values = data.draw(
            st.sampled_from(
                [
                    ("bytes_list", st.binary(max_size=5)),
                    ("float_list", st.floats(width=32)),
                    ("int64_list", st.integers(-(2**63), 2**63 - 1)),
                ]
            )
        )
        getattr(leaf, kind).value[:] = data.draw(st.lists(values, max_size=9))

    next(single.path.glob("*.tfrecord*")).write_bytes(framed(edited(change)))
    try:
        episode = single.load(single.episodes()[0].id)
        frames = [read_indices(camera.frames()) for camera in episode.cameras.values()]
    except InputError as error:
        assert "Record 0" in str(error)
    else:
        assert frames in ([], [[10, 11, 12]])
        assert {len(values) for values in episode.arrays.values()} == {3}


def test_reading_needs_no_tensorflow_or_network_and_detecting_not_even_tfds(folder):
    program = f"""
import os, pathlib, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
from trackpolicy.datasets.sources.rlds.source import RLDSSource
assert RLDSSource.recognises(pathlib.Path({str(folder)!r}))
assert "tensorflow_datasets" not in sys.modules
RLDSSource({str(folder)!r}).load("val/000000")
assert not {{"tensorflow", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match=r"pip install '\.\[rlds\]'"):
        RLDSSource(folder)


@pytest.mark.parametrize(("name", "count"), [("rlds/bridge", 50), ("droid/rlds", 8)])
def test_real_data_equals_what_tfds_decodes(real_data, name, count):
    source = open_source(real_data / name)
    refs = source.episodes()
    assert len(refs) == count
    for ref, (split, theirs) in zip(refs, read_with_tfds(source.path), strict=True):
        ours = source.load(ref.id)
        assert (ours.split, ours.length) == (split, len(theirs["steps"]))
        assert ours.metadata["file_path"] == theirs["episode_metadata"]["file_path"].decode()
        for t in (0, ours.length - 1):
            step = theirs["steps"][t]
            assert (ours.instruction or "") == step.pop("language_instruction").decode()
            assert ours.arrays["action"][t].tolist() == step["action"].tolist()
            for key, value in step["observation"].items():
                if key in ours.cameras:
                    jpegs = list(ours.cameras[key].read())
                    pixels = cv2.imdecode(np.frombuffer(jpegs[t], np.uint8), cv2.IMREAD_COLOR)
                    np.testing.assert_array_equal(pixels[..., ::-1], value)
                else:
                    np.testing.assert_array_equal(ours.arrays[key][t], value)
