import json
import shutil
import sys

import numpy as np
import pytest
import torch
import zarr

from support.commands import run, train
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.spec.batch import make_batch
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.policy import load_policy

RELATIVE = ("data.actions.mode=relative", "data.actions.state=state")


@pytest.fixture(scope="module")
def exported(store, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    words = ("augment=standard", "augment.jpeg_quality=95", "data.image_size=[24,28]", *RELATIVE)
    assert train("trainer.max_steps=3", *words, store=store, run_dir=run_dir) == 0
    return run_dir / "policy"


@pytest.fixture(scope="module")
def raw(source):
    """The source's rows from `first` on, as a batch of one history."""
    data = zarr.open_group(source, mode="r")["data"]
    return lambda first, count: {k: data[k][first : first + count][None] for k in ("img", "state")}


def step(history):
    return {key: values[:, -1] for key, values in history.items()}


def test_an_export_describes_itself_and_holds_no_track_head(exported):
    policy = load_policy(exported)
    assert policy.inputs == {"img": (24, 48, 3), "state": (2,)} and policy.fps == 10
    assert sorted(file.name for file in exported.iterdir()) == [
        "config.json",
        "model.safetensors",
        "verdict.json",
    ]
    assert b"track_heads" not in (exported / "model.safetensors").read_bytes()


def test_loading_imports_neither_the_store_nor_a_reader(exported):
    script = f"""
import sys
from trackpolicy.policy import load_policy
load_policy({str(exported)!r})
print(*sys.modules)
"""
    modules = run([sys.executable, "-c", script]).split()
    assert "trackpolicy.policy.networks.mlp" in modules
    heavy = ("store", "sources", "video", "loading")
    assert not [
        m for m in modules if m.startswith(tuple(f"trackpolicy.datasets.{n}" for n in heavy))
    ]
    assert not {"zarr", "numcodecs", "h5py", "av", "hydra", "lightning"} & {*modules}


def test_a_raw_observation_becomes_the_tensors_that_training_saw(exported, store, raw):
    policy = load_policy(exported)
    spec = policy.network.spec
    windows = WindowDataset(EpisodeStore(store), 2, 4, inputs=spec.fields, episodes=["episode_1"])
    batch = Batches(spec, [windows], [1], 12, seed=0, training=False)[0]
    now = torch.tensor(raw(8, 1)["state"][0, 0])
    (number,) = (batch.obs["state"][:, -1] == now).all(dim=1).nonzero()[0]
    seen = []
    policy.network.trunk.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))

    policy.predict(raw(7, 2))
    policy.network.sample(batch, torch.Generator())

    torch.testing.assert_close(seen[0][0], seen[1][number])
    live = make_batch(spec, 0, policy.window(raw(7, 2)))
    assert torch.equal(live.obs["img"][0], batch.obs["img"][number])


def test_act_plays_out_the_chunks_that_predict_gives(exported, raw):
    policy = load_policy(exported)
    first = {key: values.repeat(2, axis=1) for key, values in raw(3, 1).items()}
    chunk = policy.predict(first)

    actions = [policy.act(step(raw(row, 1))) for row in (3, 4, 5)]

    assert chunk.shape == (1, 3, 2) and chunk.dtype == np.float32
    np.testing.assert_array_equal(np.stack(actions[:2], axis=1), chunk[:, :2])
    assert not np.array_equal(actions[2], chunk[:, 2])  # it looked again
    policy.reset()
    np.testing.assert_array_equal(policy.act(step(raw(3, 1))), actions[0])


@pytest.mark.parametrize("mode", ["relative", "delta"])
def test_act_undoes_the_action_transform(trained, raw, mode):
    policy = load_policy(
        trained(
            f"data.actions.mode={mode}", "data.actions.state=state", "policy.limits.enabled=false"
        )
        / "policy"
    )
    policy.network.sample = lambda batch, generator: torch.ones(1, 4, 2)
    observation = step(raw(3, 1))

    moves = [(policy.act(observation) - observation["state"]).mean() for _ in range(4)]

    assert moves == pytest.approx([1, 1, 1, 1] if mode == "relative" else [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o: {"img": o["img"]}, r"lacks \['state'\]"),
        (lambda o: o | {"img": o["img"][0]}, r"'img' has shape \(24, 48, 3\), not \(batch, "),
        (lambda o: o | {"state": np.zeros((1, 3))}, r"not \(batch, 2\)"),
        (lambda o: o | {"img": o["img"] / 255}, "Give frames as uint8"),
        (lambda o: o | {"state": o["state"] * np.nan}, "'state' holds NaN"),
        (lambda o: o | {"state": np.zeros((2, 2))}, "different batch sizes"),
    ],
)
def test_a_bad_observation_is_explained(exported, raw, change, message):
    with pytest.raises(InputError, match=message):
        load_policy(exported).act(change(step(raw(3, 1))))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(format_version=99), "Upgrade trackpolicy"),
        (lambda config: config["network"]["head"].update(_target_="os.system"), "allow_targets"),
        (lambda config: config["network"].update(_target_="torch.nn.Identity"), "allow_targets"),
        (lambda config: config["network"].update(width=7), "is damaged"),
    ],
)
def test_a_policy_that_cannot_be_trusted_is_refused(exported, tmp_path, change, message):
    folder = shutil.copytree(exported, tmp_path / "policy")
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        load_policy(folder)


@pytest.mark.gpu
def test_a_policy_acts_alike_on_a_gpu(exported, raw):
    chunks = [load_policy(exported, device).predict(raw(7, 2)) for device in ("cpu", "cuda")]
    np.testing.assert_allclose(*chunks, atol=1e-2)
