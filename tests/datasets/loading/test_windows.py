import resource

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, default_collate

from support.frames import read_indices
from support.stores import MemorySource, counting_episode, ingest, prepare
from support.trackers import drifting
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.loading.inputs import default_inputs
from trackpolicy.datasets.loading.splits import SplitRule
from trackpolicy.datasets.sources import apply_mapping, open_source
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.datasets.windows.dataset import schemas_of
from trackpolicy.datasets.windows.future_tracks import FutureTracks
from trackpolicy.preprocess.queries import Grid, Reseed

LENGTHS = [1, 3, 9, 20]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    episodes = [counting_episode(length, 100 * n) for n, length in enumerate(LENGTHS)]
    prepare(MemorySource(episodes), path, drifting(), "whole")
    prepare(None, path, drifting(Reseed(Grid(count=8), every=4)), "reseeded")
    return EpisodeStore(path)


@given(
    st.integers(1, 3), st.integers(3, 8), st.integers(0, 9), st.integers(0, 9),
    st.integers(0, 2), st.integers(1, 3),
)  # fmt: skip
def test_windows_match_their_definition(store, n_obs, horizon, before, after, latency, stride):
    span, expected = horizon + latency, []
    for number, length in enumerate(LENGTHS):
        last = length - 1 + (min(after, span - 1) - span + 1) * stride
        for start in range(-min(before, span - 1) * stride, last + 1):
            steps = [start + k * stride for k in range(span)]
            shown = [100 * number + min(max(step, 0), length - 1) for step in steps]
            expected.append((shown, [0 <= step < length for step in steps]))

    windows = WindowDataset(
        store,
        n_obs,
        horizon,
        pad_before=before,
        pad_after=after,
        n_latency_steps=latency,
        stride=stride,
    )

    assert len(windows) == len(expected)
    for item, (shown, real) in zip(windows, expected, strict=True):
        assert read_indices(item["obs"]["image"]) == shown[:n_obs]
        assert item["obs"]["state"][:, 0].tolist() == shown[:n_obs]
        assert (item["action"][:, 0] - 1000).tolist() == shown[latency:]
        assert item["obs_mask"].tolist() == real[:n_obs]
        assert item["action_mask"].tolist() == real[latency:]


def test_a_store_too_large_for_memory_gives_the_same_windows(store, monkeypatch):
    small = WindowDataset(store, stride=2).batch(range(33))
    monkeypatch.setattr("trackpolicy.datasets.windows.dataset._VALUES_IN_MEMORY", 0)
    np.testing.assert_equal(WindowDataset(store, stride=2).batch(range(33)), small)


def test_by_default_each_step_is_now_once(store):
    now = [int(item["obs"]["state"][-1, 0]) for item in WindowDataset(store)]
    assert now == [100 * n + step for n, length in enumerate(LENGTHS) for step in range(length)]


@pytest.mark.parametrize("start_method", [None, "fork", "spawn"])
def test_a_default_loader_works_after_the_parent_has_read(store, start_method):
    windows = WindowDataset(store, n_obs_steps=2, horizon=16)
    expected = windows.batch(range(len(windows)))
    workers = {"num_workers": 1, "multiprocessing_context": start_method} if start_method else {}

    batches = list(DataLoader(windows, batch_size=8, **workers))

    frames = torch.cat([batch["obs"]["image"] for batch in batches])
    assert frames.dtype == torch.uint8 and frames.shape == (33, 2, 24, 48, 3)
    assert np.array_equal(frames, expected["obs"]["image"])
    assert np.array_equal(torch.cat([batch["action"] for batch in batches]), expected["action"])


@pytest.mark.parametrize("change", ["replace", "reorder", "drop"])
def test_collation_sees_what_a_custom_collate_changed(store, change):
    items = WindowDataset(store).__getitems__([9, 20, 30])
    if change == "replace":
        items[1]["action"] = -items[1]["action"]
    items = {"reorder": [items[0], items[2], items[1]], "drop": items[:2]}.get(change, items)
    assert np.array_equal(default_collate(items)["action"], [item["action"] for item in items])


def test_frames_that_are_still_held_are_never_overwritten(store):
    windows = WindowDataset(store)
    view = windows.batch([9, 20])["obs"]["image"][1, -1]
    tensor = default_collate(windows.__getitems__([10, 21]))["obs"]["image"][1, -1]
    row = windows.__getitems__([11, 22])[1]["obs"]["image"][-1]

    for _ in range(20):
        windows.batch([0, 1])

    assert read_indices([view, tensor.numpy(), row]) == [307, 308, 309]


def test_many_files_fit_under_a_low_limit_on_descriptors(tmp_path):
    wide = {f"joint{n}": np.zeros((2, 1)) for n in range(10)}
    windows = WindowDataset(
        ingest([counting_episode(2, n, arrays=wide) for n in range(30)], tmp_path)
    )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        frames = windows.batch(range(0, 60, 2))["obs"]["image"][:, -1]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert read_indices(frames) == list(range(30))


