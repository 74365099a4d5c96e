"""Closed-loop evaluation: a policy acts in many environments at once."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import cv2
import gymnasium
import numpy as np
from tqdm import tqdm

from trackpolicy.common.errors import InputError
from trackpolicy.evaluation.metrics import mean_interval, wilson_interval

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
) -> dict[str, Any]:
    """Run one episode from each seed, counting up from `first_seed`, and return JSON values.

    The score is the mean of each episode's highest reward. An episode succeeds if its environment
    ever reports `is_success`. Given a `video_dir`, the first `videos` episodes are filmed.
    """
    if episodes < 1 or batch_size < 1:
        raise InputError(
            f"Evaluation needs episodes and batch_size of at least 1, not {episodes} and "
            f"{batch_size}."
        )
    seeds = list(range(first_seed, first_seed + episodes))
    filmed = seeds[: max(videos, 0)] if video_dir else []
    rollouts: list[_Rollout] = []
    paths = []
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(make_env())) for _ in seeds[:batch_size]]
        progress = stack.enter_context(
            tqdm(total=episodes, desc="Evaluating", unit="episode", disable=None, miniters=0)
        )
        for first in range(0, episodes, batch_size):
            batch = [
                _Rollout(env, seed, filmed=seed in filmed)
                for env, seed in zip(envs, seeds[first:], strict=False)
            ]
            for finished in _run(policy, batch):
                progress.set_postfix(step=max(rollout.steps for rollout in batch), refresh=False)
                progress.update(finished)
            if video_dir:
                paths += [one.save_video(Path(video_dir)) for one in batch if one.filmed]
            rollouts += batch

    scores = [rollout.score for rollout in rollouts]
    successes = [rollout.success for rollout in rollouts]
    return {
        "score": fmean(scores),
        "score_ci95": mean_interval(scores),
        "success_rate": fmean(successes),
        "success_rate_ci95": wilson_interval(sum(successes), episodes),
        "episodes": episodes,
        "seeds": seeds,
        "scores": scores,
        "successes": successes,
        "steps": [rollout.steps for rollout in rollouts],
        "videos": [str(path) for path in paths],
    }


@dataclass
class _Rollout:
    """One episode in progress."""

    env: gymnasium.Env
    seed: int
    filmed: bool
    steps: int = 0
    score: float = -np.inf
    success: bool = False
    done: bool = False
    frames: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._see(self.env.reset(seed=self.seed)[0])

    def step(self, action: np.ndarray) -> None:
        if not np.isfinite(action).all():
            raise InputError(
                f"The policy's action at step {self.steps} of seed {self.seed} is {action}. "
                "Its training has probably diverged: look at the loss, and lower the learning rate."
            )
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        self.score = max(self.score, float(reward))
        self.success |= bool(info.get("is_success", False))
        self.done = terminated or truncated
        self._see(observation)

    def save_video(self, folder: Path) -> Path:
        from trackpolicy.datasets.video import write_video

        path = folder / f"seed_{self.seed}.mp4"
        folder.mkdir(parents=True, exist_ok=True)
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


def _run(policy: Actor, batch: list[_Rollout]) -> Iterator[int]:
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
            batch[row].step(actions[row])
        yield sum(batch[row].done for row in running)
