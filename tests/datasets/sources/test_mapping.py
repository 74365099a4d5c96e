import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.frames import painted_frame, painted_frames, read_indices
from trackpolicy.datasets.errors import InputError, SkipEpisode
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.datasets.sources import MappingError, apply_mapping
from trackpolicy.datasets.sources.actions import name_action
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.tracks import Segment


class Listed(Source):
    format = "listed"

    def __init__(self, *episodes):
        self.items = {f"e{k}": item for k, item in enumerate(episodes)}

    def episodes(self):
        return [EpisodeRef(name, "stamp", item.length) for name, item in self.items.items()]

    def load(self, episode_id):
        return self.items[episode_id]

    def settings(self):
        return {"option": 1}


def episode(steps=7, **fields):
    counter = np.arange(steps, dtype=np.float32)
    pose = counter[:, None] + np.float32([0, 100, 200, 300, 400, 500])
    sound = SourceEpisode(
        steps,
        cameras={
            name: Camera(lambda: painted_frames(steps)) for name in ("obs/front", "obs/wrist")
        },
        arrays={"obs/eef_pose": pose, "obs/gripper": -counter, "action": pose + 0.5},
        columns={"obs/eef_pose": ["x", "y", "z", "roll", "pitch", "yaw"]},
        fps=30.0,
        timestamps=counter / 30,
    )
    return replace(sound, **fields)


def load(item=None, **mapping):
    return apply_mapping(Listed(item or episode()), **mapping).load("e0")


def first_frame(item, camera):
    return next(item.cameras[camera].frames())


def test_the_empty_mapping_keeps_everything():
    item = episode()
    source = apply_mapping(Listed(item), cameras=None, size=None, episodes={"first": None})
    assert vars(source.load("e0")) == vars(item)
    assert source.episodes() == Listed(item).episodes()
    assert source.settings() == {"option": 1}


def test_choose_rename_pick_and_name():
    arrays = {
        "position": {"from": "obs/eef_pose", "columns": ["y", 0, -1]},
        "action": {"columns": [0, 1], "names": ["u", "v"]},
    }
    item = load(cameras={"image": "obs/front"}, arrays=arrays, fps=10, instruction="push")
    assert list(item.cameras) == ["image"]
    assert {key: values[2].tolist() for key, values in item.arrays.items()} == {
        "position": [102, 2, 502],
        "action": [2.5, 102.5],
    }
    assert item.columns == {"position": ["y", "x", "yaw"], "action": ["u", "v"]}
    assert (item.fps, item.instruction) == (10, "push")


def test_joining():
    parts = ["obs/gripper", {"from": "obs/eef_pose", "columns": ["z"]}, "action"]
    item = load(arrays={"state": {"from": parts, "columns": [0, 1, 3]}})
    assert item.arrays["state"][2].tolist() == [-2, 202, 102.5]
    assert item.arrays["state"].dtype == np.float32
    assert item.columns["state"] == ["obs/gripper", "obs/eef_pose[z]", "action[1]"]


def test_a_pattern_keeps_what_no_other_rule_uses():
    item = load(cameras={"obs/*": {"size": 24}}, arrays={"*": None, "grip": "obs/gripper"})
    assert [first_frame(item, name).shape for name in item.cameras] == [(24, 24, 3)] * 2
    assert sorted(item.arrays) == ["action", "grip", "obs/eef_pose"]


def test_each_camera_has_its_own_transform():
    cameras = {
        "small": "obs/front",
        "cropped": {"from": "obs/front", "size": 48, "fit": "cover"},
        "turned": {"from": "obs/wrist", "size": [48, 96], "flip": "both", "swap_channels": True},
    }
    item, frame = load(cameras=cameras, size=[24, 36]), painted_frame(0)
    assert first_frame(item, "small").shape == (24, 36, 3)
    assert read_indices(item.cameras["small"].frames()) == list(range(7))
    assert np.array_equal(first_frame(item, "cropped"), frame[:, 24:72])
    assert np.array_equal(first_frame(item, "turned"), frame[::-1, ::-1, ::-1])


def test_a_readers_flip_stays_unless_overruled():
    flipped = episode(cameras={"c": Camera(list, FrameTransform(flip="vertical"))})
    assert load(flipped, size=8).cameras["c"].transform == FrameTransform((8, 8), flip="vertical")
    assert load(flipped, flip="none").cameras["c"].transform == FrameTransform()


