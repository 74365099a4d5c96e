"""Public LeRobot data sets and videos, ingested and compared with a read that uses none of ours."""

import json

import av
import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from support.clips import decode_plainly
from support.frames import read_indices
from trackpolicy.cli.preprocess import main as preprocess
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.store import EpisodeStore

# Episode lengths, cameras with files, cameras without.
LEROBOT = {
    "v2-picknplace": ([416, 470, 470, 412, 328], 1, 1),
    "v3-bridge": ([29], 1, 0),
    "v3-droid-partial": ([722], 1, 2),
    "v3-fractal": ([37], 1, 0),
    "v3-images": ([12, 17, 9], 1, 0),
    "v3-multi": ([37, 52, 23, 61, 44, 29], 2, 0),
    "v3-robomind-franka": ([90], 3, 0),
}


def ingest(source, store):
    overrides = ["task=custom", "tracker=none", "ingest.codec=lossless"]
    assert preprocess([*overrides, f"source={source}", f"store={store}"]) == 0
    return EpisodeStore(store)


def all_frames(root, camera, rows):
    """In these data sets a camera's files, end to end, hold one frame for each row."""
    if camera in rows[0]:
        for row in rows:
            yield cv2.imdecode(np.frombuffer(row[camera]["bytes"], np.uint8), cv2.IMREAD_COLOR_RGB)
    for path in sorted(root.glob(f"videos/**/{camera}/**/*.mp4")):
        with av.open(str(path)) as container:
            yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def task_texts(root):
    if (root / "meta/tasks.jsonl").exists():
        tasks = map(json.loads, (root / "meta/tasks.jsonl").read_text().splitlines())
    else:
        tasks = pq.read_table(root / "meta/tasks.parquet").to_pylist()
    return {task["task_index"]: task.get("task") or task["__index_level_0__"] for task in tasks}


@pytest.mark.parametrize("name", LEROBOT)
def test_lerobot_data_sets(real_data, tmp_path, name):
    root, (lengths, cameras, absent) = real_data / "lerobot" / name, LEROBOT[name]
    tables = [pq.read_table(path) for path in sorted(root.glob("data/*/*.parquet"))]
    rows = [row for table in tables for row in table.to_pylist()]

    store = ingest(root, tmp_path / "store")

    assert [len(episode) for episode in store] == lengths
    assert open_source(root).format == "lerobot"
    for number, episode in enumerate(store):
        own = [row for row in rows if row["episode_index"] == number]
        assert len(episode.cameras) == cameras
        assert len(episode.metadata.get("absent_cameras", [])) == absent
        assert episode.fps == json.loads((root / "meta/info.json").read_text())["fps"]
        assert episode.instruction == task_texts(root)[own[0]["task_index"]]
        assert "action" in episode.keys
        for key in own[0].keys() - set(episode.cameras):
            np.testing.assert_array_equal(episode.array(key), [row[key] for row in own], key)
    for camera in store[0].cameras:
        stored = (episode.frames(camera, [t])[0] for episode in store for t in range(len(episode)))
        pairs = zip(stored, all_frames(root, camera, rows), strict=True)
        assert all(np.array_equal(ours, theirs) for ours, theirs in pairs), camera
        if name in ("v3-multi", "v3-images"):
            numbers = [n for episode in store for n in read_indices(episode.frames(camera))]
            assert numbers == list(range(sum(lengths)))


def test_a_folder_of_awkward_videos(real_data, tmp_path):
    store = ingest(real_data / "video", tmp_path / "store")

    assert sorted(episode.id for episode in store) == sorted(
        path.name for path in (real_data / "video").iterdir()
    )
    assert (len(store), sum(map(len, store))) == (9, 329)
    assert open_source(real_data / "video").format == "videos"
    for episode in store:
        frames, times = decode_plainly(real_data / "video" / episode.id)
        assert np.array_equal(episode.frames("video"), frames), episode.id
        np.testing.assert_allclose(episode.timestamps, times - times[0], atol=1e-9)
