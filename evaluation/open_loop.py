"""Open-loop evaluation: predicted against recorded actions, for robots that have no simulator.

The policy sees the recorded observations, so its errors never compound. A low error is necessary
for success, and not enough.
"""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.envelope import STILL
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.evaluation.kinds import GRIPPER, Kind, kinds_of
from trackpolicy.evaluation.plots import plot_actions
from trackpolicy.evaluation.probes import Probes
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.evaluation.waypoints import waypoint_errors
from trackpolicy.policy import Policy
from trackpolicy.policy.deploy.limits import ObservationWarning

_PROBED = 10  # episodes
_SLIGHT = 0.1  # of the largest step of its kind: a dimension that hardly moved is allowed this


class _Followed(NamedTuple):
    """Actions (T, A) for one episode."""

    recorded: np.ndarray
    guesses: dict[str, np.ndarray]  # the policy's and the baselines', by the name of their error
    blanked: dict[str, np.ndarray]  # by the camera that was black
    fault: str | None  # the first

    @property
    def acted(self) -> np.ndarray:
        return self.guesses["action_error"]


def evaluate_open_loop(
    policy: Policy,
    episodes: Sequence[ResampledEpisode],
    demonstrations: Sequence[ResampledEpisode],
    plots: int,
    plot_dir: Path,
) -> dict[str, Any]:
    """What `act` gives in `episodes`, in JSON values. `demonstrations` were trained on."""
    policy = policy.for_stored_frames()
    envelope, rotations = policy.limits.envelope, policy.rotations
    followed = [_follow(policy.clone(), episode) for episode in episodes]
    recorded, acted = np.vstack([each.recorded for each in followed]), [f.acted for f in followed]
    names = policy.columns.get(ACTION) or [str(n) for n in range(recorded.shape[1])]
    idle = envelope.idle if envelope else np.ptp(recorded, axis=0) == 0
    kinds = kinds_of(names, envelope) if envelope else {}

    def errors(guesses: list[np.ndarray]) -> np.ndarray:
        return np.abs(rotations.nearest(np.vstack(guesses), recorded) - recorded).mean(axis=0)

    def jumps(paths: list[np.ndarray]) -> np.ndarray:
        return np.abs(
            np.vstack([*map(rotations.steps, paths)]) if max(map(len, paths)) > 1 else 0 * paths[0]
        )

    def named(values: np.ndarray) -> dict[str, float]:
        return dict(zip(names, values.tolist(), strict=True))

    error, result = errors(acted), dict[str, Any]()
    for name in followed[0].guesses:
        values = errors([each.guesses[name] for each in followed])
        result |= {name: float(values.mean()), f"{name}_by_dimension": named(values)}
    paths = [plot_dir / f"episode_{number}.png" for number in range(min(plots, len(followed)))]
    shown = np.flatnonzero(~idle | (error > STILL) | idle.all())
    for path, episode, each in zip(paths, episodes, followed, strict=False):
        truth = rotations.nearest(each.recorded, rotations.centre(each.recorded))
        lines = truth[:, shown], rotations.nearest(each.acted, truth)[:, shown]
        plot_actions(
            path, episode.episode.id, [names[n] for n in shown], *lines, policy.n_action_steps
        )
    steps = {"policy": jumps(acted), "recorded": jumps([each.recorded for each in followed])}
    if kinds:
        shown_steps = jumps([each.actions for each in (*episodes, *demonstrations)])
        result["largest_jump"] = _largest_jump(steps["policy"], shown_steps, kinds, names)
        probes = Probes(policy, kinds, demonstrations or episodes)
        result |= probes(episodes[:_PROBED], acted[:_PROBED]) | waypoint_errors(policy, episodes)
    pairs = list(zip(episodes, followed, strict=True))
    return result | {
        "by_kind": _by_kind(followed, kinds),
        "by_instruction": {
            text: {
                "episodes": [e.episode.id for e, _ in pairs if e.instruction == text],
                "by_kind": _by_kind([f for e, f in pairs if e.instruction == text], kinds),
            }
            for text in sorted({episode.instruction for episode in episodes})
        },
        "moving_error": float(error[~idle].mean()) if not idle.all() else None,
        "idle_error": float(error[idle].mean()) if idle.any() else None,
        "idle_dimensions": [names[number] for number in np.flatnonzero(idle)],
        "blanked_error": {
            camera: float(errors([each.blanked[camera] for each in followed]).mean())
            for camera in followed[0].blanked
        },
        "jumps": {
            whose: {"largest": named(s.max(axis=0)), "p95": named(np.quantile(s, 0.95, axis=0))}
            for whose, s in steps.items()
        },
        "faults": {episode.episode.id: each.fault for episode, each in pairs if each.fault},
        "episodes": [episode.episode.id for episode in episodes],
        "steps": len(recorded),
        "plots": [str(path) for path in paths],
    }


