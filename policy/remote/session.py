"""One robot's use of a policy, in the terms of openpi's messages."""

import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.spec.fields import INSTRUCTION

if TYPE_CHECKING:
    from trackpolicy.policy import Policy


class Session:
    """It has a history and live points of its own. Observations have no batch axis."""

    def __init__(self, policy: "Policy", renamed: Mapping[str, str] | None = None) -> None:
        """`renamed` gives the policy's inputs by the client's keys."""
        self._policy, self._keys = policy.clone(), {key: key for key in policy.inputs}
        for theirs, ours in (renamed or {}).items():
            if ours not in policy.inputs:
                raise InputError(
                    f"The policy has no input {ours!r}. {suggest(ours, policy.inputs)}"
                )
            self._keys[ours] = theirs
        self.metadata: dict[str, Any] = {
            "inputs": {self._keys[key]: list(shape) for key, shape in policy.inputs.items()},
            "columns": {self._keys.get(key, key): names for key, names in policy.columns.items()},
            "fps": policy.fps,
            "n_obs_steps": policy.n_obs_steps,
            "n_action_steps": policy.n_action_steps,
            "n_latency_steps": policy.n_latency_steps,
            "follows_points": policy.follows_points,
            "limits": policy.limits.to_json(),
            "verdict": policy.verdict,
        }

    def reset(self) -> None:
        self._policy.reset()

    def infer(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Each input is one step, or the steps since the last call along one more axis."""
        start, policy, given = time.perf_counter(), self._policy, dict(_flat(observation))
        if "prompt" in given and INSTRUCTION in self._keys:
            given.setdefault(self._keys[INSTRUCTION], given["prompt"])
        if missing := [key for key in self._keys.values() if key not in given]:
            raise InputError(
                f"The observation lacks {missing}; it has {[*given]}. Rename a key with "
                "`trackpolicy serve --rename YOURS=THE_POLICYS`."
            )
        steps = {}
        for key, shape in policy.inputs.items():
            values = np.asarray(given[self._keys[key]])
            values = (
                values.astype(str) if key == INSTRUCTION and values.dtype.kind == "S" else values
            )
            is_one_step = values.ndim == len(shape) and key != INSTRUCTION
            steps[key] = values[None, None] if is_one_step else values[None]
        previous = given.get("previous_action")
        actions = policy.plan(steps, None if previous is None else np.asarray(previous)[None])
        return {
            "actions": actions[0],
            "limited": {name: where[0] for name, where in policy.limited._asdict().items()},
            "faults": policy.faults,
            # As lists, because openpi's broker indexes every array of a reply by step.
            "points": {
                camera: {
                    name: {field: values[0].tolist() for field, values in point._asdict().items()}
                    for name, point in points.items()
                }
                for camera, points in policy.points.items()
            },
            "server_timing": {"infer_ms": 1000 * (time.perf_counter() - start)},
        }


def _flat(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested maps, as openpi's ALOHA client sends, under keys such as "images/cam_high"."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value
