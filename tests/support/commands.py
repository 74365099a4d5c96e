"""Running the product's commands, in this process or in their own."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import zarr

from support.frames import painted_frames
from trackpolicy.cli import main

ROOT = Path(__file__).parents[2]
TRACKPOLICY = [str(Path(sys.executable).with_name("trackpolicy"))]
TRAIN_PY = [sys.executable, str(ROOT / "train.py")]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
_PATHS = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(_PATHS)}

# A network and batches so small that a step takes milliseconds.
TINY = [
    *("data.batch_size=4", "data.horizon=4", "policy.n_action_steps=2", "policy.width=16"),
    *("policy.head.width=16", "policy.head.depth=1", "policy.encoder.channels=4"),
    *("policy.encoder.points=2", "trainer.accelerator=cpu", "optimizer.warmup_steps=30"),
]


def overrides(*words, **values):
    return [*map(str, words), *(f"{key}={value}" for key, value in values.items())]


def stage(verb, *words):
    """A command in this process. Returns the exit code."""
    return main([verb, *map(str, words)])


def train(*words, after=(), **values):
    """A tiny run in this process. Returns the exit code."""
    return stage("train", *TINY, *overrides(*words, **{"logger": "csv"} | values), *after)


def start(argv, **options):
    return subprocess.Popen(
        list(map(str, argv)),
        env=os.environ | ENVIRONMENT | options.pop("env", {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, code=0):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def run(argv, code=0, **options):
    return finish(start(argv, **options), code)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def torchrun(ranks):
    return [*TORCHRUN, f"--nproc-per-node={ranks}", f"--master-port={free_port()}"]


def write_replay_buffer(path, lengths, nan_at=None):
    """Diffusion Policy's layout. Frames show their row, and the action is a wave over the rows."""
    rows = np.arange(sum(lengths))
    state = np.column_stack([np.sin(rows / 5), np.cos(rows / 7)]).astype(np.float32)
    action = state * 2 + 1
    if nan_at is not None:
        action[nan_at] = np.nan
    frames = painted_frames(len(rows), (24, 48)) if len(rows) else np.zeros((0, 24, 48, 3), "u1")
    root = zarr.open_group(path, mode="w", zarr_format=2)
    for name, values in {"img": frames, "state": state, "action": action}.items():
        root.create_array(f"data/{name}", data=values)
    root.create_array("meta/episode_ends", data=np.cumsum(lengths, dtype=np.int64))
    return path
