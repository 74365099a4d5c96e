"""Training on the steps at which a person took over."""

import numpy as np
import pytest

from support.plain import LEARNS, QUICK, episode, following, run_on, waves
from trackpolicy.pipeline import InputError, configure, train
from trackpolicy.pipeline.run_record import RunRecord, read_checkpoint
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import ControlLoop

SINGLE = ["data.horizon=2", "data.n_obs_steps=1", "policy.n_action_steps=1"]
SINGLE += ["policy.limits.enabled=false", "data.actions.mode=absolute"]


def split_of(run):
    return RunRecord.of(read_checkpoint(run.run_dir / "last.ckpt")).splits[0]


@pytest.mark.parametrize("key", ["intervention", "complementary_info.is_intervention"])
def test_a_persons_steps_are_learned_and_a_policys_never(tmp_path, key):
    """Beyond 2, where no demonstration goes, the policy went on and the person turns back."""
    far = np.linspace(2, 3, 40)[:, None].repeat(2, axis=1)
    marks = np.arange(40)[:, None] % 10 >= 8
    corrected = {"state": far, "action": np.where(marks, 0 * far, 5), key: marks}
    unaided = corrected | {"action": far * 0 + 5, key: marks & False}
    demos = [following(waves(seed)) for seed in range(6)]

    run = run_on(
        map(episode, [corrected, corrected | {"state": far[::-1]}, unaided, *demos]),
        tmp_path,
        *LEARNS,
        *SINGLE,
    )

    split = split_of(run)
    assert len(split.corrections) == 2 and {*split.corrections} <= {*split.train}
    assert len(split.train) + len(split.val) == 8 and split.val
    assert np.abs(load_policy(run.policy_path).act({"state": [[2.5, 2.5]]})).max() < 0.3


def test_rollouts_alone_teach_nothing(tmp_path):
    rollout = following(waves(0)) | {"intervention": np.zeros(40)}

    with pytest.raises(InputError, match="A policy drove every step"):
        run_on([episode(rollout)], tmp_path)


def test_corrections_join_the_store_and_leave_its_split_alone(tmp_path):
    (tmp_path / "takes").mkdir()
    for seed in range(8):
        np.savez(tmp_path / f"takes/take_{seed}.npz", **following(waves(seed)), fps=10)
    base = [*QUICK, f"source={tmp_path}/takes", f"store={tmp_path}/store", "eval.episodes=0"]
    first = train(configure(*base, f"run_dir={tmp_path}/first"))
    loop = ControlLoop(load_policy(first.policy_path), record=tmp_path / "fixed", realtime=False)
    for path in (waves(20, 8), waves(21, 8)):
        loop.reset()
        for step in range(8):
            loop.step({"state": path[step]}, path[step + 1] if step > 2 else None)
    loop.finish()

    second = train(configure(*base, f"corrections={tmp_path}/fixed", f"run_dir={tmp_path}/second"))
    third = train(configure(*base, f"run_dir={tmp_path}/third"))

    before, after = split_of(first), split_of(second)
    assert after.corrections == ["corrections/episode_000000", "corrections/episode_000001"]
    assert (after.train, after.val) == ([*before.train, *after.corrections], before.val)
    assert split_of(third) == before
