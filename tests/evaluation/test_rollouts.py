import json
from types import SimpleNamespace

import av
import gymnasium
import numpy as np
import pytest
from scipy import stats

from trackpolicy.datasets.errors import InputError
from trackpolicy.demo.drawing import PAD
from trackpolicy.demo.scene import DemoScene
from trackpolicy.evaluation.metrics import mean_interval, wilson_interval
from trackpolicy.evaluation.rollouts import evaluate


class Winner:
    """Solves the demo from pixels, and keeps a memory for each row as a learned policy does."""

    inputs = ("image",)

    def reset(self):
        self.holding = None

    def act(self, observation):
        assert set(observation) == {"image"}
        red, green, blue = np.moveaxis(observation["image"].astype(int), -1, 0)
        lit = ((red > 150) & (green > 130) & (blue < 60)).any(axis=(1, 2))
        self.holding = lit if self.holding is None else self.holding | lit
        blocks = [np.argwhere(mask).mean(axis=0)[::-1] for mask in red > 3 * green]
        return np.where(self.holding[:, None], PAD, blocks)


class Constant:
    def __init__(self, action, inputs=("agent_pos",)):
        self.action, self.inputs = action, inputs

    def reset(self):
        pass

    def act(self, observation):
        return np.tile(self.action, (len(observation["agent_pos"]), 1))


class Hill(gymnasium.Env):
    """Rewards rise to a tenth of the seed and fall again; even seeds succeed at the top."""

    action_space = gymnasium.spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.seed, self.rewards = seed, [0.0] * seed + [seed / 10, 0.0]
        return {"agent_pos": np.full(2, seed)}, {}

    def step(self, action):
        reward = self.rewards.pop(0)  # fails if stepped after the end
        info = {"is_success": reward > 0 and self.seed % 2 == 0}
        return {"agent_pos": np.zeros(2)}, reward, False, not self.rewards, info

    def render(self):
        return None


def test_a_scripted_winner_always_wins_batched_or_not():
    results = [evaluate(Winner(), DemoScene, 7, batch_size=size) for size in (1, 3, 50)]
    assert results[0] == results[1] == results[2]
    assert results[0]["success_rate"] == results[0]["score"] == 1
    assert results[0]["seeds"] == list(range(100_000, 100_007))
    assert len(set(results[0]["steps"])) > 1


def test_score_is_the_mean_of_each_episodes_highest_reward():
    result = evaluate(Constant([0, 0]), Hill, 4, first_seed=1, batch_size=3)
    assert result == json.loads(json.dumps(result, allow_nan=False))
    assert result["scores"] == [0.1, 0.2, 0.3, 0.4]
    assert result["successes"] == [False, True, False, True]
    assert (result["score"], result["success_rate"], result["episodes"]) == (0.25, 0.5, 4)
    assert result["score_ci95"][0] < 0.25 < result["score_ci95"][1]


def test_videos_show_whole_episodes_enlarged(tmp_path):
    result = evaluate(Winner(), DemoScene, 3, batch_size=1, videos=2, video_dir=tmp_path / "new")
    assert len(result["videos"]) == 2
    for path, seed, steps in zip(result["videos"], result["seeds"], result["steps"], strict=False):
        with av.open(path) as video:
            assert video.streams.video[0].codec_context.name == "h264"
            frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        assert np.shape(frames) == (steps + 1, 384, 384, 3)
        start = DemoScene().reset(seed=seed)[0]["image"]
        assert np.abs(frames[0][2::4, 2::4].astype(int) - start).mean() < 4


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (Constant([0, 0], ["wrist"]), {}, "reads wrist, but the environment gives only agent_pos"),
        (Constant([0, 0, 0]), {}, r"shape \(2, 3\), but the environments take \(2, 2\)"),
        (Constant([np.nan, 0]), {}, "step 0 of seed 1 .* diverged"),
        (Constant([0, 0]), {"batch_size": 0}, "at least 1"),
        (Constant([0, 0]), {"video_dir": "unused"}, "renders nothing"),
    ],
)
def test_mismatches_are_explained(policy, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(policy, Hill, 2, first_seed=1, **options)


@pytest.mark.parametrize("successes", [0, 1, 37, 50])
def test_wilson_interval_matches_scipy(successes):
    expected = stats.binomtest(successes, 50).proportion_ci(method="wilson")
    assert wilson_interval(successes, 50) == pytest.approx(list(expected))


def test_mean_interval_matches_scipy():
    values = [0.2, 0.9, 0.4, 1.5]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values) == pytest.approx(list(expected))
    assert mean_interval([0.5]) is None


def test_an_environment_that_ignores_its_seed_is_refused():
    class Deaf(DemoScene):
        def reset(self, seed=None):
            return super().reset(seed=0)

    still = SimpleNamespace(inputs=["agent_pos"], reset=list, act=lambda seen: seen["agent_pos"])
    with pytest.raises(InputError, match="ignores reset"):
        evaluate(still, Deaf, episodes=2)
