import json
import pickle
import shutil

import numpy as np
import pytest
import simplejpeg
import zarr
from hypothesis import given
from hypothesis import strategies as st

from support.frames import painted_frames, read_indices
from support.stores import MemorySource, camera, contents, counting_episode, ingest, prepare
from support.trackers import drifting
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.tools.clean import Exclusions


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def test_an_episode_comes_back_whole(tmp_path):
    frames = noise(3, 20, 30)
    arrays = {
        "action": np.arange(6, dtype=">f8").reshape(3, 2),
        "done": np.array([False, False, True]),
        "note": np.array(["", "größer", "c"]),
        "nothing": np.zeros((3, 0), np.int16),
    }
    source = SourceEpisode(
        3, {"top": camera(frames)}, arrays, {"action": ["x", "y"]}, "push it", 20,
        np.array([1.0, 1.1, 1.3]), "val", {"lab": "A", "gain": np.float32(2)},
    )  # fmt: skip

    (episode,) = ingest([source], tmp_path)

    assert (episode.id, len(episode), episode.instruction) == ("e0", 3, "push it")
    assert (episode.fps, episode.split, episode.cameras) == (20, "val", ["top"])
    assert episode.metadata == {"lab": "A", "gain": 2}
    assert episode.columns == {"action": ["x", "y"]}
    assert episode.timestamps.tolist() == [1.0, 1.1, 1.3]
    np.testing.assert_array_equal(episode.frames("top"), frames)
    np.testing.assert_array_equal(episode.frames("top", [2, 0, -1]), frames[[2, 0, 2]])
    assert episode.keys == list(arrays)
    for key, values in arrays.items():
        np.testing.assert_array_equal(episode.array(key), values)
    episode.verify()


def test_episodes_may_differ_and_lack_actions(tmp_path):
    episodes = [
        counting_episode(2, n, size=(24, 48 + 12 * (n % 2)), **({"arrays": {}} if n % 3 else {}))
        for n in range(36)
    ]
    store = ingest(episodes, tmp_path)

    assert [read_indices(e.frames("image"))[0] for e in store] == list(range(36))
    assert ["action" in e.keys for e in store] == [n % 3 == 0 for n in range(36)]
    assert store[-1].fps is None and store[-1].timestamps is None


@pytest.mark.parametrize(
    ("size", "codec", "expected"),
    [
        ((96, 96), "auto", "lossless"),
        ((180, 320), "auto", "jpeg"),
        ((180, 320), "lossless", "lossless"),
    ],
)
def test_only_footage_becomes_jpeg(tmp_path, size, codec, expected):
    store = ingest([counting_episode(3, size=size)], tmp_path, encoder=FrameEncoder(codec))

    error = np.abs(store[0].frames("image").astype(int) - painted_frames(3, size)).mean()
    assert store.index.schemas[0].cameras["image"].codec == expected
    assert error == 0 if expected == "lossless" else 0 < error < 3


def test_a_lower_jpeg_quality_loses_more(tmp_path):
    def error(quality):
        encoder, frames = FrameEncoder("jpeg", quality), painted_frames(3, (24, 48))
        (episode,) = ingest([counting_episode(3)], tmp_path / str(quality), encoder=encoder)
        return np.abs(episode.frames("image").astype(int) - frames).mean()

    assert error(95) < error(20)


def test_a_jpeg_of_absurd_size_is_neither_decoded_nor_stored(tmp_path):
    jpeg = simplejpeg.encode_jpeg(noise(8, 8))
    at = jpeg.index(b"\xff\xc0") + 5
    huge = camera([jpeg[:at] + b"\xf0\x00\xf0\x00" + jpeg[at + 4 :]])

    with pytest.raises(InputError, match="61440x61440"):
        next(huge.frames())
    run = prepare(MemorySource([SourceEpisode(1, {"top": huge})]), tmp_path)
    assert "61440x61440" in run.manifest["episodes"][0]["detail"]


def test_stock_zarr_reads_everything_and_finds_jpeg_untouched(tmp_path):
    jpegs = [simplejpeg.encode_jpeg(frame, 95) for frame in noise(4, 200, 200)]
    wide = np.random.default_rng(0).random((4, 9000))  # more than a chunk
    cameras = {"zarr.json": camera(jpegs), "../small": camera(noise(4, 8, 8))}
    arrays = {"a/b": wide, "episode_ends": np.array(list("wxyz"))}
    prepare(MemorySource([SourceEpisode(4, cameras, arrays)]), tmp_path, drifting())
    episode = EpisodeStore(tmp_path)[0]

    root = zarr.open_group(tmp_path, mode="r")
    (part,) = root["parts"].group_values()
    offsets, data = (part[f"cameras/%7Aarr.json/{name}"] for name in ("offsets", "bytes"))

    assert root.attrs["format_version"] == 2
    assert [data[offsets[n] : offsets[n + 1]].tobytes() for n in range(4)] == jpegs
    np.testing.assert_array_equal(part["cameras/%2E.%2Fsmall/frames"][1:3], noise(4, 8, 8)[1:3])
    np.testing.assert_array_equal(part["arrays/a%2Fb"][:], wide)
    assert part["arrays/episode_ends"][:].tolist() == list("wxyz")
    assert part["episode_ends"][:].tolist() == [4]
    xy = part["tracks/set/%7Aarr.json/xy"][:].reshape(4, -1, 2)
    np.testing.assert_array_equal(xy, episode.tracks("zarr.json").xy)


