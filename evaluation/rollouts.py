"""Closed-loop evaluation: a policy acts in many environments at once."""

import hashlib
import multiprocessing
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import cv2
import gymnasium
import numpy as np
from tqdm import tqdm

from trackpolicy.common.errors import InputError
from trackpolicy.evaluation.metrics import mean_interval, wilson_interval
from trackpolicy.policy.deploy.limits import ObservationWarning

_VIDEO_SIDE = 384  # smaller frames are enlarged to about this


class Actor(Protocol):
    """The part of a loaded policy that a rollout uses."""

    @property
    def inputs(self) -> Collection[str]: ...

    def reset(self) -> None: ...

    def act(self, observation: dict[str, np.ndarray], /) -> np.ndarray: ...


def evaluate(
    policy: Actor,
    make_env: Callable[[], gymnasium.Env],
    episodes: int,
    first_seed: int = 100_000,
    batch_size: int = 50,
    videos: int = 4,
    video_dir: Path | None = None,
    stop_at_success: bool = False,
    workers: int = 0,
    stop_at_fault: bool = False,
) -> dict[str, Any]:
    """Run one episode from each seed, counting up from `first_seed`, and return JSON values.

    The score is the mean of each episode's highest reward. An episode succeeds if its environment
    ever reports `is_success`. Given a `video_dir`, the first `videos` episodes are filmed.
    `stop_at_fault` ends an episode where the policy warns of its observation, as a robot would.
    """
    if episodes < 1 or batch_size < 1:
        raise InputError(
            f"Evaluation needs episodes and batch_size of at least 1, not {episodes} and "
            f"{batch_size}."
        )
    seeds = list(range(first_seed, first_seed + episodes))
    filmed = seeds[: max(videos, 0)] if video_dir else []
    batches = [seeds[first : first + batch_size] for first in range(0, episodes, batch_size)]
    work = partial(_roll_out, policy, make_env, filmed, video_dir, stop_at_success, stop_at_fault)
    with tqdm(total=episodes, desc="Evaluating", unit="episode", disable=None, miniters=0) as bar:
        if workers:  # a batch is the same wherever it runs, so the result is too
            shares = np.array_split(np.arange(len(batches)), min(workers, len(batches)))
            context = multiprocessing.get_context("spawn")  # a fork breaks OpenGL and CUDA
            with ProcessPoolExecutor(len(shares), context, _start_worker) as pool:
                rollouts = []
                for some in pool.map(work, ([batches[n] for n in share] for share in shares)):
                    rollouts += some
                    bar.update(len(some))
        else:
            rollouts = work(batches, bar.update)

    scores, successes, steps, paths, starts, faults = map(list, zip(*rollouts, strict=True))
    if episodes > 1 and len({*starts}) == 1:
        raise InputError(
            f"All {episodes} episodes began alike, so the environment ignores reset(seed=), and an "
            "interval would mean nothing. Seed it in a wrapper, or give eval.episodes=1."
        )
    lists = {"seeds": seeds, "scores": scores, "successes": successes, "steps": steps}
    return pooled([lists | {"faults": faults, "videos": [str(path) for path in paths if path]}])


def pooled(results: Collection[dict[str, Any]]) -> dict[str, Any]:
    """The figures of all the episodes of `results` together."""
    names = ("seeds", "scores", "successes", "steps", "faults", "videos")
    lists = {name: [value for result in results for value in result[name]] for name in names}
    scores, successes = lists["scores"], lists["successes"]
    return {
        "score": fmean(scores),
        "score_ci95": mean_interval(scores),
        "success_rate": fmean(successes),
        "success_rate_ci95": wilson_interval(sum(successes), len(successes)),
        "episodes": len(scores),
        **lists,
    }


class _Outcome(NamedTuple):
    score: float
    success: bool
    steps: int
    video: Path | None
    start: str  # identifies the first observation
    fault: str | None  # the first that the policy found in an observation


def _roll_out(
    policy: Actor,
    make_env: Callable[[], gymnasium.Env],
    filmed: Collection[int],
    video_dir: Path | None,
    stop_at_success: bool,
    stop_at_fault: bool,
    batches: list[list[int]],
    on_finished: Callable[[int], object] = int,
) -> list[_Outcome]:
    """`batches` hold seeds."""
    outcomes = []
    with (
        ExitStack() as stack,
        warnings.catch_warnings(action="ignore", category=ObservationWarning),
    ):
        envs = [stack.enter_context(closing(make_env())) for _ in batches[0]]
        for seeds in batches:
            pairs = zip(envs, seeds, strict=False)
            batch = [_Rollout(env, seed, seed in filmed, stop_at_success) for env, seed in pairs]
            for finished in _run(policy, batch, stop_at_fault):
                on_finished(finished)
            for one in batch:
                video = one.save_video(Path(video_dir)) if video_dir and one.filmed else None
                outcomes.append(
                    _Outcome(one.score, one.success, one.steps, video, one.start, one.fault)
                )
    return outcomes


