"""Every usual form of a rotation, at its seam, with no option that names it."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.plain import LEARNS, acted, episode, following, policy_of, waves
from trackpolicy.pipeline import InputError


def euler(low, turn):
    def write(turns):
        angles = turns.as_euler("xyz") * turn / (2 * np.pi)
        return (angles - low) % turn + low

    return write, lambda angles: Rotation.from_euler("xyz", angles * 2 * np.pi / turn)


def quaternions(turns):
    return turns.as_quat(canonical=True)


FORMS = {
    "radians": euler(-np.pi, 2 * np.pi),
    "radians from 0": euler(0, 2 * np.pi),
    "degrees": euler(-180, 360),
    "degrees from 0": euler(0, 360),
    "quaternion": (quaternions, Rotation.from_quat),
    "rotation vector": (Rotation.as_rotvec, Rotation.from_rotvec),
}
DOWN = Rotation.from_euler("xyz", [np.pi, 0, 0])


def demonstration(seed, write):
    """A hand that points down, to within 0.45 rad."""
    path = waves(seed, width=5)
    turns = Rotation.from_rotvec(0.25 * path[:, 2:]) * DOWN
    return following(np.hstack([0.2 * path[:, :2], write(turns)]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("mode", ["auto", "absolute"])
def test_the_hand_keeps_pointing_as_it_was_shown(tmp_path, form, mode):
    write, read = FORMS[form]
    shown = [episode(demonstration(seed, write)) for seed in range(8)]
    policy = policy_of(
        shown,
        tmp_path,
        *LEARNS,
        "trainer.max_steps=300",
        "policy.n_action_steps=2",
        "data.horizon=3",
        f"data.actions.mode={mode}",
    )
    new = demonstration(9, write)
    assert np.abs(np.diff(new["action"], axis=0)).max() > 1  # it crosses the seam

    actions = acted(policy, new)

    errors = (read(actions[:, 2:]) * read(new["action"][:, 2:]).inv()).magnitude()
    assert errors.max() < 0.2 and errors.mean() < 0.12  # always pointing down has 0.3
    if form.startswith(("radians", "degrees")):
        np.testing.assert_allclose(write(read(actions[:, 2:])), actions[:, 2:], atol=1e-3)


@pytest.mark.parametrize(
    ("form", "respell"),
    [
        ("degrees", lambda turns: turns + np.array([360, 0, 0])),
        ("quaternion", lambda turns: -turns),
        ("rotation vector", lambda v: v - 2 * np.pi * v / np.linalg.norm(v, axis=1)[:, None]),
    ],
)
def test_other_numbers_for_the_same_state_give_the_same_actions(tmp_path, form, respell):
    write, read = FORMS[form]
    policy = policy_of([episode(demonstration(seed, write)) for seed in range(8)], tmp_path)
    new = demonstration(9, write)
    other = new | {"state": np.hstack([new["state"][:, :2], respell(new["state"][:, 2:])])}

    first, second = acted(policy, new), acted(policy, other)

    np.testing.assert_allclose(first[:, :2], second[:, :2], atol=1e-4)
    assert (read(first[:, 2:]) * read(second[:, 2:]).inv()).magnitude().max() < 1e-2


def test_a_roll_that_never_wrapped_may_do_so_at_the_robot(tmp_path):
    def shown(seed):
        return following(waves(seed) * [0.2, 0.1] + [0, 3.0])

    policy = policy_of([episode(shown(seed), ["x", "roll"]) for seed in range(4)], tmp_path)

    action = policy.act({"state": [[0.0, -3.13]]})[0]

    assert action[1] == pytest.approx(2 * np.pi - 3.13, abs=0.03)


def test_a_joint_that_goes_past_pi_is_not_wrapped(tmp_path):
    shown = [following(waves(seed) * [0.2, 1] + [0, 3]) for seed in range(4)]
    policy = policy_of(map(episode, shown), tmp_path, *LEARNS)

    assert acted(policy, shown[0])[:, 1].max() == pytest.approx(4, abs=0.2)


def test_a_listed_rotation_must_fit_the_action(tmp_path):
    shown = [episode(following(waves(seed, width=3))) for seed in range(2)]
    with pytest.raises(InputError, match="names dimension 1"):
        policy_of(shown, tmp_path, "data.actions.rotation_vectors=[1]")
