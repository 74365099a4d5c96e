"""One robot's use of a policy, in the terms of openpi's messages."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.spec.fields import INSTRUCTION
from trackpolicy.policy.remote.observations import by_name
from trackpolicy.policy.remote.openpi import CLIENTS, client_of, restored, with_length

if TYPE_CHECKING:
    from trackpolicy.policy import Policy


class Session:
    """It has a history and live points of its own. Observations have no batch axis."""

    def __init__(
        self, policy: "Policy", renamed: Mapping[str, str] | None = None, client: str | None = None
    ) -> None:
        """`renamed` gives the policy's inputs by the client's keys. `client` is openpi's."""
        self._policy, self._keys = policy.clone(), {key: key for key in policy.inputs}
        self._client, self._is_named = CLIENTS.get(client or ""), client is not None
        for theirs, ours in (renamed or {}).items():
            if ours not in policy.inputs:
                raise InputError(
                    f"The policy has no input {ours!r}. {suggest(ours, policy.inputs)}"
                )
            self._keys[ours] = INSTRUCTION if theirs == "prompt" else theirs
        cameras = {key: camera for key, camera in policy.cameras.items() if key in policy.inputs}
        self.metadata: dict[str, Any] = {
            "inputs": {self._keys[key]: list(shape) for key, shape in policy.inputs.items()},
            "resized": [self._keys[key] for key, each in cameras.items() if each.transform.size],
            "columns": {self._keys.get(key, key): names for key, names in policy.columns.items()},
            "points": {camera: model.names for camera, model in policy.point_models.items()},
            "fps": policy.fps,
            "n_obs_steps": policy.n_obs_steps,
            "n_action_steps": policy.n_action_steps,
            "n_latency_steps": policy.n_latency_steps,
            "ensembling": policy.ensembling,
            "follows_points": policy.follows_points,
            "has_progress": policy.progress is not None,
            "limits": policy.limits.to_json(),
            "verdict": policy.verdict,
        }

    def reset(self) -> None:
        self._policy = self._policy.clone()  # a call that was given up may still use the last

    def forget(self) -> None:
        """For a client that cannot say when its episodes begin. Only the noise goes on."""
        self._policy.forget()

    def infer(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """Each input is one step, or the steps since the last call along one more axis."""
        start, policy, given = time.perf_counter(), self._policy, by_name(observation)
        self._require_client(given)
        steps = self._steps(given)
        if given.get("plan") is False:
            policy.observe(steps)
            return {}
        previous = given.get("previous_action")
        previous = None if previous is None else np.asarray(previous)[None]
        actions = policy.plan(steps, previous, interrupted=bool(given.get("interrupted")))[0]
        reply = {
            "actions": actions,
            "planned": policy.planned[0],
            "limited": {name: where[0] for name, where in policy.limited._asdict().items()},
        }
        if self._client:
            velocities = policy.limits.envelope.velocities if policy.limits.envelope else []
            reply = {"actions": with_length(actions, self._client.chunk, velocities)}
        for name in ("progress", "done", "stuck"):
            reply[name] = None if (own := getattr(policy, name)) is None else own[0].item()
        return reply | {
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

    def _require_client(self, given: Mapping[str, Any]) -> None:
        if self._is_named or not (name := client_of(given)):
            return
        client, policy = CLIENTS[name], self._policy
        is_short = policy.n_planned_steps < client.chunk
        is_turned = client.turns and any(
            c.transform.flip != "none" for c in policy.cameras.values()
        )
        if is_short or is_turned or (name == "droid" and policy.n_planned_steps != client.chunk):
            raise InputError(
                f"This seems to be openpi's {name} client. Start `trackpolicy serve` with "
                f"--client {name}, or with --client none if it is not."
            )

    def _steps(self, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """(1, T, ...) of each input."""
        if missing := [key for key in self._keys.values() if key not in given]:
            raise InputError(
                f"The observation lacks {missing}; it has {[*given]}. Add what is missing. If it "
                "has another name, give `trackpolicy serve --rename YOURS=THE_POLICYS`."
            )
        steps = {}
        for key, shape in self._policy.inputs.items():
            values = np.asarray(given[self._keys[key]])
            if key == INSTRUCTION and values.dtype.kind == "S":
                values = values.astype(str)
            if (camera := self._policy.cameras.get(key)) and values.ndim == 3:
                values = restored(values, camera.source_size)
                # A policy that flips its frames learned from the simulator's own, unturned.
                if self._client and self._client.turns and camera.transform.flip != "none":
                    values = values[::-1, ::-1]
            is_one_step = values.ndim == len(shape) and key != INSTRUCTION
            steps[key] = values[None, None] if is_one_step else values[None]
        return steps