@given(st.integers(1, 20), st.integers(1, 6), st.data())
def test_stride_keeps_everything_in_step(steps, stride, data):
    start = data.draw(st.integers(0, steps - 1))
    query = data.draw(st.integers(0, steps - start - 1))
    xy = np.arange(start, steps, dtype=np.float32)[:, None, None].repeat(2, axis=2)
    queries = np.float32([[query, *xy[query, 0]]])
    segment = Segment(xy, xy[..., 0] >= start + query, start, queries, np.array(["g"]))
    source = Listed(episode(steps, tracks={"truth": {"obs/front": [segment]}}))
    source = apply_mapping(source, cameras={"image": "obs/front"}, stride=stride)

    item, kept = source.load("e0"), list(range(0, steps, stride))
    assert item.length == source.episodes()[0].length == len(kept)
    assert read_indices(item.cameras["image"].frames()) == kept
    assert item.arrays["obs/eef_pose"][:, 0].tolist() == kept
    assert np.allclose(item.timestamps * 30, kept)
    assert item.fps == 30 / stride
    segments = item.tracks["truth"]["image"]
    assert len(segments) == (kept[-1] >= start)
    for thinned in segments:
        assert thinned.xy[:, 0, 0].tolist() == kept[thinned.start :]
        assert thinned.visible[:, 0].tolist() == [t >= start + query for t in kept[thinned.start :]]
        # The query moves on to the next step that is kept, or else back to the last.
        step = next((t for t in kept if t >= start + query), kept[-1])
        assert thinned.queries.tolist() == [[kept.index(step) - thinned.start, step, step]]


def test_stride_does_not_hide_a_lost_frame():
    short = episode(8, cameras={"c": Camera(lambda: painted_frames(7))})
    with pytest.raises(InputError, match="c has 7 steps"):
        list(load(short, stride=2).cameras["c"].frames())


def outcomes(source):
    def outcome(ref):
        try:
            return source.load(ref.id) and "kept"
        except SkipEpisode as skip:
            return skip.reason

    return [outcome(ref) for ref in source.episodes()]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"first": 1}, ["kept", "beyond episodes.first"]),
        ({"min_length": 4}, ["too short", "kept"]),
        ({"max_length": 3}, ["kept", "too long"]),
        ({"include": "*1"}, ["not in episodes.include", "kept"]),
        ({"exclude": ["e1"]}, ["kept", "in episodes.exclude"]),
        ({"splits": ["val"]}, ["in another split", "kept"]),
        ({"instruction": "*"}, ["no instruction", "kept"]),
        ({"instruction": "*DRAWER*"}, ["no instruction", "kept"]),
        ({"instruction": "*cup*"}, ["no instruction", "another instruction"]),
        ({"having": "obs/front"}, ["lacks a key", "kept"]),
        ({"metadata": {"success": True}}, ["other metadata", "kept"]),
        ({"metadata": {"masks": "best"}}, ["other metadata", "kept"]),
    ],
)
def test_filters_change_stamps_and_not_settings(wanted, expected):
    metadata = {"success": True, "masks": ["best", "valid"]}
    plain = Listed(
        episode(3, split="train", cameras={"c": Camera(pytest.fail)}, metadata={"success": False}),
        episode(9, split="val", instruction="Open the drawer", metadata=metadata),
    )
    source = apply_mapping(plain, episodes=wanted)
    assert outcomes(source) == expected
    assert source.settings() == plain.settings()
    by_id = not wanted.keys().isdisjoint({"first", "include", "exclude"})  # these spare the others
    unchanged = [ref.stamp == "stamp" for ref in source.episodes()]
    assert unchanged == [by_id and outcome == "kept" for outcome in expected]


