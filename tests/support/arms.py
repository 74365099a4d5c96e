"""A made-up arm with one dimension of every kind, policies for it, and a server."""

import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from support.commands import overrides, stage
from support.stores import camera, ingest
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.policy.remote.server import open_server
from trackpolicy.policy.remote.session import Session

ACTION = ["lift", "pan", "idle", "gripper", "speed", "roll"]
STATE = ["pan", "load", "lift", "idle", "roll"]
SMALL = [
    *("task=custom", "recipe=arm", "encoder=cnn", "logger=csv", "trainer.accelerator=cpu"),
    *("trainer.max_steps=2", "data.batch_size=8", "policy.width=16", "policy.head.width=16"),
    *("data.val_batches=1", "eval.episodes=0", "optimizer.warmup_steps=1"),
]


def wrap(angles):
    return (angles + np.pi) % (2 * np.pi) - np.pi


def arm_episode(seed, steps=40):
    """The state reaches each command one step later. The roll hovers about pi."""
    rng = np.random.default_rng(seed)
    waves = np.sin(np.arange(steps + 1)[:, None] * 0.2 + rng.uniform(0, 6.3, 5))
    lift, pan, load, speed, roll = waves.T
    own = {"lift": lift + 2, "pan": pan / 2, "load": load, "idle": np.full_like(lift, 0.7)}
    own |= {"gripper": np.where(speed > 0, 3.0, -3.0), "speed": speed}
    own["roll"] = wrap(np.pi + 0.3 * roll)
    action, state = (np.stack([own[n] for n in names], 1, dtype="f4") for names in (ACTION, STATE))
    frames = rng.integers(256, size=(steps, 24, 32, 3), dtype=np.uint8)
    arrays = {"action": action[1:], "state": state[:-1]}
    columns = {"action": ACTION, "state": STATE}
    return SourceEpisode(steps, {"front": camera(frames)}, arrays, columns, fps=10)


def fit_arm(store, run_dir, *words, code=0):
    assert stage("train", *SMALL, *overrides(*words, store=store, run_dir=run_dir)) == code
    return run_dir


@pytest.fixture(scope="module")
def arm_store(tmp_path_factory):
    return ingest([*map(arm_episode, range(5))], tmp_path_factory.mktemp("arm") / "store")


@pytest.fixture(scope="module")
def arm_run(arm_store):
    """Hardly trained, so that its actions are wild."""
    words = ["policy=flow", "policy.head.steps=2", "data.n_obs_steps=2", "normalize.multiplier=0.1"]
    return fit_arm(arm_store.path, arm_store.path.with_name("run"), *words)


def observations(episode):
    """Each step, without a batch axis."""
    pairs = zip(episode.frames("front"), episode.array("state"), strict=True)
    return [{"front": frame, "state": state} for frame, state in pairs]


def stacked(steps):
    return {key: np.stack([step[key] for step in steps]) for key in steps[0]}


@contextmanager
def serving(policy, renamed=None, client=None, **options):
    """Yields its address, on loopback."""
    with open_server(partial(Session, policy, renamed, client), port=0, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
