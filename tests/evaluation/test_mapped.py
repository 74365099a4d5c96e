import gymnasium
import numpy as np
import pytest

from trackpolicy.datasets.errors import InputError
from trackpolicy.evaluation.mapped import MappedEnv
from trackpolicy.evaluation.rollouts import evaluate

CAR = "MountainCarContinuous-v0"


class Swing:
    """Pushes the way that the car is rolling, which gets it up the hill."""

    inputs = ("state",)

    def reset(self):
        pass

    def act(self, observation):
        return np.where(observation["state"][:, 1:] < 0, -1, 1).astype(np.float32)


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
        ((CAR, {"state": ""}), "never reported 'is_success'"),
    ],
)
def test_a_mapping_that_does_not_fit_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(Swing(), lambda: MappedEnv(*arguments), 1)