def test_settings_follow_meaning_and_not_spelling():
    def settings(**mapping):
        return json.dumps(apply_mapping(Listed(), **mapping).settings())

    assert settings(cameras=["a"], size=8, fps=5) == settings(
        cameras={"a": {"from": "a"}}, size=[8, 8], fps=5.0, stride=1
    )
    changes = [{}, {"cameras": []}, {"arrays": ["a"]}, {"stride": 2}, {"swap_channels": True}]
    assert len({settings(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"camera": {}}, "Did you mean 'cameras'"),
        ({"cameras": ["front"]}, "Did you mean 'obs/front'"),
        ({"cameras": "obs/front"}, "a list of names"),
        ({"cameras": ["action"]}, "is an array, not a camera"),
        ({"cameras": ["depth*"]}, "no camera 'depth"),
        ({"cameras": {"image": "obs/*"}}, "neither renamed nor joined"),
        ({"cameras": {"obs/front": {"sise": 3}}}, "Did you mean 'size'"),
        ({"arrays": ["obs/front"]}, "is a camera, not an array"),
        ({"arrays": {"obs/front": "action"}}, "a camera and an array"),
        ({"arrays": {"action": {"columns": [6]}}}, "from 0 to 5"),
        ({"arrays": {"action": {"columns": ["x"]}}}, "no names"),
        ({"arrays": {"action": {"columns": [True]}}}, "positions or names"),
        ({"arrays": {"action": {"names": ["x"]}}}, "1 names for 6 columns"),
        ({"arrays": {"action": {"names": [False]}}}, "in quotes"),
        ({"size": "96x96"}, "not a frame size"),
        ({"size": [10**6, 10**6]}, "up to 8192"),
        ({"flip": True}, "vertical"),
        ({"swap_channels": "false"}, "true or false"),
        ({"stride": 0}, "1 or more"),
        ({"fps": "10"}, "positive number"),
        ({"episodes": {"minlength": 3}}, "Did you mean 'min_length'"),
        ({"episodes": {"min_length": 9, "max_length": 3}}, "keeps nothing"),
        ({"shape_meta": {"action": {"shape": [10]}}}, r"declares \[10\], but a step has \[6\]"),
        ({"shape_meta": {"obs": {"front": {"shape": [9, 9, 3], "type": "rgb"}}}}, "3, height"),
    ],
)
def test_mistakes_stop_the_run(mapping, message):
    with pytest.raises(MappingError, match=message):
        load(**mapping)


def test_a_key_that_only_some_episodes_lack(caplog):
    plain = Listed(episode(cameras={}), episode())
    with pytest.raises(InputError, match="fits other episodes") as error:
        apply_mapping(plain, cameras=["obs/wrist"]).load("e0")
    assert not isinstance(error.value, MappingError)

    optional = {"optional": True}
    source = apply_mapping(plain, cameras={"obs/wrist": optional, "typo": optional})
    assert [list(source.load(name).cameras) for name in ("e0", "e1")] == [[], ["obs/wrist"]]
    assert caplog.messages == ["mapping.cameras.typo is optional, and no sampled episode has it."]


SHAPE_META = {
    "obs": {
        "front": {"shape": [3, 48, 48], "type": "rgb"},
        "eef_pose": {"shape": [2], "type": "low_dim"},
        "gripper": {"shape": [1]},
    },
    "action": {"shape": [2]},
}


def test_shape_meta():
    item = load(shape_meta=SHAPE_META)
    assert list(item.cameras) == ["front"]
    assert np.array_equal(first_frame(item, "front"), painted_frame(0)[:, 24:72])
    step = {key: values[1].tolist() for key, values in item.arrays.items()}
    assert step == {"eef_pose": [1, 101], "gripper": [-1], "action": [1.5, 101.5]}


def test_rules_complete_a_shape_meta():
    rules = {"cameras": {"front": {"flip": "both"}}, "arrays": {"action": {"columns": [0, 2]}}}
    item = load(shape_meta=SHAPE_META, **rules)
    assert item.cameras["front"].transform == FrameTransform((48, 48), "cover", "both")
    assert item.arrays["action"][0].tolist() == [0.5, 200.5]


def test_a_nested_action_is_joined_in_pose_order_with_the_gripper_last():
    names = ["pose/x", "pose/y", "pose/z", "pose/roll", "pose/pitch", "pose/yaw", "grasp"]
    leaves = {f"action/{name}": np.full(3, names.index(name)) for name in sorted(names)}
    item = name_action(SourceEpisode(3, arrays=leaves | {"action/note": np.array(["a"] * 3)}))
    assert item.arrays["action"].tolist() == [list(range(7))] * 3
    assert item.columns["action"] == names
    assert item.metadata["action_parts"] == [f"action/{name}" for name in names]
    assert leaves.keys() < item.arrays.keys()
