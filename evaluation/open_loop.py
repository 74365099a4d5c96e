"""Open-loop evaluation: predicted against recorded actions, for robots that have no simulator.

The policy sees the recorded observations, so its errors never compound. A low error is necessary
for success, and not enough.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.envelope import STILL, Envelope
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION
from trackpolicy.datasets.spec.rotations import Rotations
from trackpolicy.datasets.store import Episode
from trackpolicy.evaluation.plots import plot_actions
from trackpolicy.policy import Policy


@dataclass(frozen=True)
class HeldOut:
    """Episodes, and how they are shown to a policy."""

    episodes: Sequence[Episode]
    aliases: Mapping[str, str]  # stored names by the policy's
    stride: int = 1  # stored steps to one of the policy's
    angles: Sequence[int] = ()  # action dimensions that wrap at ±π

    def stored(self, key: str) -> str:
        return self.aliases.get(key, key)


class _Followed(NamedTuple):
    """Actions (T, A) for one episode."""

    recorded: np.ndarray
    acted: np.ndarray
    baselines: dict[str, np.ndarray]
    blanked: dict[str, np.ndarray]  # by the camera that was black


def evaluate_open_loop(policy: Policy, data: HeldOut, plots: int, plot_dir: Path) -> dict[str, Any]:
    """What `act` gives, as mean absolute errors in the action's own units, in JSON values."""
    envelope = policy.limits.envelope
    rotations = envelope.rotations if envelope else Rotations(data.angles)
    followed = [_follow(policy.for_stored_frames(), episode, data) for episode in data.episodes]
    recorded = np.vstack([each.recorded for each in followed])
    names = policy.columns.get(ACTION) or [str(n) for n in range(recorded.shape[1])]
    idle = envelope.idle if envelope else np.ptp(recorded, axis=0) == 0

    def errors(guesses: list[np.ndarray]) -> np.ndarray:
        return np.abs(rotations.nearest(np.vstack(guesses), recorded) - recorded).mean(axis=0)

    def jumps(episodes: list[np.ndarray]) -> np.ndarray:
        steps = np.vstack([rotations.nearest(a[1:], a[:-1]) - a[:-1] for a in episodes])
        return np.abs(steps) if len(steps) else np.zeros((1, len(names)))

    def named(values: np.ndarray) -> dict[str, float]:
        return dict(zip(names, values.tolist(), strict=True))

    acted = [each.acted for each in followed]
    error, result = errors(acted), dict[str, Any]()
    baselines = {k: errors([f.baselines[k] for f in followed]) for k in followed[0].baselines}
    for name, values in {"action_error": error, **baselines}.items():
        result |= {name: float(values.mean()), f"{name}_by_dimension": named(values)}
    paths = [plot_dir / f"episode_{number}.png" for number in range(min(plots, len(followed)))]
    shown = np.flatnonzero(~idle | (error > STILL) | idle.all())
    for path, episode, each in zip(paths, data.episodes, followed, strict=False):
        lines = each.recorded[:, shown], rotations.nearest(each.acted, each.recorded)[:, shown]
        plot_actions(path, episode.id, [names[n] for n in shown], *lines, policy.n_action_steps)
    return result | {
        "moving_error": float(error[~idle].mean()) if not idle.all() else None,
        "idle_error": float(error[idle].mean()) if idle.any() else None,
        "idle_dimensions": [names[number] for number in np.flatnonzero(idle)],
        "blanked_error": {
            camera: float(errors([each.blanked[camera] for each in followed]).mean())
            for camera in followed[0].blanked
        },
        "jumps": {
            whose: {"largest": named(s.max(axis=0)), "p95": named(np.quantile(s, 0.95, axis=0))}
            for whose, s in (
                ("policy", jumps(acted)),
                ("recorded", jumps([each.recorded for each in followed])),
            )
        },
        "episodes": [episode.id for episode in data.episodes],
        "steps": len(recorded),
        "plots": [str(path) for path in paths],
    }


def _follow(policy: Policy, episode: Episode, data: HeldOut) -> _Followed:
    _check_columns(policy, episode, data)
    steps = np.arange(0, len(episode), data.stride)
    actions = episode.array(data.stored(ACTION)).reshape(len(episode), -1)[steps].astype(float)
    if (count := len(steps) - policy.n_latency_steps) <= 0:
        raise InputError(f"Episode {episode.id} is shorter than the policy's latency. Exclude it.")
    steps = steps[:count]
    cameras = [key for key in policy.inputs if data.stored(key) in episode.cameras]
    arrays = {k: _read(episode, data.stored(k), steps) for k in policy.inputs if k not in cameras}
    streams = [episode.stream(data.stored(camera), steps.tolist()) for camera in cameras]
    actors = {None: policy} | {camera: policy.another() for camera in cameras}
    for camera, actor in actors.items():
        watches = camera is None and policy.limits.observations != "ignore"
        actor.limits.observations = "warn" if watches else "ignore"
    acted: dict[str | None, Any] = {camera: [] for camera in actors}
    for number, *frames in zip(range(count), *streams, strict=True):
        seen = {key: values[number, None] for key, values in arrays.items()}
        seen |= {camera: frame[None] for camera, frame in zip(cameras, frames, strict=True)}
        for camera, actor in actors.items():
            black = {camera: np.zeros_like(seen[camera])} if camera else {}
            acted[camera].append(actor.act(seen | black)[0])
    planned_at = np.arange(count) // policy.n_action_steps * policy.n_action_steps
    baselines = {"holding_error": actions[np.maximum(planned_at + policy.n_latency_steps - 1, 0)]}
    if envelope := policy.limits.envelope:
        baselines |= _fair_baselines(envelope, {k: v[planned_at] for k, v in arrays.items()}, count)
    blanked = {camera: np.array(acted[camera], float) for camera in cameras}
    return _Followed(actions[-count:], np.array(acted[None], float), baselines, blanked)


def _fair_baselines(
    envelope: Envelope, inputs: dict[str, np.ndarray], count: int
) -> dict[str, np.ndarray]:
    """Unlike holding the last recorded action, they know no more than the policy does."""
    mean = np.tile(envelope.mean, (count, 1))
    state = {"state_error": envelope.pose(inputs, mean)} if envelope.followed.any() else {}
    return {"mean_action_error": mean, **state}


def _read(episode: Episode, key: str, steps: np.ndarray) -> np.ndarray:
    if key == INSTRUCTION and key not in episode.keys:
        return np.full(steps.shape, episode.instruction or "")
    return episode.array(key)[steps]


def _check_columns(policy: Policy, episode: Episode, data: HeldOut) -> None:
    for key, columns in policy.columns.items():
        if (theirs := list(episode.columns.get(data.stored(key)) or columns)) != columns:
            raise InputError(
                f"In episode {episode.id}, {key!r} has the columns {theirs}, but the policy has "
                f"{columns}. Evaluate it on a store of its own robot."
            )
    width, own = episode.array(data.stored(ACTION))[0].size, len(policy.limits.low)
    if width != own:
        raise InputError(
            f"Episode {episode.id} has actions of {width} numbers, but the policy gives {own}. "
            "Evaluate it on a store of its own robot."
        )