def _by_kind(followed: list[_Followed], kinds: Mapping[str, Kind]) -> dict[str, Any]:
    """Mean distances, of the policy and of each baseline."""
    recorded = np.vstack([each.recorded for each in followed])
    guesses = {name: np.vstack([f.guesses[name] for f in followed]) for name in followed[0].guesses}
    return {
        name: {"unit": kind.unit}
        | {whose: float(kind.distances(own, recorded).mean()) for whose, own in guesses.items()}
        for name, kind in kinds.items()
    }


def _largest_jump(
    ours: np.ndarray, theirs: np.ndarray, kinds: Mapping[str, Kind], names: list[str]
) -> dict[str, Any]:
    """The one that is furthest beyond the demonstrations' steps. Both are (T, A)."""
    ours, theirs, ratios = ours.max(axis=0), theirs.max(axis=0), np.zeros(len(names))
    for name, (own, *_) in kinds.items():
        if name != GRIPPER or len(kinds) == 1:  # it may well close at once
            ratios[own] = ours[own] / np.maximum(theirs[own], _SLIGHT * theirs[own].max() + 1e-9)
    worst = int(ratios.argmax())
    figures = {"policy": ours[worst], "recorded": theirs[worst], "ratio": ratios[worst]}
    return {"dimension": names[worst]} | {name: float(value) for name, value in figures.items()}


def _follow(policy: Policy, episode: ResampledEpisode) -> _Followed:
    _check_columns(policy, episode)
    actions, keys, envelope = episode.actions, list(policy.inputs), policy.limits.envelope
    if (count := len(episode) - policy.n_latency_steps) <= 0:
        raise InputError(
            f"Episode {episode.episode.id} is shorter than the policy's latency. Exclude it."
        )
    blind = {camera: policy.clone() for camera in keys if episode.is_camera(camera)}
    for actor in blind.values():
        actor.limits.observations = "ignore"
    policy.limits.observations = "ignore" if policy.limits.observations == "ignore" else "warn"
    acted, faults, blanked = [], list[str](), {camera: list[np.ndarray]() for camera in blind}
    with warnings.catch_warnings(action="ignore", category=ObservationWarning):
        for step, seen in enumerate(episode.observations(keys, count)):
            acted.append(policy.act(seen))
            if envelope:  # it was the recorded actions that drove this robot
                policy.is_driven = envelope.moves(actions[None, step:][:, : policy.n_planned_steps])
            faults += policy.faults.values()
            for camera, actor in blind.items():
                blanked[camera].append(actor.act(seen | {camera: np.zeros_like(seen[camera])}))
    planned_at = np.arange(count) // policy.n_action_steps * policy.n_action_steps
    guesses = {
        "action_error": np.vstack(acted).astype(float),
        "holding_error": actions[np.maximum(planned_at + policy.n_latency_steps - 1, 0)],
    }
    if envelope:  # unlike the last, these know no more than the policy
        mean = guesses["mean_action_error"] = np.tile(envelope.mean, (count, 1))
        if envelope.followed.any() or envelope.velocities:
            inputs = {key: episode.array(key)[planned_at] for key in keys if key not in blind}
            resting = np.where(np.isin(range(mean.shape[1]), envelope.velocities), 0, mean)
            guesses["state_error"] = envelope.pose(inputs, resting)
    black = {camera: np.vstack(some).astype(float) for camera, some in blanked.items()}
    return _Followed(actions[-count:], guesses, black, next(iter(faults), None))


def _check_columns(policy: Policy, recorded: ResampledEpisode) -> None:
    episode = recorded.episode
    for key, columns in policy.columns.items():
        if (theirs := list(episode.columns.get(recorded.stored(key)) or columns)) != columns:
            raise InputError(
                f"In episode {episode.id}, {key!r} has the columns {theirs}, but the policy has "
                f"{columns}. Evaluate it on a store of its own robot."
            )
    if (width := recorded.actions.shape[1]) != (own := len(policy.limits.low)):
        raise InputError(
            f"Episode {episode.id} has actions of {width} numbers, but the policy gives {own}. "
            "Evaluate it on a store of its own robot."
        )
