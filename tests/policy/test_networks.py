import numpy as np
import pytest
from safetensors.numpy import load_file

from support.policies import fit
from support.spots import carrying, drawn
from support.stores import ingest
from trackpolicy.pipeline import configure, train
from trackpolicy.policy import load_policy


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return ingest([carrying(seed)[0] for seed in range(40)], tmp_path_factory.mktemp("store")).path


@pytest.mark.parametrize("network", ["mlp", "transformer"])
def test_a_pixel_policy_finds_a_bowl_where_none_has_been(store, tmp_path, network):
    words = ["recipe=pixels", f"network={network}", "inputs=[top,state]", "data.image_size=32"]
    words += ["trainer.max_steps=300", "logger=csv", "data.batch_size=16", "data.horizon=4"]
    result = train(configure(*words, f"store={store}", f"run_dir={tmp_path}"))
    policy, episodes = load_policy(result.policy_path), [carrying(n)[0] for n in range(50, 60)]
    step = {
        "top": np.array([next(each.cameras["top"].frames()) for each in episodes]),
        "state": np.array([each.arrays["state"][0] for each in episodes]),
    }

    errors = policy.act(step) - [each.arrays["action"][0] for each in episodes]

    assert np.abs(errors[:, 1]).mean() < 4  # blind, it is 12
    background = load_file(result.policy_path / "model.safetensors")["features.0.background"]
    assert np.array_equal(background, drawn([])[:32, :32])


def test_the_background_needs_frames_as_they_are(store, tmp_path):
    fit(store, tmp_path, "policy.subtract_background=true", "augment=standard", code=2)
