"""The figures of docs/benchmarks.md: python -m benchmarks.deployment PART --out DIR

`server` and `onnx` time calls, so run nothing beside them. DIR keeps the trained runs.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

os.environ["OMP_NUM_THREADS"] = "1"  # before PyTorch reads it

from functools import partial

import numpy as np

from benchmarks.speed.pages import publish, table
from trackpolicy.demo.scene import FPS, DemoScene
from trackpolicy.pipeline import configure, evaluate, train
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import ControlLoop, RemotePolicy

DELAY, JITTER = 0.15, 0.05  # seconds
STARTS = range(100_000, 100_100)
AT_ONCE = 8  # episodes


def trained(out, name, *words):
    if not (out / name / "policy").exists():
        train(configure(*words, f"run_dir={out / name}", "logger=csv", "eval.episodes=0"))
    return out / name / "policy"


def demo(out, name="demo", *words):
    return trained(out, name, "task=demo", "policy.tracks=auxiliary", f"store={out}/store", *words)


@contextmanager
def served(folder):
    command = [sys.executable, "-m", "trackpolicy.cli", "serve", folder, "--port", "0"]
    command += ["--max-connections", str(2 * AT_ONCE)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stdout if "Serving on" in line).split()[-1]
        finally:
            server.terminate()


def milliseconds(*calls, repeats=200):
    """The median of each, taking turns."""
    times = [[] for _ in calls]
    for _ in range(repeats):
        for own, call in zip(times, calls, strict=True):
            start = time.perf_counter()
            call()
            own.append(1000 * (time.perf_counter() - start))
    return [median(own) for own in times]


def limits(out):
    run, rows = f"run_dir={demo(out).parent}", []
    for enabled in ("false", "true"):
        words = [run, "eval.episodes=500", "eval.videos=0", f"policy.limits.enabled={enabled}"]
        rows.append(f"{evaluate(configure(*words)).metrics['success_rate']:.1%}")
    return "{} without the limits and {} with them".format(*rows)


def arm(out):
    """It needs GR00T's pick-and-place sample, under TRACKPOLICY_TEST_DATA."""
    source = Path(os.environ["TRACKPOLICY_TEST_DATA"], "lerobot/v2-picknplace")
    words = [f"source={source}", f"store={out}/arm_store", f"run_dir={out}/arm", "recipe=arm"]
    words += ["trainer.max_steps=300", "data.image_size=[64,64]", "data.batch_size=16"]
    found = train(configure(*words, "logger=csv")).metrics["open_loop"]
    ours, theirs = (found["jumps"][whose]["p95"] for whose in ("policy", "recorded"))
    joints = [name for name in theirs if name not in found["idle_dimensions"]]
    print("95th percentiles of a step:", {name: (ours[name], theirs[name]) for name in joints})
    errors = [found[f"{name}_error"] for name in ("action", "mean_action", "state", "idle")]
    row = ["Mean error", *(f"{e:.3f}" for e in (*errors, *found["blanked_error"].values()))]
    header = ["", "The policy", "The mean action", "Holding the state", "Idle joints"]
    return table([*header, "Camera blanked"], [row])


def server(out):
    rng, source = np.random.default_rng(0), out / "two_cameras"
    source.mkdir(parents=True, exist_ok=True)
    frames = rng.integers(256, size=(8, 224, 224, 3), dtype=np.uint8)
    arrays = {"state": rng.random((8, 7)), "action": rng.random((8, 7))}
    if not (source / "0.npz").exists():
        np.savez(source / "0.npz", front=frames, wrist=frames, **arrays)
    words = [f"source={source}", f"store={out}/two_cameras_store", "recipe=arm", "encoder=cnn"]
    folder = trained(out, "wide", *words, "trainer.max_steps=1", "data.batch_size=2")
    policy = load_policy(folder)
    history = policy.example()
    step = {key: values[0, 0] for key, values in history.items()}
    with served(folder) as url, RemotePolicy(url) as remote:
        local, whole = milliseconds(lambda: policy.predict(history), lambda: remote.infer(step))
    return f"{whole:.1f} ms through the server and {local:.1f} ms as `predict`"


