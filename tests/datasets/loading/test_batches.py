import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.stores import counting_episode, ingest
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.pools import Endings
from trackpolicy.datasets.loading.sampling import shares, shuffled
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.loading.splits import SplitRule
from trackpolicy.datasets.loading.training_data import TrainingData, WeightedStore


@given(st.integers(1, 3000), st.integers(0, 99))
def test_each_epoch_holds_every_sample_once(count, seed):
    for epoch in shuffled(np.arange(2 * count), count, seed).reshape(2, count):
        assert sorted(epoch) == list(range(count))


def test_epochs_and_seeds_are_shuffled_apart():
    orders = np.vstack([shuffled(np.arange(4000), 2000, seed).reshape(2, -1) for seed in (0, 1)])
    correlations = np.corrcoef(np.vstack([orders, np.arange(2000), np.roll(orders[0], 1)]))
    assert np.abs(correlations - np.eye(6)).max() < 0.08


@given(st.lists(st.floats(0.01, 10), min_size=1, max_size=5), st.integers(0, 10**9))
def test_shares_follow_the_weights_and_never_fall(weights, total):
    now, later = shares(total, weights), shares(total + 1, weights)
    assert sum(now) == total and all(b >= a for a, b in zip(now, later, strict=True))
    np.testing.assert_allclose(now, total * np.array(weights) / sum(weights), atol=len(weights))


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    arm = counting_episode(12, fps=10)
    fast = counting_episode(36, 200, fps=30)
    fast.cameras = {"head": fast.cameras["image"], "wrist": fast.cameras["image"]}
    fast.arrays["action"] = np.tile(fast.arrays["action"][:, :1], 3)
    video = counting_episode(12, 400, fps=10, arrays={})
    return [
        WeightedStore(ingest([arm], folder / "arm"), 2),
        WeightedStore(ingest([fast], folder / "fast"), 1, {"image": "head"}),
        WeightedStore(ingest([video], folder / "video"), 1),
    ]


def test_a_mix_has_weights_masks_and_statistics_for_each_store(mix):
    data = TrainingData(mix, DataSettings(horizon=4, fps=10, split=SplitRule(val_ratio=0)))
    batches = [Batches(data.spec, data.train, [2, 1, 1], 8, seed=0)[number] for number in range(3)]
    batch = batches[0]

    assert data.spec.inputs == ["image", "wrist", "state"] and data.spec.fps == 10
    assert batch.embodiment.tolist() == [0, 0, 0, 0, 1, 1, 2, 2]
    assert batch.present["wrist"].tolist() == (batch.embodiment == 1).tolist()
    assert batch.action_mask.any(axis=1).sum(axis=1).tolist() == [2, 2, 2, 2, 3, 3, 0, 0]
    assert [robot.statistics.get("state", {}).get("min") for robot in data.spec.embodiments] == [
        [0, -11], [200, -235], None,
    ]  # fmt: skip
    real = (batch.action_mask[4:6, 1:, 0] & batch.action_mask[4:6, :-1, 0]).numpy()
    assert set(np.diff(batch.action[4:6, :, 0])[real]) == {3}  # every third step of 30 a second
    assert sorted(np.concatenate([b.obs["state"][:4, -1, 0] for b in batches])) == [*range(12)]


@pytest.mark.parametrize(("fps", "message"), [(None, "Set data.fps"), (4, "does not divide")])
def test_different_rates_need_a_rate_that_fits(mix, fps, message):
    with pytest.raises(InputError, match=message):
        TrainingData(mix, DataSettings(fps=fps))


def test_a_store_without_actions_cannot_be_trained_on_alone(mix):
    with pytest.raises(InputError, match="has no `action` to learn"):
        TrainingData(mix[2:], DataSettings())


def test_endings_come_more_often_and_nothing_is_left_out(tmp_path):
    store = ingest([counting_episode(6), counting_episode(1, first=50)], tmp_path)
    settings = DataSettings(n_obs_steps=1, horizon=1, split=SplitRule(val_ratio=0))
    data = TrainingData([WeightedStore(store)], settings)

    epoch = Batches(data.spec, data.train, [1], 13, seed=0, endings=Endings(2, repeats=3))[0]

    steps = epoch.obs["state"][:, 0, 0].tolist()
    assert sorted(steps) == [0, 1, 2, 3, *[4] * 3, *[5] * 3, *[50] * 3] != steps
