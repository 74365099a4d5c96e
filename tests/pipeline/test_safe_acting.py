"""What a policy does at the robot, when no recipe and no option asked it to be careful."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from support.arms import serving
from support.plain import LEARNS, acted, episode, following, policy_of, waves
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.pipeline import InputError
from trackpolicy.policy.remote import ControlLoop, PolicyError, RemotePolicy

WILD = "normalize.multiplier=0.05"  # an untrained network then asks for far too much


def filmed(seed):
    frames = np.random.default_rng(seed).integers(256, size=(40, 16, 16, 3), dtype=np.uint8)
    return following(waves(seed)) | {"front": frames}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return policy_of([episode(filmed(seed)) for seed in range(4)], tmp_path_factory.mktemp("seen"))


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [({"front": np.zeros((16, 16, 3), "u1")}, "is blank"), ({"state": [5000.0, 0]}, "is 5000")],
)
def test_a_fault_stops_act_the_server_and_the_loop(policy, wrong, cause):
    good = {key: values[0] for key, values in filmed(9).items() if key != "action"}
    bad = good | {key: np.asarray(value) for key, value in wrong.items()}
    policy.reset()

    policy.act({key: value[None] for key, value in good.items()})
    with pytest.raises(InputError, match=cause):
        policy.act({key: value[None] for key, value in bad.items()})
    with pytest.raises(PolicyError, match=cause):
        ControlLoop(policy).step(bad)
    with serving(policy) as url, RemotePolicy(url) as remote:
        assert remote.infer(good)["actions"].shape == (15, 2)
        with pytest.raises(PolicyError, match=cause):
            remote.infer(bad)


def test_radians_are_no_degrees(tmp_path):
    paths = [30 * waves(seed, width=3) + (0, -65, 70) for seed in range(4)]
    policy = policy_of([episode(following(path)) for path in paths], tmp_path)

    assert acted(policy, following(paths[0])).shape == (40, 3)
    with pytest.raises(InputError, match="Check its units"):
        acted(policy, following(np.radians(paths[0])))


def test_an_array_that_stops_updating_is_a_fault_unless_the_robot_rests(tmp_path):
    def arm(seed):
        return following(waves(seed)) | {"joint_pos": waves(seed + 9, width=3)[:-1]}

    policy = policy_of([episode(arm(seed)) for seed in range(4)], tmp_path, *LEARNS)
    stale, resting = arm(0), {key: values[[0] * 40] for key, values in arm(0).items()}
    stale["joint_pos"][10:] = stale["joint_pos"][10]

    with pytest.raises(InputError, match="'joint_pos' has stopped updating"):
        acted(policy, stale)
    assert acted(policy, resting).shape == (40, 2)


def test_a_state_that_stops_updating_is_a_fault_if_a_camera_shows_the_motion_asked_for(policy):
    stale = filmed(0)
    stale["state"][10:] = stale["state"][10]

    with pytest.raises(InputError, match="'state' has stopped updating"):
        acted(policy, stale)
    policy.reset()
    policy.act({key: stale[key][:1] for key in policy.inputs})
    policy.observe({key: stale[key][None, 1:] for key in policy.inputs})
    assert not policy.faults  # a person has taken over, and pauses
    stale["front"][10:] = stale["front"][10]
    assert acted(policy, stale).shape == (40, 2)  # a robot that is held still


def test_a_plan_to_rest_or_to_grip_asks_for_no_motion(policy):
    targets = policy.limits.envelope
    ramp = np.linspace(0, 3, 8)[None, :, None] * targets.max_step
    velocities = replace(targets, velocities=[0, 1])
    steady = np.ones((1, 8, 1)) * np.abs([targets.low, targets.high]).max(axis=0)

    assert targets.moves(np.vstack([ramp, ramp / 10, steady])).tolist() == [True, False, False]
    assert velocities.moves(np.vstack([steady, steady / 10])).tolist() == [True, False]
    assert not replace(targets, grippers=[0]).moves(ramp * (1, 0))


def test_a_camera_of_another_aspect_ratio_is_not_stretched(tmp_path):
    wide = episode(arrays := filmed(0))
    wide.cameras["front"].transform = FrameTransform((8, 8))
    policy, frames = policy_of([wide], tmp_path), arrays["front"]

    assert acted(policy, arrays | {"front": frames.repeat(2, 1).repeat(2, 2)}).shape == (40, 2)
    with pytest.raises(InputError, match="is 32x16, but the demonstrations were 16x16"):
        acted(policy, arrays | {"front": frames.repeat(2, 2)})


def test_a_robot_that_has_left_the_picture_is_no_frozen_camera(policy):
    still = filmed(9) | {"front": filmed(9)["front"][[0] * 40]}

    assert len(acted(policy, still | {"state": still["state"] * [0, 1] + [1.2, 0]})) == 40
    with pytest.raises(InputError, match="is frozen"):
        acted(policy, still)


def test_what_the_demonstrations_did_too_is_no_fault(tmp_path):
    def warming_up(seed, dark):
        arrays = filmed(seed)
        arrays["front"][:dark] = 0
        return arrays

    policy = policy_of([episode(warming_up(seed, 2)) for seed in range(4)], tmp_path)

    assert len(acted(policy, warming_up(9, 3))) == 40
    with pytest.raises(InputError, match="is blank"):
        acted(policy, warming_up(9, 5))


def test_one_demonstration_with_a_dead_camera_excuses_no_other(tmp_path):
    shown = [filmed(seed) for seed in range(10)]
    shown[0]["front"][:] = 0
    policy = policy_of(map(episode, shown), tmp_path)

    with pytest.raises(InputError, match="is blank"):
        policy.act({key: shown[0][key][:1] for key in policy.inputs})


@pytest.mark.parametrize("names", [["x", "y", "gripper"], None])
def test_a_gripper_keeps_to_its_own_range(tmp_path, names):
    def shown(seed):
        path = waves(seed, width=3)
        path[:, 2] = (2 * path[:, 2] + 0.5).clip(0, 1)
        return following(path)

    episodes = [episode(shown(seed), names) for seed in range(4)]
    policy = policy_of(episodes, tmp_path, WILD, "policy.limits.step=null")

    actions = acted(policy, shown(9))
    assert (actions[:, 2].min(), actions[:, 2].max()) == (0, 1)
    assert np.abs(actions[:, :2]).max() == pytest.approx(1.1, abs=0.01)


def test_a_robot_that_only_ever_went_forwards_may_go_back(tmp_path):
    def shown(seed):
        speed = 0.6 + 0.4 * waves(seed)[1:]
        height = 2 + waves(seed + 50)[1:, :1]  # a position that no state shows
        return {"state": np.cumsum(speed, axis=0) - speed, "action": np.hstack([speed, height])}

    limits = policy_of([episode(shown(seed)) for seed in range(4)], tmp_path).limits

    np.testing.assert_allclose(limits.low, [-1.1, -1.1, 0.9], atol=0.01)
    np.testing.assert_allclose(limits.high, [1.1, 1.1, 3.1], atol=0.01)


def test_a_command_may_lead_the_pose_as_far_as_it_did(tmp_path):
    def shown(seed):  # one target an episode, which the robot approaches
        target = np.full((40, 1), 2.0 + seed)
        return {"state": target - 0.5 * 0.8 ** np.arange(40)[:, None], "action": target}

    policy = policy_of([episode(shown(seed)) for seed in range(6)], tmp_path)
    policy.network.sample = lambda batch, generator: torch.full((1, 16, 1), 3.0)

    assert policy.act({"state": [[3.0]]}) == pytest.approx(3.5)


@pytest.mark.parametrize("normalize", ["min_max", "mean_std"])
def test_a_parked_joint_that_jitters_moves_no_other(tmp_path, normalize):
    def shown(seed, offset=0.0):
        arrays, rng = following(waves(seed)), np.random.default_rng(seed)
        parked = 0.5 + offset + rng.normal(0, 3e-4, (40, 1))
        return arrays | {"state": np.hstack([arrays["state"], parked])}

    episodes = [episode(shown(seed)) for seed in range(4)]
    policy = policy_of(episodes, tmp_path, f"normalize={normalize}")

    np.testing.assert_array_equal(acted(policy, shown(9, np.radians(1))), acted(policy, shown(9)))
    with pytest.raises(InputError, match=r"Column 2 of 'state' is 2\.5"):
        acted(policy, shown(9, 2.0))


def test_small_motion_beside_large_is_not_taken_for_jitter(tmp_path):
    def shown(seed):
        path = waves(seed, width=3) * [90, 0.1, 1]  # degrees, metres, and a flag
        return following(np.column_stack([path[:, :2], path[:, 2] > 0]))

    policy = policy_of([episode(shown(seed)) for seed in range(4)], tmp_path)

    assert policy.network.spec.embodiments[0].states == {}


def two_views(seed):
    """A red block before one camera and a blue one, on a lighter table, before the other."""
    rng, arrays = np.random.default_rng(seed), following(waves(seed))
    for key, colour in {"left": (220, 30, 30), "right": (30, 30, 220)}.items():
        (x, y), frames = rng.integers(12, 52, 2), rng.integers(117, 123, (40, 64, 64, 3), "u1")
        frames += np.uint8(40 * (key == "right"))
        frames[:, y - 3 : y + 4, x - 3 : x + 4] = colour
        arrays |= {key: frames, f"{key} at": (int(x), int(y))}
    return arrays


def test_losing_every_point_is_a_fault(tmp_path):
    shown, cameras = [two_views(seed) for seed in range(4)], ("left", "right")
    clicks = [
        {"episode": "e0", "step": 0, "camera": key, "points": {"block": shown[0][f"{key} at"]}}
        for key in cameras
    ]
    (file := tmp_path / "points.json").write_text(json.dumps({"frames": clicks}))
    episodes = [episode({k: v for k, v in each.items() if " " not in k}) for each in shown]
    policy = policy_of(episodes, tmp_path, "recipe=points", "finder=patches", f"points={file}")
    new = two_views(9)

    def exchanged(steps):
        left, right = (new[key].copy() for key in cameras)
        left[steps], right[steps] = new["right"][steps], new["left"][steps]
        return new | {"left": left, "right": right}

    def hidden(steps):
        frames = {key: new[key].copy() for key in cameras}
        for each in frames.values():
            each[steps] = each[0, 0, 0]
            each[steps, :4] = 0  # so that the frame is not blank
            each[steps, 0, 0, 0] = np.arange(40)[steps]  # nor frozen
        return new | frames

    assert len(acted(policy, hidden(slice(5, 35)))) == 40  # as behind the hand, for 3 s
    for wrong in (exchanged(slice(0, 1)), exchanged(slice(5, 6)), hidden(slice(5, 36))):
        with pytest.raises(InputError, match="Every point is lost"):
            acted(policy, wrong)


def told(seed, side):
    path = np.linspace([0, 0], [side, 1], 21) + 0.01 * waves(seed, steps=20)
    return episode(following(path), instruction=f"Go to the {'right' if side > 0 else 'left'}.")


def test_several_instructions_are_followed(tmp_path):
    policy = policy_of([told(seed, (-1) ** seed) for seed in range(8)], tmp_path, *LEARNS)
    hands = np.zeros((2, 2))

    for _ in range(24):
        hands = policy.act({"state": hands, "instruction": ["go to the left", "Go to the right."]})

    np.testing.assert_allclose(hands, [[-1, 1], [1, 1]], atol=0.2)
    with pytest.raises(InputError, match="'make me a coffee' is unlike those that were trained"):
        policy.act({"state": hands, "instruction": ["go to the left", "make me a coffee"]})
    assert [len(policy.faults_of(row)) for row in range(2)] == [0, 1]


def test_instructions_are_ignored_if_they_are_all_one_or_on_request(tmp_path):
    one = policy_of([told(seed, 1) for seed in range(3)], tmp_path / "one")
    both = [told(seed, (-1) ** seed) for seed in range(3)]

    assert [*one.inputs] == ["state"]
    assert [*policy_of(both, tmp_path / "null", "policy.language=null").inputs] == ["state"]