def test_what_an_episode_lacks_is_masked(tmp_path):
    bare = counting_episode(
        2, cameras={}, arrays={"state": np.ones((2, 3)), "action": np.ones((2, 1))}
    )
    video = counting_episode(2, arrays={})
    store = ingest([counting_episode(2), bare, video, counting_episode(2)], tmp_path)

    batch = WindowDataset(store, 1, 2, action_free=["e3"]).batch([0, 2, 4, 6])

    assert batch["present"]["image"].tolist() == [True, False, True, True]
    assert batch["present"]["state"].tolist() == [True, True, False, False]
    assert batch["action_mask"].all(axis=1).tolist() == [True, True, False, False]
    assert batch["action_dims"][:2].tolist() == [[True, True], [True, False]]
    assert not batch["obs"]["image"][1].any() and not batch["action"][2:].any()


def test_frames_of_different_sizes_need_a_size(tmp_path):
    store = ingest([counting_episode(1, 5), counting_episode(1, 6, size=(48, 96))], tmp_path)
    with pytest.raises(InputError, match="Set image_size"):
        WindowDataset(store)
    frames = WindowDataset(store, image_size=[32, 72]).batch([0, 1])["obs"]["image"][:, 0]
    assert frames.shape == (2, 32, 72, 3) and read_indices(frames) == [5, 6]


def test_future_tracks_follow_an_alias_and_a_resize_and_end_with_the_episode(store):
    tracks = FutureTracks(name="whole", points=12, horizon=4)
    options = {"aliases": {"front": "image"}, "image_size": [48, 96], "episodes": ["e2"]}

    future = WindowDataset(store, tracks=tracks, **options)[6]["tracks"]["front"]

    stored = store[2].tracks("image", "whole").xy[6:]
    count = stored.shape[1]
    assert future["tracked"].sum(axis=1).tolist() == [count] * 3 + [0] * 2
    in_order = np.lexsort(future["xy"][0, :count].T)
    np.testing.assert_allclose(future["xy"][:3, in_order], (stored + 0.5) * 2 - 0.5)


def test_future_tracks_come_from_the_segment_that_reaches_furthest(store):
    windows = WindowDataset(store, tracks=FutureTracks(4, 4, name="reseeded"), episodes=["e3"])
    tracked = windows.batch(range(16))["tracks"]["image"]["tracked"]
    assert tracked.all()


def test_moving_points_can_be_favoured():
    xy, visible = np.zeros((200, 2, 10, 2), np.float32), np.ones((200, 2, 10), bool)
    xy[:, 1, 0] = 5
    visible[:, 0, 9] = False

    def draws(weight):
        return FutureTracks(1, 1, weight, name="set")._choose(xy, visible, np.random.default_rng(0))

    assert (draws(1) == 0).mean() < 0.2 < 0.7 < (draws(50) == 0).mean()
    assert 9 not in draws(1)


def test_default_inputs_are_cameras_and_the_robots_state(tmp_path):
    wanted = ["observation.state", "obs/robot0_eef_pos", "observations/qpos", "agent_pos"]
    others = [
        *("action", "action_dict/joint_position", "timestamp", "frame_index", "reward", "states"),
        *("next_obs/ee_pos", "observation.environment_state", "obs/object", "is_last"),
    ]
    arrays = {key: np.zeros((1, 2)) for key in others + wanted}
    episode = counting_episode(1, arrays=arrays)
    episode.cameras["next_obs/image"] = episode.cameras["image"]
    store = ingest([episode], tmp_path)
    verdicts = default_inputs(schemas_of(store), [])
    assert [key for key, reason in verdicts.items() if not reason] == ["image", *wanted]


def store_with(path, field, values):
    return ingest([counting_episode(2, n, **{field: v}) for n, v in enumerate(values)], path)


def test_the_sources_own_split_is_used_unless_turned_off(tmp_path):
    marked = store_with(tmp_path, "split", ["train", "val", "test", "train"])
    assert vars(SplitRule().split(marked)) == {
        "corrections": [],
        "train": ["e0", "e3"],
        "val": ["e1"],
        "action_free": [],
    }
    assert len(SplitRule(from_source=False, val_ratio=0).split(marked).train) == 4


def test_actions_are_kept_for_some_episodes_in_all_or_of_each_task(tmp_path):
    episodes = store_with(tmp_path, "instruction", ["cup"] * 7 + ["towel"] * 3)
    assert len(SplitRule(val_ratio=0, action_episodes=2).split(episodes).action_free) == 8
    free = SplitRule(val_ratio=0, action_episodes=2, per_task=True).split(episodes).action_free
    assert len(free) == 6 and len({"e7", "e8", "e9"} & set(free)) == 1


def test_push_t_splits_and_windows_are_diffusion_policys(real_data, tmp_path):
    source = open_source(real_data / "pusht/pusht_cchi_v7_replay.zarr")
    store = ingest(apply_mapping(source, cameras={}), tmp_path)
    position = {episode.id: number for number, episode in enumerate(store)}

    split = SplitRule("diffusion_policy", 42, 0.02, max_train_episodes=90).split(store)

    assert [position[episode] for episode in split.val] == [18, 90, 134, 157]
    assert [position[episode] for episode in split.train[:5]] == [7, 9, 10, 11, 13]
    assert (
        len(WindowDataset(store, 2, 16, pad_before=1, pad_after=7, episodes=split.train)) == 10_726
    )


def test_a_size_for_no_camera_is_refused(store):
    with pytest.raises(InputError, match="no camera 'imag'"):
        WindowDataset(store, image_size={"imag": 16})
