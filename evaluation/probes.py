"""What a policy pays attention to, found by changing one thing in held-out episodes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trackpolicy.datasets.spec.fields import INSTRUCTION
from trackpolicy.evaluation.kinds import GRIPPER, Kind
from trackpolicy.evaluation.reach import Column, can_reach, reach
from trackpolicy.evaluation.recorded import ResampledEpisode, grasp_step, variation, waypoints
from trackpolicy.policy import Policy

Step = dict[str, np.ndarray]

_SHOWS = 0.7  # the correlation from which a column of the state shows a gripper


class Probes:
    """`others` are episodes to compare with, as a rule those that the policy was trained on."""

    def __init__(
        self, policy: Policy, kinds: Mapping[str, Kind], others: Sequence[ResampledEpisode]
    ) -> None:
        assert policy.limits.envelope
        self._policy, self._kinds, self._envelope = policy, kinds, policy.limits.envelope
        self._others, self._main = others, next(iter(kinds.values()))
        self._places = np.array([waypoints(each, kinds, self._envelope) for each in others])
        self._cameras = [key for key in policy.inputs if others[0].is_camera(key)]
        self._arrays = [
            key
            for key in policy.inputs
            if key not in (*self._cameras, *policy.depth_maps, INSTRUCTION)
        ]
        self._grippers = self._gripper_columns()

    def __call__(
        self, episodes: Sequence[ResampledEpisode], acted: Sequence[np.ndarray]
    ) -> dict[str, Any]:
        """`acted` has what the policy did in each, unchanged: (T, A)."""
        counts = [len(each) for each in acted]
        result: dict[str, Any] = {}
        for name, change in (("cameras", self._other_scene), ("instruction", self._other_words)):
            if (share := self._dependence(name)) is not None:
                changed = [self._act(change(*pair)) for pair in zip(episodes, counts, strict=True)]
                result[name] = {
                    "variation": share,
                    "error": self._error(acted, episodes),
                    "swapped_error": self._error(changed, episodes),
                }
        if grasping := [
            (e, n) for e, n in zip(episodes, counts, strict=True) if self._works(e.actions)
        ]:
            worked = [self._works(self._act(self._gripper_held(e, n))) for e, n in grasping]
            result["gripper"] = {"recorded": len(grasping), "worked": sum(worked)}
        if grasping and can_reach(self._kinds, self._envelope):
            result["reach"] = [
                reach(self._fresh(), each, self._besides(each), self._kinds, self._grippers)
                for each, _ in grasping
            ]
        return result

    def _dependence(self, name: str) -> float | None:
        """How far the demonstrations vary without that input. None if there is none to swap."""
        texts = np.array([each.instruction for each in self._others])
        known = np.array([self._start(each) for each in self._others])
        if name == "instruction":
            return variation(self._places, known) if len({*texts} - {""}) > 1 else None
        if len(self._others) < 2 or not self._others[0].episode.cameras:
            return None
        return variation(self._places, np.hstack([known, texts[:, None] == np.unique(texts)]))

    def _start(self, episode: ResampledEpisode) -> np.ndarray:
        return np.concatenate([[0.0], *(episode.array(key)[0].ravel() for key in self._arrays)])

    def _other_scene(self, episode: ResampledEpisode, count: int) -> Iterator[Step]:
        """With the frames of the episode that goes furthest elsewhere, at the same progress."""
        own = waypoints(episode, self._kinds, self._envelope)
        gaps = np.linalg.norm(self._places - own, axis=2).max(axis=1)
        is_alike = np.array([each.instruction == episode.instruction for each in self._others])
        other = self._others[np.lexsort([gaps, is_alike & (gaps > 0)])[-1]]
        theirs, reached, frames = other.observations(self._cameras, len(other)), -1, Step()
        for number, step in enumerate(self._steps(episode, count)):
            while reached < number * len(other) // count:
                frames, reached = next(theirs), reached + 1
            yield step | frames

    def _other_words(self, episode: ResampledEpisode, count: int) -> Iterator[Step]:
        text = next(
            o.instruction for o in self._others if o.instruction not in ("", episode.instruction)
        )
        return (step | {INSTRUCTION: np.array([text])} for step in self._steps(episode, count))

    def _gripper_held(self, episode: ResampledEpisode, count: int) -> Iterator[Step]:
        """A policy that only repeats the gripper's state would seem to work it."""
        firsts = {key: episode.array(key)[0].ravel() for key, _ in self._grippers}
        for step in self._steps(episode, count):
            step |= {key: step[key].copy() for key in firsts}
            for key, column in self._grippers:
                step[key].reshape(-1)[column] = firsts[key][column]
            yield step

    def _gripper_columns(self) -> dict[Column, tuple[int, np.ndarray]]:
        """For each gripper, the column that is most like it, and the line from it to that."""
        actions, found = np.vstack([each.actions for each in self._others]), {}
        columns = {
            (key, number): values
            for key in self._arrays
            for number, values in enumerate(
                np.vstack([e.array(key).reshape(len(e), -1) for e in self._others]).T
            )
            if np.ptp(values) > 0
        }
        own = self._kinds[GRIPPER].dimensions if GRIPPER in self._kinds and columns else []
        for dimension in (number for number in own if np.ptp(actions[:, number]) > 0):
            wanted = actions[:, dimension]
            alike = {c: abs(np.corrcoef(wanted, values)[0, 1]) for c, values in columns.items()}
            if alike[best := max(alike, key=alike.__getitem__)] > _SHOWS:
                found[best] = dimension, np.polyfit(wanted, columns[best], 1)
        return found

    def _works(self, actions: np.ndarray) -> bool:
        return grasp_step(actions, actions[0], self._kinds, self._envelope) is not None

    def _besides(self, episode: ResampledEpisode) -> list[ResampledEpisode]:
        return [each for each in self._others if each is not episode]

    def _steps(self, episode: ResampledEpisode, count: int) -> Iterator[Step]:
        return episode.observations(list(self._policy.inputs), count)

    def _fresh(self) -> Policy:
        policy = self._policy.clone()
        policy.limits.observations = "ignore"
        return policy

    def _act(self, steps: Iterator[Step]) -> np.ndarray:
        return np.vstack([*map(self._fresh().act, steps)]).astype(float)

    def _error(self, acted: Sequence[np.ndarray], episodes: Sequence[ResampledEpisode]) -> float:
        recorded = [each.actions[-len(own) :] for own, each in zip(acted, episodes, strict=True)]
        return float(self._main.distances(np.vstack(acted), np.vstack(recorded)).mean())
