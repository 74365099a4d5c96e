"""The plain command on real robots' recordings."""

import numpy as np
import pytest

from support.plain import QUICK
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline import configure, train
from trackpolicy.policy import load_policy

SMALL = [*QUICK, "data.image_size=32", "data.batch_size=2", "policy.head.steps=1"]
WITH_HELD_OUT = [
    *("lerobot/v2-picknplace", "lerobot/v3-images", "lerobot/v3-multi", "droid/rlds"),
    *("rlds/bridge", "pusht/pusht_cchi_v7_replay.zarr"),
]


@pytest.fixture
def trained(real_data, tmp_path):
    def run(name):
        words = [f"source={real_data / name}", f"store={tmp_path}/store", f"run_dir={tmp_path}/run"]
        return train(configure(*SMALL, *words, "mapping.episodes.first=50"))

    return run


@pytest.mark.parametrize("name", WITH_HELD_OUT)
def test_held_out_episodes_raise_no_false_alarm(trained, name):
    assert trained(name).metrics["open_loop"]["faults"] == {}


def test_even_an_untrained_franka_keeps_its_wrist_down_and_is_told_apart(trained, tmp_path):
    run = trained("lerobot/v2-franka-blocks")
    policy, episode = load_policy(run.policy_path), EpisodeStore(tmp_path / "store")[1]
    seen = {key: episode.frames(key) for key in episode.cameras}
    seen["observation.state"] = episode.array("observation.state")

    steps = ({key: values[[t]] for key, values in seen.items()} for t in range(len(episode)))
    actions = np.vstack([policy.act(s | {"instruction": [episode.instruction]}) for s in steps])

    assert np.abs(actions[:, 3]).min() > np.pi - 0.3
    assert actions[:, 6].min() >= 0 and actions[:, 6].max() <= 1
    assert run.metrics["held_out"] == ["episode_000001", "episode_000006"]
    assert run.metrics["open_loop"]["faults"] == {} and not run.metrics["verdict"]["ok"]
