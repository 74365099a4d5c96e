from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from support.arms import arm_episode, arm_store, fit_arm, observations, stacked
from support.policies import write_text_encoder
from support.stores import ingest
from trackpolicy.cli import main
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.graph import Noise

__all__ = ["arm_store"]

FEW = ["data.horizon=3", "policy.head.depth=1"]
CASES = {
    "flow": ["policy=flow", "policy.head.steps=2", "data.image_size=[12,16]", "augment=none"],
    "ddim": ["policy=diffusion", "policy.head.steps=1", "data.n_obs_steps=2"],
    "ddpm": ["policy=diffusion", "policy.head.sampler=ddpm", "policy.head.steps=2"],
    "bc": ["network=transformer", "network.depth=1", "data.image_size=[10,14]"],
    "regression": ["policy=regression", "data.actions.mode=absolute", "data.actions.angles=[roll]"],
}


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_gives_the_chunk_of_predict(case, arm_store, tmp_path):
    lifted = ["policy.limits.step=null"] * (case != "flow")  # which would hide a difference
    folder = fit_arm(arm_store.path, tmp_path, *CASES[case], *FEW, *lifted) / "policy"
    assert main(["onnx", str(folder), "--out", str(tmp_path / "p.onnx")]) == 0

    policy = load_policy(folder)
    steps = stacked(observations(arm_store[0])[: policy.n_obs_steps])
    history = {key: values[None] for key, values in steps.items()}
    with Noise() as noise:
        expected = policy.predict(history, seed=5)
    inputs = history | ({"noise": np.stack(noise.drawn)} if noise.drawn else {})
    (actions,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, inputs)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


@pytest.mark.parametrize(
    "words",
    [
        ["policy.ensembling=0.3", "data.actions.mode=absolute", "data.actions.angles=[roll]"],
        ["policy.n_action_steps=3", "policy.limits.blend=1"],
        [
            "policy.n_action_steps=3",
            "data.actions.mode=delta",
            "data.actions.state=state",
            "data.actions.absolute=[gripper,speed]",
        ],
    ],
)
def test_with_act_the_graph_takes_the_actions_of_act_through_an_episode(words, arm_store, tmp_path):
    words = [*words, "policy=regression", "data.horizon=6", "policy.head.depth=1"]
    folder = fit_arm(arm_store.path, tmp_path, *words, "policy.limits.step=3") / "policy"
    assert main(["onnx", str(folder), "--act", "--out", str(tmp_path / "p.onnx")]) == 0

    policy, session = load_policy(folder), onnxruntime.InferenceSession(tmp_path / "p.onnx")
    schedule, waiting = np.zeros(session.get_inputs()[-1].shape, np.float32), []
    steps = observations(arm_store[0])[:14]
    for now, step in enumerate(steps):
        if not waiting:
            recent = [steps[max(now - back, 0)] for back in range(policy.n_obs_steps)][::-1]
            history = {key: values[None] for key, values in stacked(recent).items()}
            actions, schedule = session.run(None, history | {"schedule": schedule})
            waiting = [*actions[0]]
        expected = policy.act({key: value[None] for key, value in step.items()})[0]
        assert waiting.pop(0) == pytest.approx(expected, abs=1e-4)


def test_what_onnx_cannot_hold_is_named(arm_store, tmp_path, capsys):
    folder = fit_arm(arm_store.path, tmp_path, "augment.jpeg_quality=90") / "policy"
    assert main(["onnx", str(folder), "--out", str(tmp_path / "p.onnx")]) == 2
    assert "JPEG" in capsys.readouterr().err and not (tmp_path / "p.onnx").exists()


def test_an_instruction_is_fixed_in_the_graph(tmp_path, capsys):
    episode = replace(arm_episode(0), instruction="carry the red block")
    words = [f"policy.language='{write_text_encoder(tmp_path / 'bert')}'", "policy=regression"]
    folder = fit_arm(ingest([episode], tmp_path / "s").path, tmp_path / "r", *words, *FEW)
    command = ["onnx", str(folder / "policy"), "--out", str(tmp_path / "p.onnx")]

    assert main(command) == 2 and "--instruction" in capsys.readouterr().err
    assert main([*command, "--instruction", "carry the red block", "--previous-action"]) == 0
    inputs = onnxruntime.InferenceSession(tmp_path / "p.onnx").get_inputs()
    assert [each.name for each in inputs] == ["front", "state", "previous_action"]