def test_known_tracks_follow_a_flip_and_a_crop(tmp_path):
    frame = np.zeros((1, 40, 80, 3), np.uint8)
    frame[0, 10:12, 30:32] = 255
    known = Tracks(np.array([[[30.5, 10.5], [2, 2]]], np.float32), np.ones((1, 2), bool))
    cameras = {"c": camera(frame, transform=FrameTransform((20, 20), "cover", "both"))}
    source = SourceEpisode(1, cameras, tracks={"dot": {"c": [Segment.whole(known, "dot")]}})

    (episode,) = ingest([source], tmp_path)

    ((y, x),) = np.argwhere(episode.frames("c")[0, ..., 0])
    assert episode.tracks("c", "dot").xy[0, 0].tolist() == [x, y]
    assert episode.tracks("c", "dot").visible.tolist() == [[True, False]]
    episode.verify()


def test_track_sets_are_added_without_touching_frames(tmp_path):
    ingest([counting_episode(5)], tmp_path)
    before = {p: p.stat().st_mtime_ns for p in tmp_path.glob("parts/*/cameras/**/c.*")}
    with pytest.raises(InputError, match="No tracker has run"):
        EpisodeStore(tmp_path)[0].tracks("image")

    prepare(None, tmp_path, drifting(speed=0.5), "slow")
    assert np.ptp(EpisodeStore(tmp_path)[0].tracks("image").xy[:, 0, 0]) == 2
    prepare(None, tmp_path, drifting(speed=1), "fast")

    episode = EpisodeStore(tmp_path)[0]
    assert np.ptp(episode.tracks("image", "fast").xy[:, 0, 0]) == 4
    with pytest.raises(InputError, match="several track sets: fast, slow"):
        episode.tracks("image")
    assert before and before == {path: path.stat().st_mtime_ns for path in before}


@pytest.fixture
def store(tmp_path):
    prepare(MemorySource([counting_episode(3, 10 * n) for n in range(3)]), tmp_path, drifting())
    return tmp_path


def test_the_index_is_only_a_cache_of_the_parts(store):
    whole = contents(store)
    for attributes in store.glob("parts/*/zarr.json"):
        attributes.rename(attributes.with_suffix(".hidden"))
    assert len(EpisodeStore(store)) == 3  # without a visit to any part
    for attributes in store.glob("parts/*/zarr.hidden"):
        attributes.rename(attributes.with_suffix(".json"))

    (store / "index/zarr.json").write_text("{")
    assert contents(store) == whole
    shutil.rmtree(store / "index")
    assert contents(store) == whole


def test_excluded_episodes_are_hidden_until_readmitted(store):
    Exclusions(store).drop({"e1": "dropped the cup"})
    assert [episode.id for episode in EpisodeStore(store)] == ["e0", "e2"]
    Exclusions(store).restore()
    assert len(EpisodeStore(store)) == 3


def test_a_store_survives_pickling(store):
    opened = EpisodeStore(store)
    opened[1].frames("image")
    assert read_indices(pickle.loads(pickle.dumps(opened))[1].frames("image")) == [10, 11, 12]


def test_a_newer_format_is_refused(store):
    zarr.open_group(store).attrs["format_version"] = 3
    with pytest.raises(InputError, match=r"format version 3.*Upgrade"):
        EpisodeStore(store)


def test_a_lost_part_is_named_and_made_again(store):
    whole = contents(store)
    shutil.rmtree(next(store.glob("parts/000001-*")))
    with pytest.raises(InputError, match="lacks 1 of its parts"):
        EpisodeStore(store)

    source = MemorySource([counting_episode(3, 10 * n) for n in range(3)])
    prepare(source, store, drifting())

    assert source.loads == ["e1"] and contents(store) == whole


def test_verify_finds_one_changed_byte(store):
    file = next(store.glob("parts/000001-*/arrays/action/c.*"))
    file.write_bytes(b"\x01" + file.read_bytes()[1:])
    EpisodeStore(store)[0].verify()
    with pytest.raises(InputError, match="e1 differs from what was written"):
        EpisodeStore(store)[1].verify()


@pytest.fixture(scope="module")
def sacrificial(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    ingest([counting_episode(3)], path)
    return path


@given(
    st.sampled_from(["episodes", "schemas", "parts"]),
    st.sampled_from([None, 3, "x", [[1]], {"a": 1}]),
)
def test_a_damaged_index_falls_back_on_the_parts(sacrificial, key, junk):
    file = sacrificial / "index/zarr.json"
    whole = file.read_text()
    index = json.loads(whole)
    index["attributes"][key] = junk
    file.write_text(json.dumps(index))
    try:
        assert read_indices(EpisodeStore(sacrificial)[0].frames("image")) == [0, 1, 2]
    finally:
        file.write_text(whole)
