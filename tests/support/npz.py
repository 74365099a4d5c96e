"""NPZ episodes that are each known by a number, and quick commands on them."""

import numpy as np

from support.commands import overrides, stage
from support.frames import painted_frames
from trackpolicy.datasets.store import EpisodeStore

QUICK = [
    *("tracker=none", "encoder=none", "policy=regression", "logger=csv", "policy.width=8"),
    *("data.batch_size=4", "data.horizon=4", "policy.n_action_steps=2", "data.val_batches=1"),
    *("eval.episodes=0", "trainer.max_steps=2", "trainer.accelerator=cpu", "inputs=[state]"),
]


def recording(number, steps=6):
    action, state = np.random.default_rng(number).normal(size=(2, steps, 2)).astype(np.float32)
    action[0, 0] = number
    return {"actions": action, "state": state, "image": painted_frames([number] * steps)}


def save(path, number, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **recording(number) | more)
    return path


def save_some(folder, count=4):
    for number in range(count):
        save(folder / f"e{number}.npz", number)
    return folder


def held(store):
    """The number of each recording, by id."""
    return {episode.id: int(episode.array("action")[0, 0]) for episode in EpisodeStore(store)}


def ingested(*words, code=0):
    """Prepares `data` into `store`, in the working folder."""
    assert stage("preprocess", "source=data", "store=store", "tracker=none", *words) == code
    return held("store") if code in (0, 3) else None


def fit(*words, code=0, **values):
    places = {"source": "data", "store": "store", "run_dir": "run"} | values
    assert stage("train", *QUICK, *overrides(*words, **places)) == code
