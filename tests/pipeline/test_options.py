"""Each option, from the command line to the value that it must have in training."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support import probe
from support.frames import read_indices
from support.runs import checkpoint, metric
from support.stores import camera, counting_episode, ingest
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.pipeline import configure, train
from trackpolicy.policy import load_policy

STEPS, EPISODES = 10, 5  # step t of episode e shows and holds the number 100 * e + t
BASE = [
    *("network._target_=support.probe.Probe", "logger=csv", "eval.episodes=0", "data.horizon=4"),
    *("policy.n_action_steps=1", "trainer.max_steps=1", "trainer.accelerator=cpu"),
    *("data.split.val_ratio=0", "data.val_batches=0", f"data.batch_size={STEPS * EPISODES}"),
    *("trainer.precision=32-true", "trainer.log_every_n_steps=1", "tracks.name=known"),
    "data.actions.mode=absolute",
]


def episode(number):
    """With a grey camera, and six points of which the first moves a pixel a step to the right."""
    xy = np.tile(np.float32([[4 * n + 2, 12] for n in range(6)]), (STEPS, 1, 1))
    xy[:, 0, 0] += np.arange(STEPS)
    tracks = {"known": {"image": [Segment.whole(Tracks(xy, np.ones((STEPS, 6), bool)), "all")]}}
    made = counting_episode(STEPS, 100 * number, fps=10, tracks=tracks)
    made.cameras["grey"] = camera(np.full((STEPS, 40, 40, 3), 100, np.uint8))
    return made


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    store = ingest([episode(n) for n in range(EPISODES)], tmp_path_factory.mktemp("store")).path

    def make(*words):
        probe.seen.clear()
        places = (f"store={store}", f"run_dir={tmp_path_factory.mktemp('run')}")
        result = train(configure(*BASE, *places, *words))
        policy = load_policy(result.policy_path, allow_targets=["support.probe.Probe"])
        batches, now = list(probe.seen), probe.seen[0].obs["image"][:, -1].numpy()
        return SimpleNamespace(
            folder=result.run_dir,
            network=policy.network,
            batches=batches,
            batch=batches[0],
            now=read_indices(now),
        )

    return make


def numbers(steps=range(STEPS), episodes=range(EPISODES)):
    return sorted(100 * episode + step for episode in episodes for step in steps)


@pytest.mark.parametrize(
    ("words", "observed", "acted"),
    [
        ("", [4, 5], [4, 5, 6, 7]),
        ("data.n_obs_steps=3", [3, 4, 5], [3, 4, 5, 6]),
        ("data.n_obs_steps=1 data.horizon=2", [5], [5, 6]),
        ("data.n_latency_steps=1", [4, 5], [5, 6, 7, 8]),
        ("data.stride=2", [3, 5], [3, 5, 7, 9]),
        ("data.fps=5", [3, 5], [3, 5, 7, 9]),
    ],
)
def test_the_steps_of_a_window(run, words, observed, acted):
    result = run(*words.split())
    row = result.now.index(5)

    assert read_indices(result.batch.obs["image"][row].numpy()) == observed
    assert result.batch.obs["state"][row, :, 0].tolist() == observed
    assert result.batch.action[row].tolist() == [[1000 + step, step] for step in acted]


@pytest.mark.parametrize(
    ("words", "steps"),
    [
        ("data.pad_before=0", range(1, STEPS)),
        ("data.pad_after=0", range(STEPS - 2)),
        ("data.endings.steps=2", [*range(STEPS), 8, 8, 9, 9]),
        ("data.endings.steps=1 data.endings.repeats=2", [*range(STEPS), 9]),
    ],
)
def test_the_windows_of_an_epoch(run, words, steps):
    size = f"data.batch_size={len(steps) * EPISODES}"
    assert sorted(run(*words.split(), size).now) == numbers(steps)


@pytest.mark.parametrize("seed", [1, 42])
def test_the_split_is_the_draw_of_its_seed(run, seed):
    def draw(population, count):
        return np.random.default_rng(seed).choice(population, count, replace=False)

    kept = np.delete(range(EPISODES), draw(EPISODES, 2))
    split = (
        "data.split.rule=diffusion_policy",
        "data.split.val_ratio=0.4",
        f"data.split.seed={seed}",
    )

    assert {*run(*split).now} == {*numbers(episodes=kept)}
    assert {*run(*split, "data.split.max_train_episodes=2").now} == {
        *numbers(episodes=kept[draw(3, 2)])
    }
    result = run(*split, "data.split.action_episodes=1")
    acting = np.array(result.now)[result.batch.action_mask.any(dim=(1, 2))]
    assert {*acting} == {*numbers(episodes=kept[draw(3, 1)])} and len(acting) == len(result.now) / 2


def test_the_seed_orders_the_same_windows(run):
    first, again, other = (run(f"seed={seed}").now for seed in (0, 0, 1))
    assert first == again != other and sorted(first) == sorted(other) == numbers()


def test_inputs_and_sizes(run):
    batch = run("inputs=[image]", "data.image_size=[12,24]", "data.batch_size=3").batch
    assert {key: values.shape for key, values in batch.obs.items()} == {"image": (3, 2, 12, 24, 3)}


def test_track_targets(run):
    result = run("data.tracks.points=1", "data.tracks.horizon=2", "data.tracks.moving_weight=1e9")
    xy = result.batch.tracks["image"].xy[result.now.index(5)]

    assert xy.tolist() == [[[7, 12]], [[8, 12]], [[9, 12]]]
    assert run().batch.tracks["image"].xy.shape[1:] == (9, 16, 2)
    assert run("policy.tracks=none").batch.tracks == {}


VALUES = np.array(numbers(), float)


@pytest.mark.parametrize(
    ("words", "values", "expected"),
    [
        ("", [0, 409], [-1, 1]),
        ("normalize.non_negative=true", [0, 409], [0, 1]),
        ("normalize.multiplier=3", [0, 409], [-3, 3]),
        ("normalize=mean_std", VALUES.mean() + np.array([0, VALUES.std()]), [0, 1]),
        ("normalize=quantile", np.quantile(VALUES, [0.01, 0.99]), [-1, 1]),
        ("normalize=identity", [0, 409], [0, 409]),
    ],
)
def test_normalization(run, words, values, expected):
    network = run(*words.split()).network
    for key, column in (("state", 0), ("action", 1)):
        found = network.normalized(key, np.column_stack([values, values]))[:, column]
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_one_key_and_the_frames_are_normalized_apart(run):
    network = run("+normalize.per_key.action.multiplier=2", "normalize.images=unit").network

    np.testing.assert_allclose(network.normalized("action", [1409, 0]), [2, -2], atol=1e-4)
    np.testing.assert_allclose(network.normalized("state", [409, 0]), [1, 1], atol=1e-4)
    np.testing.assert_allclose(network.normalized("image", [0, 51, 255]), [0, 0.2, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("word", "zoom", "degrees", "shift", "brightness"),
    [
        ("augment=none", 1, 0, 0, 0),
        ("augment.shift=0.1", 1, 0, 0.1, 0),
        ("augment=standard", 0.9**-0.5, 0, (0.9**-0.5 - 1) / 2, 0.2),
        ("augment=strong", 0.9**-0.5, 5, (0.9**-0.5 - 1) / 2, 0.3),
    ],
)
def test_augmentation_fills_its_ranges(run, word, zoom, degrees, shift, brightness):
    batch = run(word, "data.batch_size=500", "data.augment_on_device=false").batch
    level = batch.obs["grey"][:, 0, 20, 20].float().mean(dim=1)
    assert (level / 100 - 1).abs().max() == pytest.approx(brightness, abs=0.02)

    positions = run(word).network.spec.augmentation.positions(
        500, (41, 41), np.random.default_rng(0)
    )
    turn = positions[:, 0, 0] + 1j * positions[:, 1, 0]
    np.testing.assert_allclose(np.abs(turn), zoom)
    assert np.abs(np.angle(turn, deg=True)).max() == pytest.approx(degrees, abs=0.1)
    assert np.abs(positions @ [20, 20, 1] - 20).max() / 41 == pytest.approx(shift, rel=0.1)


@pytest.mark.parametrize(
    ("lr", "warmup", "weight_decay", "ema_decay"),
    [(0.1, 2, 0, 0.999), (0.02, 0, 3, 0.3), (0.1, 8, 0, 0)],
)
def test_the_rate_the_decay_and_the_average(run, lr, warmup, weight_decay, ema_decay):
    options = f"lr:{lr},warmup_steps:{warmup},weight_decay:{weight_decay},ema_decay:{ema_decay}"
    folder = run(f"optimizer={{{options}}}", "trainer.max_steps=6").folder

    rising = [(step + 1) / warmup for step in range(min(warmup, 6))]
    falling = np.cos(np.linspace(0, np.pi / 2, 7 - len(rising))[:-1]) ** 2
    rates, weight, average = lr * np.array([*rising, *falling]), 1, 1
    for step, rate in enumerate(rates):
        weight = weight * (1 - rate * weight_decay) - rate  # Adam's step on a constant gradient
        average += (weight - average) * (1 - min(ema_decay, (1 + step) / (10 + step)))
    np.testing.assert_allclose(list(metric(folder, "train/lr").values()), rates, atol=1e-9)
    trained = checkpoint(folder)["state_dict"]["network.weight"]
    exported = load_file(folder / "policy/model.safetensors")["weight"]
    np.testing.assert_allclose([trained, exported], [[weight] * 2, [average] * 2], atol=1e-5)


@pytest.mark.parametrize(
    ("word", "gradient"),
    [
        ("policy.track_weight=1", [0.3, 0.4]),
        ("policy.track_weight=0.5", [0.3, 0.2]),
        ("policy.track_weight=0", [0.3, 0]),
        ("trainer.gradient_clip_val=0.1", [0.06, 0.08]),
        ("trainer.accumulate_grad_batches=3", [0.3, 0.4]),
    ],
)
def test_the_gradient_of_a_step(run, word, gradient):
    (state,) = checkpoint(run(word).folder)["optimizer_states"][0]["state"].values()
    np.testing.assert_allclose(state["exp_avg"] / (1 - 0.9), gradient, atol=1e-5)


def test_accumulated_batches_are_the_next_ones(run):
    whole = run("data.batch_size=6").batch
    pieces = run("data.batch_size=2", "trainer.accumulate_grad_batches=3").batches
    assert torch.equal(torch.cat([piece.action for piece in pieces]), whole.action)


def test_draws_repeat_each_window_with_other_noise(trained, monkeypatch):
    from trackpolicy.policy.heads.flow import FlowHead

    predict, shapes = FlowHead._predict, []

    def spy(head, embedded, chunk, time):
        shapes.append(chunk.shape)
        return predict(head, embedded, chunk, time)

    monkeypatch.setattr(FlowHead, "_predict", spy)
    trained("policy.head.draws=3", "data.val_batches=0", "eval.episodes=0")
    assert shapes == [(3, 4, 4, 2)] * 3


def test_freezing_keeps_exactly_the_named_part(trained):
    runs = trained("trainer.max_steps=0"), trained("policy.freeze=[encoder]")
    before, after = (load_file(run_dir / "policy/model.safetensors") for run_dir in runs)
    kept = {key for key in before if torch.equal(before[key], after[key])}
    assert kept == {key for key in before if ".encoder." in key} != set()