def _start_worker() -> None:
    import torch

    torch.set_num_threads(1)
    cv2.setNumThreads(0)


@dataclass
class _Rollout:
    """One episode in progress."""

    env: gymnasium.Env
    seed: int
    filmed: bool
    stop_at_success: bool
    steps: int = 0
    score: float = 0.0
    success: bool = False
    done: bool = False
    fault: str | None = None
    frames: list[np.ndarray] = field(default_factory=list)
    overlays: list[np.ndarray] = field(default_factory=list)  # with the policy's points, if any

    def __post_init__(self) -> None:
        self._see(self.env.reset(seed=self.seed)[0])
        seen = b"".join(np.asarray(value).tobytes() for value in self.observation.values())
        self.start = hashlib.sha256(seen).hexdigest()

    def step(self, action: np.ndarray) -> None:
        if not np.isfinite(action).all():
            raise InputError(
                f"The policy's action at step {self.steps} of seed {self.seed} is {action}. "
                "Its training has probably diverged: look at the loss, and lower the learning rate."
            )
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        self.score = float(reward) if self.steps == 1 else max(self.score, float(reward))
        self.success |= bool(info.get("is_success", False))
        self.done = terminated or truncated or (self.success and self.stop_at_success)
        self._see(observation)

    def save_video(self, folder: Path) -> Path:
        from trackpolicy.datasets.video import write_video

        path = folder / f"seed_{self.seed}.mp4"
        folder.mkdir(parents=True, exist_ok=True)
        self.frames = self.overlays or self.frames
        zoom = max(1, _VIDEO_SIDE // max(self.frames[0].shape[:2]))
        enlarged = (
            cv2.resize(frame, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST_EXACT)
            for frame in self.frames
        )
        write_video(path, enlarged, self.env.metadata.get("render_fps", 10))
        self.frames.clear()
        return path

    def _see(self, observation: dict[str, np.ndarray]) -> None:
        self.observation = observation
        if self.filmed:
            self.frames.append(np.array(self._picture()))

    def _picture(self) -> Any:
        """What the policy's first camera sees, or else the environment's own rendering."""
        for value in map(np.asarray, self.observation.values()):
            if value.dtype == np.uint8 and value.shape[2:] == (3,):
                return value
        if (picture := self.env.render()) is None:
            raise InputError(
                "The environment has no camera and renders nothing. "
                "Give it render_mode='rgb_array', or ask for no videos."
            )
        return picture


def _run(policy: Actor, batch: list[_Rollout], stop_at_fault: bool) -> Iterator[int]:
    """Step the batch to its end, yielding how many episodes each step finishes.

    Finished episodes keep their row, since the policy holds a history for each.
    """
    if missing := [name for name in policy.inputs if name not in batch[0].observation]:
        raise InputError(
            f"The policy reads {', '.join(missing)}, but the environment gives only "
            f"{', '.join(batch[0].observation)}. Evaluate it on the task it was trained for."
        )
    expected = (len(batch), *(batch[0].env.action_space.shape or ()))
    policy.reset()
    while running := [row for row, rollout in enumerate(batch) if not rollout.done]:
        actions = policy.act(
            {name: np.stack([one.observation[name] for one in batch]) for name in policy.inputs}
        )
        if actions.shape != expected:
            raise InputError(
                f"The policy gives actions of shape {actions.shape}, but the environments take "
                f"{expected}. Evaluate it on the task it was trained for."
            )
        for row in running:
            if batch[row].filmed and getattr(policy, "points", None):
                batch[row].overlays.append(policy.live_points.picture(row))  # type: ignore
            faults = policy.faults_of(row) if hasattr(policy, "faults_of") else []
            batch[row].fault = batch[row].fault or next(iter(faults), None)
            if faults and stop_at_fault:
                batch[row].done = True
            else:
                batch[row].step(actions[row])
            if batch[row].done and getattr(policy, "points", None):
                policy.live_points.ended.add(row)  # type: ignore
        yield sum(batch[row].done for row in running)
