from functools import partial

import gymnasium
import numpy as np
import pytest

from support.swing import Swing
from trackpolicy.datasets.errors import InputError
from trackpolicy.evaluation.mapped import MappedEnv
from trackpolicy.evaluation.rollouts import evaluate

CAR = "MountainCarContinuous-v0"


@pytest.mark.parametrize(("max_steps", "success_rate"), [(None, 1), (20, 0)])
def test_a_stock_environment_is_scored(max_steps, success_rate):
    result = evaluate(Swing(), lambda: MappedEnv(CAR, {"state": ""}, "terminated", max_steps), 3)
    assert result["success_rate"] == success_rate


def test_observations_are_renamed_joined_and_rendered():
    options = {"obs_type": "environment_state_agent_pos", "render_mode": "rgb_array"}
    sources = {"state": ["agent_pos", "environment_state"], "top": "render"}
    name = "gym_pusht:gym_pusht/PushT-v0"

    ours = MappedEnv(name, sources, options=options).reset(seed=3)[0]

    theirs = gymnasium.make(name, **options).reset(seed=3)[0]
    assert ours["state"].tolist() == [*theirs["agent_pos"], *theirs["environment_state"]]
    assert ours["top"].dtype == np.uint8 and ours["top"].shape[2] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Absent-v0", {}), "cannot make 'Absent-v0'"),
        ((CAR, {"state": "position"}), "no observation 'position'"),
        ((CAR, {"state": "render"}), "render_mode=rgb_array"),
        ((CAR, {"state": "[:3]"}), "does not fit an observation of shape .2,."),
        ((CAR, {"state": ""}), "never reported 'is_success'"),
    ],
)
def test_a_mapping_that_does_not_fit_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(Swing(), lambda: MappedEnv(*arguments), 1)


def test_observations_are_sliced_and_flipped_and_an_instruction_is_added():
    sources = {"speed": "[1]", "both": ["[1:]", "[:1]"], "top": "render[::-1]"}
    options = {"render_mode": "rgb_array"}

    ours = MappedEnv(CAR, sources, options=options, instruction="Climb.").reset(seed=3)[0]

    env = gymnasium.make(CAR, **options)
    position, speed = env.reset(seed=3)[0]
    assert ours["speed"].tolist() == [speed] and ours["both"].tolist() == [speed, position]
    assert np.array_equal(ours["top"], env.render()[::-1]) and ours["instruction"] == "Climb."


def test_workers_and_stopping_at_success_change_no_outcome():
    make = partial(MappedEnv, CAR, {"state": ""}, "terminated")
    here = evaluate(Swing(), make, 3, batch_size=1)
    assert evaluate(Swing(), make, 3, batch_size=1, workers=2, stop_at_success=True) == here
