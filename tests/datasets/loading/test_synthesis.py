from itertools import cycle

import numpy as np
import pytest

from support.plain import ANY_ROBOT
from support.stores import counting_episode, ingest
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.loading.synthesis import Synthesis, Synthesizer, align
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.spec.rotations import Rotations
from trackpolicy.datasets.windows import WindowDataset


def synthesized(tmp_path, episodes, settings, instructions=(None,)):
    """All windows, before and after."""
    pairs = zip(episodes, cycle(instructions))
    episodes = [SourceEpisode(len(e["action"]), arrays=e, instruction=text) for e, text in pairs]
    windows = WindowDataset(ingest(episodes, tmp_path), 1, 4, inputs=["hand", "goal"])
    indices = np.arange(len(windows))
    after = windows.batch(indices)
    Synthesizer(windows, settings, ["hand"], Rotations(), ANY_ROBOT)(
        after, indices, np.random.default_rng(0)
    )
    return windows.batch(indices), after


def wandering(seed, is_velocity):
    velocity = np.random.default_rng(seed).normal(size=(60, 2))
    hand = np.cumsum(velocity, axis=0) * 0.1
    action = velocity[1:] if is_velocity else hand[1:]
    return {"hand": hand[:-1], "goal": hand[:-1] * 0, "action": action}


def test_time_warping_matches_equal_moments():
    slow, fast = np.array([[0, 0, 1, 1, 2, 3, 3]]).T, np.array([[0, 1, 2, 3]]).T
    assert align(slow, fast).tolist() == [0, 0, 1, 1, 2, 3, 3]


def test_blends_obey_the_demonstrators_law_in_new_places(tmp_path):
    shares = np.linspace(0, 1, 20)[:, None]
    goals = np.random.default_rng(0).uniform(4, 5, (5, 2))
    episodes = [
        {"hand": shares * g, "goal": shares * 0 + g, "action": g - shares * g} for g in goals
    ]

    _, after = synthesized(tmp_path, episodes, Synthesis(blend=1.0))

    goal, hand = after["obs"]["goal"][:, 0], after["obs"]["hand"][:, 0]
    assert after["action"][:, 0] == pytest.approx(goal - hand, abs=1e-4)
    assert len(np.unique(goal.round(3), axis=0)) > 80


def around(goal, side):
    """To `goal`, past an obstacle on the `side` -1 or 1."""
    shares = np.linspace(0, 1, 21)[:, None]
    hand = shares * goal + side * np.sin(np.pi * shares) * [1.5, 0]
    return {"hand": hand[:-1], "goal": hand[:-1] * 0 + goal, "action": hand[1:]}


@pytest.mark.parametrize("count", [4, 12])
def test_two_routes_are_each_blended_but_never_with_one_another(tmp_path, count):
    goals = np.random.default_rng(0).uniform([-1, 4], [1, 5], (count, 2))
    episodes = [around(goal, (-1) ** number) for number, goal in enumerate(goals)]

    before, after = synthesized(tmp_path, episodes, Synthesis(blend=1.0))

    hand, goal = (after["obs"][key][10::20, 0] for key in ("hand", "goal"))
    assert np.abs(hand[:, 0] - goal[:, 0] / 2) == pytest.approx(1.5, abs=0.25)
    assert (goal != before["obs"]["goal"][10::20, 0]).any(axis=1).mean() > 0.7


def test_episodes_are_blended_only_with_those_of_their_instruction(tmp_path):
    shares, rng = np.linspace(0, 1, 20)[:, None], np.random.default_rng(0)
    goals = rng.uniform(4, 5, (8, 2))
    named = [goal[number % 2] for number, goal in enumerate(goals)]
    episodes = [
        {"hand": shares * own, "goal": shares * 0 + goal, "action": shares * 0 + own}
        for goal, own in zip(goals, named, strict=True)
    ]

    before, after = synthesized(tmp_path, episodes, Synthesis(blend=1.0), ("first", "second"))

    wanted = after["obs"]["goal"][np.arange(160), 0, np.arange(160) // 20 % 2]
    assert after["action"][:, 0, 0] == pytest.approx(wanted, abs=1e-4)
    assert (after["action"] != before["action"]).mean() > 0.9


def test_a_perturbed_hand_is_steered_back_by_the_chunks_end(tmp_path):
    episodes = [wandering(seed, is_velocity=True) for seed in range(8)]

    before, after = synthesized(tmp_path, episodes, Synthesis(perturb=0.1))

    push = (after["obs"]["hand"] - before["obs"]["hand"])[:, 0]
    back = 0.1 * (after["action"] - before["action"]).sum(axis=1)
    assert back == pytest.approx(-push, abs=0.005) and push.std() > 0.04
    assert np.array_equal(after["obs"]["goal"], before["obs"]["goal"])


def test_absolute_targets_stay_nearly_where_they_were(tmp_path):
    episodes = [wandering(seed, is_velocity=False) for seed in range(8)]

    before, after = synthesized(tmp_path, episodes, Synthesis(perturb=0.1))

    assert np.abs(after["action"] - before["action"]).max() < 1e-3
    assert (after["obs"]["hand"] - before["obs"]["hand"]).std() > 0.04


def test_far_off_the_path_the_hand_only_returns_and_the_gripper_opens_again(tmp_path):
    episodes = [wandering(seed, is_velocity=True) for seed in range(8)]
    closed = np.arange(59) >= 30
    for episode in episodes:
        episode["action"] = np.column_stack([episode["action"], closed])

    before, after = synthesized(tmp_path, episodes, Synthesis(detour=2.0))

    push = (after["obs"]["hand"] - before["obs"]["hand"])[:, 0]
    still, far = ~push.any(axis=1), np.linalg.norm(push, axis=1) > 0.6
    assert still.mean() == pytest.approx(0.7, abs=0.05) and far.sum() > 50
    assert np.array_equal(after["action"][still], before["action"][still])
    assert 0.1 * after["action"][far, :, :2].sum(axis=1) == pytest.approx(-push[far], abs=0.02)
    steps = np.tile(np.arange(len(push) // 8), 8)[far]
    assert (after["action"][far, :, 2] == (steps >= 30 + 8)[:, None]).all()
    assert ((steps >= 30) & (steps < 38)).any()


def test_detours_need_velocities(tmp_path):
    episodes = [wandering(seed, is_velocity=False) for seed in range(8)]
    with pytest.raises(InputError, match="needs actions that are velocities"):
        synthesized(tmp_path, episodes, Synthesis(detour=0.4))


def test_frames_cannot_be_blended(tmp_path):
    windows = WindowDataset(ingest([counting_episode(5)], tmp_path))
    with pytest.raises(InputError, match="neither frames"):
        Synthesizer(windows, Synthesis(blend=1.0), ["state"], Rotations(), ANY_ROBOT)
