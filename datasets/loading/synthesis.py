"""New windows out of a few demonstrations.

Ten demonstrations show ten places of an object, and never a mistake. Blending covers the places
between them, and perturbing shows the way back to the demonstrated path. From far off it, the task
must also wait: a gripper that closes on time closes on nothing.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice, pairwise
from typing import Any, Final, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.statistics import align, unexplained
from trackpolicy.datasets.spec.data_spec import Embodiment
from trackpolicy.datasets.spec.fields import Window
from trackpolicy.datasets.spec.rotations import Rotations
from trackpolicy.datasets.windows import WindowDataset

_PARTNERS = 9  # episodes that one is blended with
_ALIKE = 2.5  # deviations by which the steps of a blend may differ
_FEWEST_TO_FIT = 6
_ACTIONS: Final = ("action", "previous_action")
_FIT_EPISODES = 100
_CONTROLLED = 0.6  # the share of a state's change that actions must explain
_SETTLES = 0.3  # a state that closes this share of a gap by itself in a chunk follows a target
_DETOURS = 0.3  # the share of windows
_STALL = 0.3  # deviations of the state off the path, at which the pace has fallen to 1/e
_STATE_WEIGHT = 0.5  # beside the actions, in aligning two episodes


@dataclass
class Synthesis:
    warp: bool = False  # move whole demonstrations with their points. It replaces the three below
    workspace: list[Any] | None = None  # for that, the hand's lowest and highest position
    blend: float = 0.0  # how far a window moves towards, or away from, the same moment elsewhere
    route_gap: float | None = 0.5  # of the paths' deviation: two that are further apart never blend
    perturb: float = 0.0  # deviation of noise on the state, as a share of its own
    detour: float = 0.0  # the same in some windows, where the task waits for the way back


# It changes in place a window that was read at these indices.
Synthesize = Callable[[Window, np.ndarray, np.random.Generator], None]


class Dynamics(NamedTuple):
    """How A action columns control S state columns, from a linear fit."""

    deviation: np.ndarray  # (S,) of the states that are controlled, and 0 for the others
    correction: np.ndarray  # (S, A): the change to a chunk that undoes one of the state by its end
    steered: np.ndarray  # bool (S,): the state adds actions up, rather than settling on them
    velocities: np.ndarray  # bool (A,): the actions that it adds up


class Synthesizer:
    def __init__(
        self,
        windows: WindowDataset,
        settings: Synthesis,
        state: list[str],
        rotations: Rotations,
        robot: Embodiment,
    ) -> None:
        """`state` names the arrays that are the robot's own, and `rotations` are the action's."""
        if settings.blend and (windows.fields.cameras or windows.withheld.any()):
            raise InputError(
                "data.synthesis.blend moves points, state and actions, and can move neither frames "
                "nor episodes without actions. Set it to 0."
            )
        self._windows, self._settings, self._state = windows, settings, state
        self._rotations, self._robot = rotations, robot

    def __call__(self, window: Window, indices: np.ndarray, rng: np.random.Generator) -> None:
        """Change in place the `window` that was read at `indices`."""
        window["obs"] = self._robot.unwrap(window["obs"])
        if self._settings.blend:
            self._blend(window, indices, rng)
        if (self._settings.perturb and self._state) or self._settings.detour:
            self._perturb(window, indices, rng)

    def _blend(self, window: Window, indices: np.ndarray, rng: np.random.Generator) -> None:
        """Moving by two partners' differences spans a plane, which one alone would not."""
        own = [*window["obs"].values(), *(window[key] for key in _ACTIONS)]
        changes = [np.zeros_like(values) for values in own]
        for _ in range(2):
            partners = self._partners[
                indices, rng.integers(self._partners.shape[1], size=len(indices))
            ]
            other = self._windows.batch(partners)
            # Halfway between two spellings of one rotation lies quite another.
            actions = (self._rotations.nearest(other[key], window[key]) for key in _ACTIONS)
            theirs = [*self._robot.unwrap(other["obs"]).values(), *actions]
            share = rng.uniform(-0.6, 1, len(indices)).astype(np.float32) * self._settings.blend
            for change, a, b in zip(changes, own, theirs, strict=True):
                change += ((b - a).T * share).T
        for values, change in zip(own, changes, strict=True):
            values += change

    def _perturb(self, window: Window, indices: np.ndarray, rng: np.random.Generator) -> None:
        deviation, correction, steered, velocities = self._dynamics
        size = len(indices)
        draws = rng.normal(size=(size, len(deviation))) * rng.uniform(0, 2, (size, 1))
        noise = draws * (deviation * self._settings.perturb)
        changes = noise @ correction
        if self._settings.detour:
            if not velocities.any():
                raise InputError(
                    "data.synthesis.detour needs actions that are velocities of the state, and "
                    "these demonstrations show none. Set it to 0."
                )
            far = rng.random(size) < _DETOURS
            offsets = draws[far] * steered * self._settings.detour
            pace = np.exp(-np.square(offsets / _STALL).sum(axis=1))
            chunks = window["action"][:, self._windows.n_obs_steps - 1 :]
            chunks[far] = self._held_back(chunks[far], indices[far], pace)
            noise[far] = offsets * deviation
            changes[far] = noise[far] @ correction * velocities
        window["action"] += changes[:, None]
        for key in self._state:
            values = window["obs"][key]
            own, noise = np.split(noise, [values[0, 0].size], axis=1)
            values += own.reshape(size, 1, *values.shape[2:])

    def _held_back(self, chunks: np.ndarray, indices: np.ndarray, pace: np.ndarray) -> np.ndarray:
        """`chunks` (B, T, A) at `pace` (B,) from 0 to 1. At 0, velocities are zero, and the other
        actions are those of two chunks ago, so a gripper that had just closed opens again."""
        first, velocities = self._windows.first_window, self._dynamics.velocities
        steps = (pace[:, None] * np.arange(chunks.shape[1])).round().astype(int)
        slow = np.take_along_axis(chunks, steps[..., None], axis=1)
        back = ((1 - pace) * 2 * self._windows.horizon * self._windows.stride).round().astype(int)
        earlier = np.maximum(indices - back, first[np.searchsorted(first, indices, "right") - 1])
        undone = self._actions[earlier] - self._actions[indices]
        return np.where(velocities, slow * pace[:, None, None], slow + undone[:, None])

    @cached_property
    def _actions(self) -> np.ndarray:
        """(windows, A): each one's present action."""
        now = self._windows.n_obs_steps - 1
        return np.vstack([window["action"][:, now] for window in self._whole_episodes()])

    def _whole_episodes(self) -> Iterator[Window]:
        windows = copy.copy(self._windows)
        windows.fields, windows.tracks = replace(windows.fields, cameras={}), None
        for start, stop in pairwise(windows.first_window):
            window = windows.batch(np.arange(start, stop))
            yield window | {"obs": self._robot.unwrap(window["obs"])}

    def _episodes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each episode's states (T, S) and actions (T, A), for those windows that have actions."""
        for window in self._whole_episodes():
            now = [window["obs"][key][:, -1] for key in self._state]
            actions = window["action"][:, self._windows.n_obs_steps - 1]
            states = [each.reshape(len(each), math.prod(each.shape[1:])) for each in now]
            acts = window["action_dims"].any(axis=1)
            yield np.hstack([actions[:, :0], *states])[acts], actions[acts]

    @cached_property
    def _partners(self) -> np.ndarray:
        """(windows, K): the same moment in other episodes. The window itself, if none is alike."""
        episodes = list(self._episodes())
        states, actions = (
            np.vstack(each).std(axis=0) + 1e-6 for each in zip(*episodes, strict=True)
        )
        steps = [np.hstack([s / states * _STATE_WEIGHT, a / actions]) for s, a in episodes]
        first, count = self._windows.first_window, min(_PARTNERS, len(steps) - 1)
        table = np.tile(np.arange(first[-1])[:, None], max(count, 1))
        for number, others in self._alike(steps, episodes):
            own = steps[number]
            for column, other in zip(range(count), cycle(others[:count])):
                matched = align(own, steps[other])
                alike = np.linalg.norm(own - steps[other][matched], axis=1) < _ALIKE
                table[first[number] : first[number + 1], column][alike] = (
                    first[other] + matched[alike]
                )
        return table

    def _alike(
        self, steps: list[np.ndarray], episodes: list[tuple[np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[int, list[int]]]:
        """For each episode, the others that have its instruction, objects and route, next first."""
        gap = math.inf if self._settings.route_gap is None else self._settings.route_gap
        tasks, scenes = defaultdict(list), []
        for number, window in enumerate(self._whole_episodes()):
            scenes.append([values[:1, -1].ravel() for values in window["obs"].values()])
            if len(steps[number]) and number not in self._windows.marks:
                shown = tuple(
                    v.any(axis=(0, 1)).tobytes() for v in window.get("visible", {}).values()
                )
                tasks[self._windows.records[number].instruction, shown].append(number)
        for own in tasks.values():
            paths = []
            for number in own:  # at the moments of the first episode
                states, actions = episodes[number]
                path = states if states.size else actions
                paths.append(path[align(steps[own[0]], steps[number])])
            causes = [np.array(each) for each in zip(*(scenes[n] for n in own), strict=True)]
            for place, is_alike in enumerate(same_routes(np.array(paths), causes, gap)):
                later_first = np.roll(np.arange(len(own)), -place)[1:]
                yield own[place], [own[other] for other in later_first if is_alike[other]]

    @cached_property
    def _dynamics(self) -> Dynamics:
        """By this fit, velocities are corrected and absolute targets stay as they are."""
        span, rows = self._windows.horizon * self._windows.stride, []
        for states, actions in islice(self._episodes(), _FIT_EPISODES):
            totals = np.cumsum(np.vstack([0 * actions[:1], actions]), axis=0)
            means = (totals[span:-1] - totals[: -span - 1]) / span
            rows.append((means, states[:-span], states[span:] - states[:-span]))
        means, starts, moves = (np.vstack(each).astype(float) for each in zip(*rows, strict=True))
        effects, drifts = np.zeros((means.shape[1], starts.shape[1])), np.zeros(starts.shape[1])
        if len(means) <= means.shape[1] + starts.shape[1]:
            return Dynamics(drifts, effects.T, drifts > 0, np.zeros(len(effects), bool))
        action_scale, state_scale = (each.std(axis=0) + 1e-9 for each in (means, starts))
        controls = (means - means.mean(axis=0)) / action_scale
        for column, (start, move) in enumerate(zip(starts.T, moves.T, strict=True)):
            inputs = np.column_stack([controls, (start - start.mean()) / state_scale[column]])
            target = (move - move.mean()) / state_scale[column]
            fit = np.linalg.lstsq(inputs, target)[0]
            if np.var(target - inputs @ fit) < (1 - _CONTROLLED) * np.var(target):
                strong = np.abs(fit[:-1]) > 0.3 * np.abs(fit[:-1]).max()
                effects[:, column], drifts[column] = fit[:-1] * strong, fit[-1]
        correction = -(1 + drifts)[:, None].clip(0, 1) * np.linalg.pinv(effects, rcond=0.05)
        added_up = (effects != 0) & (drifts > -_SETTLES)
        return Dynamics(
            state_scale * effects.any(axis=0),
            correction / state_scale[:, None] * action_scale,
            np.any(added_up, axis=0),
            np.any(added_up, axis=1),
        )


def same_routes(paths: np.ndarray, scenes: list[np.ndarray], gap: float) -> Iterator[np.ndarray]:
    """For each of N `paths` (N, T, S), which others differ from it only as their scenes do.

    `scenes` has each input's first step (N, D). Blending takes paths to be linear in those, so a
    path that a linear fit misses in a way of its own has gone another way. Of a few paths,
    which any fit would match, those differ that bend to opposite sides between their ends.
    """
    if can_fit := len(paths) >= _FEWEST_TO_FIT:
        causes = np.hstack([each / (np.linalg.norm(each.std(axis=0)) + 1e-6) for each in scenes])
        left = unexplained(causes, paths.reshape(len(paths), -1)).reshape(paths.shape)
    else:
        left = paths - np.linspace(paths[:, 0], paths[:, -1], paths.shape[1], axis=1)
    size = np.linalg.norm(paths.std(axis=(0, 1)))
    for own in left:
        is_near = np.quantile(np.linalg.norm(left - own, axis=2), 0.8, axis=1) <= gap * (
            size + 1e-9
        )
        yield is_near if can_fit else is_near | ((left * own).sum(axis=(1, 2)) > 0)
