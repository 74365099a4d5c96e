"""Video-coded frames and compact tracks."""

import json
import multiprocessing
import re
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import ROOT
from support.frames import painted_frames, read_indices
from support.stores import camera, counting_episode, ingest, prepare
from support.trackers import drifting
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.compact_tracks import blocks, read_block, rounded
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.preprocess.queries import Grid
from trackpolicy.preprocess.trackers.klt import KltTracker
from trackpolicy.preprocess.tracking import EpisodeTracker

VIDEO = FrameEncoder("video")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Episodes that share parts, and whose lengths no group divides."""
    episodes = [counting_episode(37 if n < 2 else 3, 40 * n % 200) for n in range(40)]
    path = tmp_path_factory.mktemp("small")
    return ingest(episodes, path, encoder=VIDEO, tracker=drifting(speed=0.3), compact=True)


@given(steps=st.lists(st.integers(0, 36), min_size=1, max_size=8))
def test_any_frames_in_any_order_are_those_of_a_straight_read(store, steps):
    whole = store[1].frames("image")

    assert read_indices(whole) == list(range(40, 77))
    np.testing.assert_array_equal(store[1].frames("image", steps), whole[steps])


def read_in_a_fork(store, queue):
    queue.put(read_indices(store[0].frames("image", [6, 7])))


def test_a_fork_has_a_decoder_of_its_own(store):
    context = multiprocessing.get_context("fork")
    store[1].frames("image", [5])
    child = context.Process(target=read_in_a_fork, args=(store, queue := context.Queue()))
    child.start()

    assert queue.get(timeout=60) == [6, 7] and read_indices(store[1].frames("image", [6])) == [46]
    child.join()


def test_odd_sizes_and_colours_survive(tmp_path):
    colours = np.random.default_rng(0).integers(30, 220, (2, 3, 3), np.uint8)
    frames = np.stack([cv2.resize(colours, (131, 67))] * 5)
    (episode,) = ingest(
        [counting_episode(5, cameras={"c": camera(frames)})], tmp_path, encoder=VIDEO
    )

    assert cv2.PSNR(episode.frames("c"), frames) > 38


def test_auto_keeps_small_frames_lossless_beside_video(tmp_path):
    cameras = {"small": camera(painted_frames(3)), "large": camera(painted_frames(3, (144, 192)))}
    store = ingest(
        [counting_episode(3, cameras=cameras)], tmp_path, encoder=FrameEncoder(large="video")
    )

    codecs = {name: one.codec for name, one in store.index.schemas[0].cameras.items()}
    assert codecs == {"small": "lossless", "large": "video"}


def test_a_damaged_packet_is_named(store, tmp_path):
    shutil.copytree(store.path, tmp_path, dirs_exist_ok=True)
    file = min(tmp_path.glob("parts/*/cameras/image/bytes/c*"))
    file.write_bytes(bytes(file.stat().st_size))

    with pytest.raises(InputError, match="damaged"):
        EpisodeStore(tmp_path)[0].frames("image", [2])
    assert read_indices(store[0].frames("image", [2])) == [2]


def test_the_manual_reads_video_with_stock_zarr_and_pyav(store):
    code = next(
        c
        for c in re.findall(r"```python\n(.*?)```", (ROOT / "docs/store.md").read_text(), re.S)
        if "av." in c
    )
    exec(code, found := {"path": store.path / "parts" / store.records[0].part})

    assert read_indices(np.array(found["frames"][:37])) == list(range(37))


@given(st.integers(1, 40), st.integers(1, 9), st.floats(0.01, 3000), st.integers(0, 99))
def test_compact_tracks_are_within_a_thirty_second_of_a_pixel(length, points, speed, seed):
    rng = np.random.default_rng(seed)
    xy = rng.normal(0, speed, (length, points, 2)).astype(np.float32)
    segment = Segment.whole(Tracks(xy, rng.random((length, points)) < 0.5), "all")
    sizes = [min(16, length - first) for first in range(0, length, 16)]
    pairs = zip(blocks(rounded(segment)), sizes, strict=True)
    pieces = [read_block(block, size, points) for block, size in pairs]

    assert np.abs(np.concatenate([piece.xy for piece in pieces]) - xy).max() <= 1 / 32
    np.testing.assert_array_equal(np.concatenate([p.visible for p in pieces]), segment.visible)


@given(start=st.integers(0, 36), count=st.integers(1, 20))
def test_compact_tracks_are_read_by_window(store, start, count):
    record, whole = store.records[1], store[1].tracks("image")
    reader = store.part(record.part).tracks("set").camera(record.start, "image")
    window = reader.span(reader.rows(record.start)[0], start, min(37, start + count))

    np.testing.assert_array_equal(window.xy, whole.xy[start : start + count])
    assert whole.xy[-1, 0, 0] - whole.xy[0, 0, 0] == pytest.approx(36 * 0.3, abs=1 / 16)
    store[1].verify()


def test_a_store_of_version_1_stays_so_until_it_is_written_to(tmp_path):
    shutil.copytree(ROOT / "tests/compatibility/0.1.0/store", tmp_path, dirs_exist_ok=True)
    versions = []
    for tracker in (None, EpisodeTracker(KltTracker(), Grid(4))):
        prepare(None, tmp_path, tracker, compact=True)
        versions.append(
            json.loads((tmp_path / "zarr.json").read_text())["attributes"]["format_version"]
        )

    assert versions == [1, 2] and EpisodeStore(tmp_path)[0].verify() is None
