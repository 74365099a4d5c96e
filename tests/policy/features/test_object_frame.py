import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.commands import overrides
from support.stores import ingest
from trackpolicy.cli import main
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.policy import load_policy
from trackpolicy.policy.networks import Batch

CORNERS = np.array([3, -1 + 2j, -2 - 2j])  # about their centre
GOAL = 50 + 70j


def xy(points):
    return np.stack([np.real(points), np.imag(points)], axis=-1).astype(np.float32)


def batch_of(obs, action=None):
    return Batch(obs, {}, {}, {}, None, None, action, None, {}, {})


def episode(angle, miss):
    """The object turns into its goal, and the hand always pushes along its first axis."""
    share = np.linspace(1, 0, 20)[:, None]
    turn, centre = np.exp(1j * angle * share), GOAL + miss + 20 * share
    hand = centre[:, 0] + 9
    arrays = {"points": centre + turn * CORNERS, "hand": hand, "action": hand + 5 * turn[:, 0]}
    return SourceEpisode(20, arrays={key: xy(values) for key, values in arrays.items()})


def fit(folder, *more):
    ingest([episode(1.0, 1), episode(0.5, -1)], folder / "store")
    words = overrides(
        *("task=custom", "inputs=[points,hand]", "encoder=none", "logger=csv", "eval.episodes=0"),
        *("data.n_obs_steps=1", "data.horizon=1", "data.split.val_ratio=0", "data.batch_size=8"),
        *("data.actions={mode:relative,state:hand}", "policy.origin=hand", "policy.object=points"),
        *("policy=bc", "policy.width=16", "policy.head.width=16", "policy.head.depth=1"),
        *("policy.n_action_steps=1", "trainer.max_steps=150", "trainer.accelerator=cpu", *more),
        store=folder / "store",
        run_dir=folder / "run",
    )
    return main(["train", *words, "optimizer.warmup_steps=5", "optimizer.lr=1e-2"])


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("object")
    assert fit(folder, "normalize=identity", "policy.limits.enabled=false") == 0
    return load_policy(folder / "run/policy")


def test_the_goal_is_where_demonstrations_end_on_average(policy):
    np.testing.assert_allclose(policy.network.object.goal, xy(GOAL + CORNERS), atol=1e-4)


@given(st.floats(-np.pi, np.pi), st.complex_numbers(max_magnitude=100))
def test_the_axes_turn_with_the_object(policy, angle, place):
    frame, turn = policy.network.object, np.exp(1j * angle)
    world = {"points": place + turn * CORNERS, "hand": place + turn * 4j}
    obs = {key: torch.tensor(xy(values))[None, None] for key, values in world.items()}
    push = torch.tensor(xy(turn * (1 + 2j)))[None, None]

    batch, _ = frame.supervise(batch_of(obs, push))

    np.testing.assert_allclose(batch.action[0, 0], [1, 2], atol=1e-3)
    np.testing.assert_allclose(frame.restore(batch.action, batch), push, atol=1e-3)
    np.testing.assert_allclose(frame(batch)[0, :2] * CORNERS.std(), [0, 4], atol=1e-3)


def test_jitter_is_rigid_and_vanishes_at_the_goal(policy):
    torch.manual_seed(0)
    frame = policy.network.object
    places = GOAL + np.array([0, 100])[:, None, None]
    obs = {"points": places + CORNERS, "hand": places[..., 0] + 4j}
    obs = {key: torch.tensor(xy(values)) for key, values in obs.items()}

    jittered = frame.jittered(obs)

    at_goal, far = (jittered["points"] - obs["points"]).abs().amax(dim=(1, 2, 3))
    assert at_goal < 1e-3 and far > 1
    np.testing.assert_allclose(
        *(frame(batch_of(each))[:, :2] for each in (jittered, obs)), atol=1e-3
    )


def test_a_push_carries_over_to_a_pose_that_no_demonstration_had(policy):
    turn = np.exp(-2j)
    seen = {"points": xy(GOAL + 10 + turn * CORNERS)[None], "hand": xy(GOAL + 19)[None]}
    policy.reset()
    np.testing.assert_allclose(policy.act(seen)[0] - seen["hand"][0], xy(5 * turn), atol=1)


@pytest.mark.parametrize(
    ("word", "message"),
    [("policy.object=hand", "two or more points"), ("data.actions.mode=absolute", "relative or")],
)
def test_a_task_that_does_not_fit_is_refused(tmp_path, capsys, word, message):
    assert fit(tmp_path, word) == 2 and message in capsys.readouterr().err
