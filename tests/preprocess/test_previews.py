import av
import numpy as np
import pytest

from support.footage import filmed, store_of, with_tracks
from trackpolicy.datasets.drawing import PALETTE
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.preprocess.previews import write_previews
from trackpolicy.preprocess.queries import Combine, Grid, Keypoints, PerCamera, Reseed
from trackpolicy.preprocess.trackers.klt import KltTracker
from trackpolicy.preprocess.tracking import EpisodeTracker

GRID = EpisodeTracker(KltTracker(), Grid(1))


def blank(length=2, size=(64, 64), level=0):
    return np.full((length, *size, 3), level, np.uint8)


def numbered_store(path, count, failing=(), level=0):
    episodes = {f"lab/{n}": filmed({"top": blank(level=level)}) for n in range(count)}
    return with_tracks(store_of(path, episodes), "klt", GRID, failing)


def numbers(paths):
    return [int(path.stem.split("-")[0].removeprefix("lab_")) for path in paths]


def decode(path):
    with av.open(str(path)) as video:
        stream = video.streams.video[0]
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(stream)])
        return frames.astype(int), stream.codec_context.name, stream.average_rate


def nearest_color(pixel):
    return int(np.linalg.norm(np.array(PALETTE) - pixel, axis=1).argmin())


@pytest.mark.parametrize(
    ("budget", "expected"), [(3, [0, 4, 6]), (0, []), (20, [0, 1, 2, 4, 5, 6, 7, 8])]
)
def test_the_budget_is_spread_over_tracked_episodes(tmp_path, budget, expected):
    store = numbered_store(tmp_path / "store", 9, failing=["lab/3"])
    assert numbers(write_previews(store, "klt", tmp_path / "previews", budget)) == expected


def test_a_preview_is_kept_until_its_episode_changes(tmp_path):
    store = numbered_store(tmp_path / "store", 1)
    (path,) = write_previews(store, "klt", tmp_path)
    path.write_bytes(b"kept")

    assert write_previews(store, "klt", tmp_path) == [path]
    assert path.read_bytes() == b"kept"
    assert write_previews(numbered_store(tmp_path / "new", 1, level=9), "klt", tmp_path) != [path]


def test_a_failed_preview_is_a_warning_and_the_others_are_made(tmp_path, caplog):
    episodes = {f"lab/{n}": filmed({f"camera{n}": blank()}) for n in range(2)}
    store = with_tracks(store_of(tmp_path / "store", episodes), "klt", GRID)
    (frames,) = (p for p in store.path.glob("parts/*/cameras/camera0/frames/**/c*") if p.is_file())
    frames.write_bytes(b"")

    paths = write_previews(store, "klt", tmp_path / "previews")

    assert numbers(paths) == [1]
    assert list((tmp_path / "previews").iterdir()) == paths
    assert "No preview of episode lab/0" in caplog.text
    assert store[0].tracks("camera0").visible.all()


def test_cameras_lie_side_by_side_with_rings_dots_and_a_matching_legend(tmp_path):
    xy = np.array([[(16 + 8 * step, 47.5)] for step in range(3)], np.float32)
    gripper = Segment.whole(Tracks(xy, np.ones((3, 1), bool)), "gripper")
    cameras = {"top": blank(3), "wrist": blank(3, (128, 256), level=60)}
    source = filmed(cameras, fps=15, instruction="Pick é", tracks={"gripper": {"top": [gripper]}})
    queries = PerCamera({"top": Combine([Keypoints("gripper"), Grid(1)])}, Grid(1))
    store = store_of(tmp_path / "store", {"a": source})
    store = with_tracks(store, "klt", EpisodeTracker(KltTracker(), queries))

    frames, codec, rate = decode(*write_previews(store, "klt", tmp_path))

    assert (len(frames), frames.shape[2], codec, rate) == (3, 256 + 512, "h264", 15)
    last = frames[-1]
    assert abs(last[60, 400] - 60).max() < 5
    assert last[192, 129 - 5].min() > 100  # the ring has moved on,
    assert last[192, 129].max() < 80  # is hollow,
    assert nearest_color(last[192, 66]) == 0  # and has left its tracked dot behind
    assert nearest_color(last[128, 128]) == nearest_color(last[128, 512]) == 1
    legend = last[256 + 12]
    swatches = [nearest_color(pixel) for pixel in legend if np.ptp(pixel) > 130]
    assert list(dict.fromkeys(swatches)) == [0, 1]
    assert last[256 + 20 :].max() > 200  # the caption


def test_a_reseeded_set_shows_points_in_every_frame(tmp_path):
    store = store_of(tmp_path / "store", {"a": filmed({"top": blank(7)})})
    store = with_tracks(store, "klt", EpisodeTracker(KltTracker(), Reseed(Grid(1), 3, length=3)))

    frames, _, _ = decode(*write_previews(store, "klt", tmp_path))

    assert (frames[:, 128, 128, 0] > 150).tolist() == [True] * 7
