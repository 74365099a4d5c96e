"""Whatever a store's files hold, reading gives values or an InputError, in little memory."""

import json
import shutil
import zlib
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from support.damage import assert_memory_below, edited_bytes, edited_json, places, replaced
from support.frames import painted_frames, read_indices
from support.stores import MemorySource, camera, contents, counting_episode, ingest, prepare
from support.trackers import drifting
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.format import recorded_ingest
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.tools.check import check

GROUPS = [
    *("zarr.json", "ingest/zarr.json", "track_sets/set/zarr.json", "index/zarr.json"),
    *("parts/0*/zarr.json", "parts/0*/tracks/set/zarr.json", "parts/0*/tracks/dot/zarr.json"),
]
ARRAYS = [
    *("cameras/image/frames", "cameras/photo/bytes", "cameras/photo/offsets", "timestamps"),
    *("arrays/action", "arrays/note", "tracks/set/image/segments", "tracks/set/image/groups"),
    *("tracks/set/image/xy", "tracks/dot/image/segments"),
]


def source():
    episode = counting_episode(3, fps=10, timestamps=np.arange(3) / 10, metadata={"lab": "A"})
    episode.cameras["photo"] = camera(list(map(simplejpeg.encode_jpeg, painted_frames(3))))
    episode.arrays["note"] = np.array(["", "größer", "c"])
    episode.columns["action"] = ["x", "y"]
    dot = Tracks(np.ones((3, 1, 2), np.float32), np.ones((3, 1), bool))
    episode.tracks["dot"] = {"image": [Segment.whole(dot, "dot")]}
    return MemorySource([episode])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    prepare(source(), path, drifting())
    return path


@pytest.fixture(scope="module")
def sound(store):
    episode = EpisodeStore(store)[0]
    return values(episode), track_values(episode)


def values(episode):
    frames = [zlib.crc32(episode.frames(name)) for name in episode.cameras]
    arrays = [episode.array(key).tolist() for key in episode.keys]
    return frames, arrays, episode.metadata


def track_values(episode):
    return {
        name: [
            (s.start, s.xy.tolist(), s.visible.tolist(), s.queries.tolist(), s.groups.tolist())
            for camera in episode.cameras
            for s in episode.segments(camera, name)
        ]
        for name in episode.track_sets
    }


def read_everything(path, sound):
    """Each read may be refused by itself. What `verify` accepts must be what was written."""
    with suppress(InputError):
        assert isinstance(recorded_ingest(path)["source"], str)
    try:
        episodes = list(EpisodeStore(path))
    except InputError as error:
        assert str(path) in str(error)
        return
    for episode in episodes:
        read_episode(episode, sound)


def read_episode(episode, sound):
    steps = len(episode)
    with suppress(InputError):
        assert len(episode.timestamps) == steps
    for key in episode.keys:
        with suppress(InputError):
            assert len(episode.array(key)) == steps
    for name in episode.cameras:
        with suppress(InputError):
            assert episode.frames(name).shape == (steps, *episode.frame_size(name), 3)
        for track_set in ("set", "dot"):
            with suppress(InputError):
                assert set(map(type, episode.track_metrics(track_set).values())) <= {int, float}
                assert len(episode.tracks(name, track_set)) == steps
    try:
        episode.verify()
    except InputError:
        return
    assert values(episode) == sound[0]
    assert track_values(episode).items() <= sound[1].items()  # `check` reports an absent set


def read_with(store, sound, file, content):
    with replaced(file, content):
        assert_memory_below(2**22, partial(read_everything, store, sound))
        if file.parent.parent.name == "parts":  # which only a rebuilt index reads in full
            with replaced(store / "index/zarr.json", b""):
                assert_memory_below(2**22, partial(read_everything, store, sound))


@pytest.mark.parametrize("group", GROUPS)
@given(data=st.data())
def test_any_edit_of_the_metadata(store, sound, group, data):
    (file,) = store.glob(group)
    edit = data.draw(st.sampled_from([edited_json, edited_json, edited_bytes]))
    read_with(store, sound, file, edit(data, file.read_bytes()))


