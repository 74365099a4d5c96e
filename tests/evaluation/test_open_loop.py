import json

import numpy as np
import pytest

from support.commands import overrides, train, write_replay_buffer
from support.frames import read_indices
from support.stores import counting_episode, ingest
from trackpolicy.cli import main
from trackpolicy.datasets.spec.rotations import Rotations
from trackpolicy.evaluation.open_loop import evaluate_open_loop
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.policy.deploy.limits import Limits, LimitSettings


class Counter:
    """Reads the step off the frame and counts on from it, but is 0.5 out in one dimension."""

    inputs, n_action_steps, rotations = ("front",), 3, Rotations()

    def __init__(self, stride, latency):
        self.stride, self.n_latency_steps = stride, latency
        self.faults = {}
        self.columns = {"action": ["far", "near"]}
        self.limits = Limits.of(LimitSettings(), None, 2, 3)

    def clone(self):
        return Counter(self.stride, self.n_latency_steps)

    for_stored_frames = clone

    def act(self, observation):
        steps = np.array(read_indices(observation["front"])) + self.n_latency_steps * self.stride
        return np.stack([steps + 1000, steps + 0.5], axis=-1)


@pytest.mark.parametrize(("stride", "latency"), [(1, 0), (2, 1)])
def test_each_prediction_meets_the_action_of_its_own_step(tmp_path, stride, latency):
    store = ingest([counting_episode(70), counting_episode(4, 200)], tmp_path / "store")
    held_out = [ResampledEpisode(episode, {"front": "image"}, stride) for episode in store]

    result = evaluate_open_loop(Counter(stride, latency), held_out, [], 1, tmp_path)

    assert result["action_error_by_dimension"] == {"far": 0, "near": 0.5}
    assert result["steps"] == 74 // stride - 2 * latency
    assert result["holding_error"] == pytest.approx(2 * stride, rel=0.1)
    assert [path.name for path in tmp_path.glob("*.png")] == ["episode_0.png"]


def test_a_run_without_an_environment_reports_its_held_out_error(tmp_path):
    source = write_replay_buffer(tmp_path / "data.zarr", [40, 40, 40, 40])
    errors = []
    for steps in (1, 120):
        run_dir = tmp_path / str(steps)
        words = (f"trainer.max_steps={steps}", "optimizer.lr=1e-2", "mapping.flip=vertical")
        assert (
            train(*words, source=source, store=tmp_path / "s", tracker="none", run_dir=run_dir) == 0
        )
        result = json.loads((run_dir / "eval.json").read_text())
        errors.append(result["open_loop"]["action_error"])

    assert errors[1] < 0.7 * errors[0] and result["score"] is None
    (run_dir / "eval.json").unlink()
    assert main(["eval", *overrides(run_dir=run_dir)]) == 0
    assert json.loads((run_dir / "eval.json").read_text()) == result
