import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support.plain import ANY_ROBOT
from support.stores import ingest
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.loading.statistics import cached_statistics, compute_statistics
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.spec.actions import ActionSpace
from trackpolicy.datasets.spec.normalization import Normalization
from trackpolicy.datasets.spec.rotations import Angle, Rotations
from trackpolicy.datasets.windows import WindowDataset

MODES = ["min_max", "mean_std", "quantile", "identity"]
RELATIVE = ActionSpace("relative", "state")


def described(values):
    q01, median, q99 = np.quantile(values, [0.01, 0.5, 0.99], axis=0)
    moments = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    return moments | {"median": median, "q01": q01, "q99": q99}


def assert_describes(found, values, **tolerance):
    for name, expected in described(values).items():
        np.testing.assert_allclose(found[name], expected, err_msg=name, **tolerance)


def store_of(path, *actions, offset=0):
    episodes = [SourceEpisode(len(a), arrays={"action": a + offset, "state": a}) for a in actions]
    return ingest(episodes, path)


@given(
    arrays(np.float64, (20, 3), elements=st.floats(-1e4, 1e4)),
    st.sampled_from(MODES), st.booleans(), st.sampled_from([0.5, 1, 3]),
)  # fmt: skip
def test_every_mode_has_an_inverse(values, mode, non_negative, multiplier):
    affine = Normalization(mode, non_negative, multiplier).fit(described(values))
    np.testing.assert_allclose(affine.invert(affine.apply(values)), values, atol=1e-6)


def test_each_mode_gives_its_range():
    values = np.random.default_rng(0).normal(500, 20, (1000, 1))

    def after(*options):
        return described(Normalization(*options).fit(described(values)).apply(values))

    def near(*expected):
        return pytest.approx(np.array(expected)[:, None], abs=1e-9)

    assert np.array([after("min_max")[end] for end in ("min", "max")]) == near(-1, 1)
    assert np.array([after("min_max", True, 2)[end] for end in ("min", "max")]) == near(0, 2)
    assert np.array([after("mean_std")[name] for name in ("mean", "std")]) == near(0, 1)
    assert np.array([after("quantile")[end] for end in ("q01", "q99")]) == near(-1, 1)
    assert Normalization().for_images().apply(np.array([[0], [255]]))[:, 0].tolist() == [-1, 1]


@pytest.mark.parametrize("mode", MODES[:3])
def test_constant_columns_and_outliers_stay_bounded(mode):
    values = np.column_stack([np.full(5000, 700.0), np.random.default_rng(0).normal(3, 1e-3, 5000)])
    values[7, 1] = 1e4
    normalized = Normalization(mode).fit(described(values)).apply(values)
    assert not normalized[:, 0].any() and np.abs(normalized).max() <= 20 + 1e-9


def test_statistics_are_of_all_training_steps_together(tmp_path):
    rng = np.random.default_rng(0)
    low, high, held_out = rng.random((300, 2)), 100 + rng.random((50, 2)), np.full((9, 2), 1e6)
    windows = WindowDataset(store_of(tmp_path, low, high, held_out), episodes=["e0", "e1"])
    assert_describes(
        compute_statistics(windows, ActionSpace(), ANY_ROBOT)["action"], np.vstack([low, high])
    )


def test_quantiles_of_a_large_store_come_from_a_bounded_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("trackpolicy.common.statistics._SAMPLE_VALUES", 5000)
    values = np.linspace(0, 1, 40_000)[:, None]
    windows = WindowDataset(store_of(tmp_path, *np.split(values, 10)))
    found = compute_statistics(windows, ActionSpace(), ANY_ROBOT)["action"]
    assert_describes(found, values, atol=0.03)
    assert found["median"] != [np.median(values)] and found["std"] == pytest.approx([values.std()])


@pytest.mark.parametrize("mode", ["relative", "delta"])
def test_statistics_are_of_what_the_model_sees(tmp_path, mode):
    walks = 500 + np.random.default_rng(0).normal(0, 1, (3, 30, 2)).cumsum(axis=1)
    windows = WindowDataset(store_of(tmp_path, *walks, offset=0.5), 2, 6, action_free=["e2"])
    space = ActionSpace(mode, "state")
    batch = windows.batch(range(len(windows)))
    seen = space.encode(batch["action"], batch["previous_action"], batch["obs"]["state"][:, -1])
    seen = seen[batch["action_mask"]] if mode == "relative" else seen[:60, 1]

    assert_describes(cached_statistics(windows, space, ANY_ROBOT)["action"], seen, atol=1e-3)
    assert np.abs(seen).max() < 10


def test_deltas_are_zero_at_the_start_and_in_padding(tmp_path):
    windows = WindowDataset(store_of(tmp_path, np.array([[5.0], [7.0], [10.0]])), 2, 6)
    batch = windows.batch([0])
    deltas = ActionSpace("delta", "state").encode(
        batch["action"], batch["previous_action"], batch["obs"]["state"][:, -1]
    )
    assert deltas.ravel().tolist() == [0, 0, 2, 3, 0, 0]


@given(
    arrays(np.float64, (2, 7, 3), elements=st.floats(-3, 3)), st.sampled_from(["delta", "relative"])
)
def test_actions_decode_to_what_was_encoded(values, mode):
    space = ActionSpace(mode, "state", absolute=[2], rotations=Rotations([Angle(1)]))
    actions, previous, state = values[:, 2:], values[:, 1], values[:, 0, :2]

    encoded = space.encode(actions, previous, state)

    np.testing.assert_allclose(space.decode(encoded, previous, state), actions, atol=1e-9)
    assert (
        np.array_equal(encoded[..., 2], actions[..., 2]) and np.abs(encoded[..., 1]).max() <= np.pi
    )


def test_an_angle_takes_the_short_way_round():
    space = ActionSpace("relative", "state", rotations=Rotations([Angle(0)]))
    encoded = space.encode(np.array([[[-3.1]]]), np.zeros((1, 1)), np.array([[3.1]]))
    assert encoded.item() == pytest.approx(2 * np.pi - 6.2)


def test_a_nan_input_names_its_episode_and_step(tmp_path):
    episode = SourceEpisode(
        3, arrays={"action": np.ones((3, 1)), "state": np.array([0, 1, np.nan])}
    )
    with pytest.raises(InputError, match="'state' is NaN or infinite at step 2 of episode e0"):
        compute_statistics(WindowDataset(ingest([episode], tmp_path)), ActionSpace(), ANY_ROBOT)