@pytest.mark.parametrize("group", GROUPS)
def test_each_value_of_the_metadata_as_another_type_or_an_absurd_size(store, sound, group):
    (file,) = store.glob(group)
    tree = json.loads(file.read_bytes())
    for node, key in list(places(tree["attributes"])):
        own = node[key]
        for node[key] in (None, "x", *((-1, 10**7, 10**30) if type(own) is int else (7,))):
            read_with(store, sound, file, json.dumps(tree).encode())
        node[key] = own
    read_with(store, sound, file, b"[" * 100_000)


@pytest.mark.parametrize("array", ARRAYS)
@settings(max_examples=25)
@given(data=st.data())
def test_any_edit_of_an_array_or_its_shard_index(store, sound, array, data):
    (file,) = store.glob(f"parts/0*/{array}/c.*")
    read_with(store, sound, file, edited_bytes(data, file.read_bytes()))


def test_a_shard_that_lost_an_entry_of_its_index_gives_no_shifted_frame(store):
    (file,) = store.glob("parts/0*/cameras/image/frames/c.*")
    assert read_indices(EpisodeStore(store)[0].frames("image", [2])) == [2]
    with replaced(file, file.read_bytes()[:-16]), pytest.raises(InputError, match="index of 3"):
        EpisodeStore(store)[0].frames("image", [2])


def test_verify_finds_a_moved_border_between_two_jpegs(store):
    (file,) = store.glob("parts/0*/cameras/photo/offsets/c.*")
    moved = np.fromfile(file, "<i8") + np.array([0, 5, 0, 0])
    with replaced(file, moved.tobytes()), pytest.raises(InputError, match="begins at frame 1"):
        EpisodeStore(store)[0].verify()


def test_a_changed_track_is_found_and_made_again_without_the_source(tmp_path):
    prepare(source(), tmp_path, drifting())
    whole, (folder,) = contents(tmp_path), tmp_path.glob("parts/0*/tracks/set")
    (file,) = folder.glob("image/xy/c.*")
    (np.fromfile(file, "<f4") + 1).tofile(file)

    (finding,) = (one for one in check(tmp_path) if one.kind == "damaged_store")
    assert f"Delete {folder} and" in finding.message
    shutil.rmtree(folder)
    prepare(None, tmp_path, drifting())
    assert contents(tmp_path) == whole


@pytest.mark.parametrize(
    ("field", "junk"), [("length", 10**6), ("start", 1), ("part", "x"), ("fps", "x"), ("id", 7)]
)
def test_an_index_with_an_impossible_record_is_rebuilt(store, caplog, field, junk):
    file, whole = store / "index/zarr.json", contents(store)
    tree = json.loads(file.read_bytes())
    tree["attributes"]["episodes"][0][tree["attributes"]["fields"].index(field)] = junk
    with replaced(file, json.dumps(tree).encode()):
        assert contents(store) == whole
    assert "its parts are read instead" in caplog.text


LONG = Segment.whole(Tracks(np.ones((4, 1, 2), np.float32), np.ones((4, 1), bool)), "dot")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"instruction": ["pick", "place"]}, "instruction may not be of type list"),
        ({"fps": float("nan")}, "fps is nan"),
        ({"arrays": {"ü" * 50: np.zeros(3)}}, "1 to 240 characters"),
        ({"tracks": {"dot": {"image": [LONG]}}}, "cover 4 frames from frame 0"),
    ],
)
def test_what_could_not_be_read_back_fails_its_episode_and_spares_the_store(
    tmp_path, fields, message
):
    run = prepare(MemorySource([counting_episode(3, **fields), counting_episode(3)]), tmp_path)

    assert message in run.manifest["episodes"][0]["detail"]
    assert [episode.id for episode in EpisodeStore(tmp_path)] == ["e1"]


def test_damage_inside_a_passed_through_jpeg_shows_when_it_is_read_or_checked(tmp_path):
    jpegs = list(map(simplejpeg.encode_jpeg, painted_frames(3)))
    jpegs[1] = jpegs[1][:-200] + jpegs[1][-2:]
    (episode,) = ingest([counting_episode(3, cameras={"top": camera(jpegs)})], tmp_path)

    episode.verify()
    with pytest.raises(InputError, match="frame 1"):
        episode.frames("top")
    assert any("frame 1" in finding.message for finding in check(tmp_path))
