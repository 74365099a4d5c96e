"""Runs on the defaults, but with a tiny network, on episodes that are given as arrays."""

import numpy as np

from support.stores import camera, ingest
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.spec.data_spec import Embodiment
from trackpolicy.datasets.spec.schema import Schema
from trackpolicy.pipeline import configure, train
from trackpolicy.policy import load_policy

QUICK = [
    *("task=custom", "logger=csv", "trainer.accelerator=cpu", "trainer.max_steps=2"),
    *("tracker=none", "data.batch_size=16", "policy.width=32", "policy.head.width=32"),
    *("policy.head.depth=1", "data.val_batches=1", "optimizer.warmup_steps=1", "eval.videos=0"),
]
ANY_ROBOT = Embodiment(Schema({}, {}, False, []), {})
LEARNS = ["policy=regression", "optimizer.lr=1e-2", "trainer.max_steps=120"]


def waves(seed, steps=40, width=2):
    """Smooth motion (steps + 1, width) within -1 and 1."""
    rng = np.random.default_rng(seed)
    phases = np.arange(steps + 1)[:, None] * rng.uniform(0.1, 0.2, width) + rng.uniform(0, 7, width)
    return np.sin(phases)


def following(path):
    """The arrays of a robot whose state reaches each command one step later."""
    return {"state": path[:-1], "action": path[1:]}


def episode(arrays, names=None, **fields):
    """Arrays of four axes are cameras. `names` are the columns of each array that they fit."""
    cameras = {key: camera(values) for key, values in arrays.items() if values.ndim == 4}
    vectors = {key: v.astype(np.float32) for key, v in arrays.items() if key not in cameras}
    columns = {key: names for key, v in vectors.items() if names and v.shape[1:] == (len(names),)}
    return SourceEpisode(len(arrays["action"]), cameras, vectors, columns, fps=10, **fields)


def run_on(episodes, folder, *words):
    """Trains on a new store in `folder`."""
    store = ingest(list(episodes), folder / "store").path
    return train(configure(*QUICK, f"store={store}", f"run_dir={folder / 'run'}", *words))


def policy_of(episodes, folder, *words):
    return load_policy(run_on(episodes, folder, "eval.episodes=0", *words).policy_path)


def acted(policy, arrays):
    """Its actions (T, A) when it is shown an episode."""
    policy.reset()
    steps = range(len(arrays["action"]))
    return np.vstack([policy.act({key: arrays[key][[t]] for key in policy.inputs}) for t in steps])
