"""Open-loop evaluation: predicted against recorded actions, for robots that have no simulator.

The policy sees the recorded observations, so its errors never compound. A low error is necessary
for success, and not enough.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.datasets.store import Episode
from trackpolicy.policy import Policy

_CHUNKS_AT_ONCE = 16
_PLOT_COLUMNS = 2


@dataclass(frozen=True)
class HeldOut:
    """Episodes, and how they are shown to a policy."""

    episodes: Sequence[Episode]
    aliases: Mapping[str, str]  # stored names by the policy's
    stride: int = 1  # stored steps to one of the policy's
    angles: Sequence[int] = ()  # action dimensions that wrap at ±π


def evaluate_open_loop(policy: Policy, data: HeldOut, plots: int, plot_dir: Path) -> dict[str, Any]:
    """Mean absolute errors in the action's own units, as JSON values.

    Beside each stands the error of repeating the last recorded action, which a policy should beat.
    """
    policy = policy.for_stored_frames()
    errors, holding_errors = [], []
    paths: list[Path] = []
    for episode in data.episodes:
        recorded, predicted, held = _follow(policy, episode, data)
        errors.append(_distance(predicted, recorded, data.angles))
        holding_errors.append(_distance(held, recorded, data.angles))
        names = policy.columns.get("action") or [str(n) for n in range(recorded.shape[1])]
        if len(paths) < plots:
            paths.append(plot_dir / f"episode_{len(paths)}.png")
            _plot(paths[-1], episode.id, names, recorded, predicted, policy.n_action_steps)
    error, holding = (np.concatenate(each).mean(axis=0) for each in (errors, holding_errors))
    return {
        "action_error": float(error.mean()),
        "action_error_by_dimension": dict(zip(names, error.tolist(), strict=True)),
        "holding_error": float(holding.mean()),
        "holding_error_by_dimension": dict(zip(names, holding.tolist(), strict=True)),
        "episodes": [episode.id for episode in data.episodes],
        "steps": sum(map(len, errors)),
        "plots": [str(path) for path in paths],
    }


def _follow(policy: Policy, episode: Episode, data: HeldOut) -> tuple[np.ndarray, ...]:
    """Recorded, predicted and held actions (T, A), with a new chunk whenever `act` would plan."""
    steps = np.arange(0, len(episode), data.stride)
    actions = episode.array(data.aliases.get("action", "action")).reshape(len(episode), -1)[steps]
    latency, executed = policy.n_latency_steps, policy.n_action_steps
    if len(steps) <= latency:
        raise InputError(f"Episode {episode.id} is shorter than the policy's latency. Exclude it.")
    nows = np.arange(0, len(steps) - latency, executed)
    before = actions[np.maximum(nows + latency - 1, 0)]
    chunks = []
    for group in np.array_split(np.arange(len(nows)), math.ceil(len(nows) / _CHUNKS_AT_ONCE)):
        seen = steps[np.maximum(nows[group, None] + np.arange(1 - policy.n_obs_steps, 1), 0)]
        history = {key: _read(episode, data.aliases.get(key, key), seen) for key in policy.inputs}
        chunks.append(policy.predict(history, previous_action=before[group])[:, :executed])
    recorded = actions[latency:]
    predicted = np.concatenate(chunks).reshape(-1, recorded.shape[1])
    return recorded, predicted[: len(recorded)], before.repeat(executed, axis=0)[: len(recorded)]


def _read(episode: Episode, key: str, steps: np.ndarray) -> np.ndarray:
    if key in episode.cameras:
        frames = episode.frames(key, steps.ravel())
        return frames.reshape(*steps.shape, *frames.shape[1:])
    if key == "instruction" and key not in episode.keys:
        return np.full(steps.shape, episode.instruction or "")
    return episode.array(key)[steps]


def _distance(first: np.ndarray, second: np.ndarray, angles: Sequence[int]) -> np.ndarray:
    difference = first.astype(np.float64) - second
    difference[:, angles] = (difference[:, angles] + np.pi) % (2 * np.pi) - np.pi
    return np.abs(difference)


def _plot(
    path: Path,
    title: str,
    names: list[str],
    recorded: np.ndarray,
    predicted: np.ndarray,
    chunk: int,
) -> None:
    from matplotlib.figure import Figure

    rows = math.ceil(len(names) / _PLOT_COLUMNS)
    figure = Figure(figsize=(11, 0.8 + 1.6 * rows), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    figure.supxlabel("step", fontsize=10)
    steps = np.arange(len(recorded), dtype=float)
    gaps = np.arange(chunk, len(steps), chunk)  # so that each chunk is a line of its own
    for number, name in enumerate(names):
        axes = figure.add_subplot(rows, _PLOT_COLUMNS, number + 1)
        axes.plot(steps, recorded[:, number], color="0.25", label="recorded")
        line = (np.insert(values, gaps, np.nan) for values in (steps, predicted[:, number]))
        axes.plot(*line, ".-", color="tab:orange", markersize=3, label="predicted")
        axes.set_title(name, fontsize=9, loc="left", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    with atomic_file(path) as draft:
        figure.savefig(draft, dpi=100)
