import numpy as np
import pytest
import torch

from support.arms import arm_run, arm_store, observations, stacked, wrap
from trackpolicy.datasets.errors import InputError
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import ObservationWarning

__all__ = ["arm_run", "arm_store"]


@pytest.fixture
def policy(arm_run):
    return load_policy(arm_run / "policy")


def act(policy, steps):
    return np.array([policy.act(stacked([step]))[0] for step in steps])


@pytest.mark.parametrize("number", range(3))
def test_a_wild_policy_keeps_to_what_was_demonstrated(policy, arm_store, number):
    steps = observations(arm_store[number])
    history = {key: values[None] for key, values in stacked(steps[:1] * 2).items()}
    pose = steps[0]["state"][[2, 0, 3, 4]]

    for actions in (act(policy, steps), policy.predict(history, seed=number)[0]):
        lift, pan, idle, gripper, speed, roll = actions.T
        assert (idle == np.float32(0.7)).all() and {*gripper} <= {-3, 3}
        ranges = np.abs([lift - 2, 2 * pan, speed, wrap(roll - np.pi) / 0.3])
        assert ranges.max() <= 1.1 + 1e-4  # a twentieth of each range beyond it
        moves = np.abs(wrap(np.diff([pose, *actions[:, [0, 1, 2, 5]]], axis=0)))
        assert (moves.max(axis=0) <= np.array([0.2, 0.1, 0, 0.06]) + 1e-5).all()
    assert policy.limited.range.any() and policy.limited.step.any()


def test_an_idle_joint_that_is_elsewhere_stays_there(policy, arm_store):
    steps = observations(arm_store[0])[:9]
    for step in steps:
        step["state"] = step["state"] + np.float32([0, 0, 0, 0.2, 0])

    assert act(policy, steps)[:, 2] == pytest.approx(0.9)


def test_the_caller_tightens_or_lifts_each_limit(policy, arm_store):
    steps = observations(arm_store[0])[:8]
    policy.limits.max_step[0], policy.limits.high[4] = 0.01, -0.5
    actions = act(policy, steps)
    assert np.abs(np.diff(actions[:, 0])).max() == pytest.approx(0.01, abs=1e-6)
    assert actions[:, 4].max() == -0.5 and policy.limited.step[0, 0]

    policy.limits.low[:], policy.limits.high[:], policy.limits.max_step[:] = -np.inf, np.inf, np.inf
    policy.reset()
    assert np.abs(act(policy, steps)[:, 2] - 0.7).max() > 1 and not np.any(policy.limited)
    policy.limits.max_step[1] = np.nan
    with pytest.raises(InputError, match="max_step"):
        act(policy, steps)


def test_a_chunk_fades_into_the_next_but_a_gripper_switches(policy):
    policy.limits.blend = 3
    old, new = np.tile([0, 0, 0, -3, 0, 3.1], (4, 1)), np.tile([4, 0, 0, 3, 0, -3.1], (5, 1))
    joined = np.array(policy.limits.joined(old, new))

    assert joined[:, 0].tolist() == [1, 2, 3, 4, 4] and (joined[:, 3] == 3).all()
    assert np.abs(wrap(joined[:, 5] - np.pi)).max() < 0.05


FAULTS = {
    "'pan' of 'state'": lambda step, first: step | {"state": np.degrees(step["state"])},
    "'front' is blank": lambda step, first: step | {"front": step["front"] // 32},
    "'front' is frozen": lambda step, first: step | {"front": first["front"]},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_strange_observation_is_named(policy, arm_store, fault):
    steps = observations(arm_store[0])[:12]
    steps = [FAULTS[fault](step, steps[0]) for step in steps]
    policy.limits.observations = "warn"
    with pytest.warns(ObservationWarning, match=fault) as warned:
        act(policy, steps)
    assert len(warned) == 1 and len(policy.faults) == 1

    policy.reset()
    policy.limits.observations = "error"
    with pytest.raises(InputError, match=fault):
        act(policy, steps)


def test_usual_observations_and_a_robot_at_rest_are_not(policy, arm_store):
    policy.limits.observations = "error"
    for episode in arm_store:
        steps = observations(episode)
        act(policy, steps + steps[-1:] * 10)
        assert policy.faults == {}


def test_nan_never_leaves_the_policy(policy, arm_store):
    with torch.no_grad():
        policy.network.head.velocity.bias[-1] = np.nan

    with pytest.raises(InputError, match="NaN"):
        act(policy, observations(arm_store[0]))