class Delayed(RemotePolicy):
    def __init__(self, url, delay, seed):
        super().__init__(url)
        self._delay, self._random = delay, random.Random(seed)

    def infer(self, observation):
        time.sleep(self._delay and self._delay + self._random.uniform(-JITTER, JITTER))
        return super().infer(observation)


class Waiting:
    """The usual loop: ask, wait, and run the chunk's first actions."""

    def __init__(self, policy):
        self._policy, self._steps, self._planned, self._last = policy, [], [], None

    def step(self, seen):
        self._steps.append(seen)
        if not self._planned:
            message = {key: np.stack([step[key] for step in self._steps]) for key in seen}
            reply, self._steps = self._policy.infer(message | {"previous_action": self._last}), []
            self._planned = list(reply["actions"][: self._policy.metadata["n_action_steps"]])
        self._last = self._planned.pop(0)
        return self._last


def episode(url, kind, delay, seed):
    """The scene runs on the wall's clock, and repeats the last action while none comes."""
    scene = DemoScene()
    seen, _ = scene.reset(seed=seed)
    with Delayed(url, delay, seed) as policy:
        loop, ticks, idle = kind(policy), 0, 0
        action, start = loop.step(seen), time.monotonic()
        while True:
            seen, _, terminated, truncated, info = scene.step(action)
            ticks += 1
            if terminated or truncated:
                return info["is_success"], ticks / FPS, idle / ticks
            time.sleep(max(0, start + ticks / FPS - time.monotonic()))
            fresh = loop.step(seen)
            while time.monotonic() >= start + (ticks + 1) / FPS and not (terminated or truncated):
                seen, _, terminated, truncated, info = scene.step(action)
                ticks, idle = ticks + 1, idle + 1
            if terminated or truncated:
                return info["is_success"], ticks / FPS, idle / ticks
            action = fresh


def delay(out):
    cases = {
        "No delay, waiting for each reply": (Waiting, 0),
        "Delayed, `ControlLoop`": (ControlLoop, DELAY),
        "Delayed, waiting for each reply": (Waiting, DELAY),
    }
    rows = []
    with served(demo(out)) as url, ThreadPoolExecutor(AT_ONCE) as pool:
        for name, case in cases.items():
            results = pool.map(lambda seed, case=case: episode(url, *case, seed), STARTS)
            won, seconds, idle = np.mean([*results], axis=0)
            rows.append([name, f"{won:.0%}", f"{seconds:.2f}", f"{idle:.0%}"])
    return table(["Loop", "Success", "Seconds an episode", "Steps without an action"], rows)


def onnx(out):
    import onnxruntime

    from trackpolicy.policy.deploy.graph import Noise
    from trackpolicy.policy.deploy.onnx import write_onnx

    options, rows = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = 1
    for head in ("flow", "diffusion", "bc", "regression"):
        policy = load_policy(demo(out, head, f"policy={head}", "trainer.max_steps=200"))
        write_onnx(policy, file := out / f"{head}.onnx")
        session, gaps = onnxruntime.InferenceSession(file, options), []
        for seed in STARTS[:20]:
            seen, _ = DemoScene().reset(seed=seed)
            history = {k: np.stack([seen[k]] * policy.n_obs_steps)[None] for k in policy.inputs}
            with Noise() as noise:
                chunk = policy.predict(history, seed=seed)
            fed = history | ({"noise": np.stack(noise.drawn)} if noise.drawn else {})
            gaps.append(np.abs(session.run(None, fed)[0] - chunk).max())
        times = milliseconds(partial(session.run, None, fed), partial(policy.predict, history))
        rows.append([f"`{head}`", f"{max(gaps):.0e}", *(f"{each:.1f}" for each in times)])
    return table(["`policy=`", "Largest difference", "ONNX Runtime, ms", "PyTorch, ms"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (limits, arm, server, delay, onnx)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(text := parts[name](arguments.out.resolve()))
        publish({f"deployment-{name}": text})
