"""Any Gymnasium environment, with its observations under the names that a policy reads."""

import re
from typing import Any

import gymnasium
import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.fields import INSTRUCTION

_RENDER = "render"


class MappedEnv(gymnasium.Wrapper):
    """`observations` gives, for each of the policy's inputs, where it comes from:

    - "a/b" is `observation["a"]["b"]`, and "" is the whole observation;
    - "render" is the environment's picture;
    - an index may follow, as in "[:4]" for the first numbers or "render[::-1]" to flip a picture;
    - a list of these joins vectors end to end.

    `success` names the entry of `info` that reports it, or is "terminated". `instruction` is for
    a policy that reads language.
    """

    def __init__(
        self,
        id: str,
        observations: dict[str, str | list[str]],
        success: str = "is_success",
        max_steps: int | None = None,
        options: dict[str, Any] | None = None,
        instruction: str | None = None,
    ) -> None:
        """`id` and `options` go to `gymnasium.make`. "package:Name-v0" imports `package`."""
        try:
            env = gymnasium.make(id, max_episode_steps=max_steps, **options or {})
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"Gymnasium cannot make {id!r}: {error}") from error
        if env.spec is None or env.spec.max_episode_steps is None:
            raise InputError(f"{id} has no time limit. Set task.env.max_steps.")
        super().__init__(env)
        self._sources, self._success = observations, success
        self._fixed = {} if instruction is None else {INSTRUCTION: np.array(str(instruction))}

    def reset(self, **arguments: Any) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._reported = False
        return self._mapped(observation), info

    def step(self, action: np.ndarray) -> tuple[dict[str, np.ndarray], Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        facts = {"terminated": terminated} | info
        self._reported |= self._success in facts
        if (terminated or truncated) and not self._reported:
            raise InputError(
                f"The environment never reported {self._success!r}. "
                f"Set task.env.success to one of: {', '.join(facts)}."
            )
        info = info | {"is_success": bool(facts.get(self._success))}
        return self._mapped(observation), reward, terminated, truncated, info

    def _mapped(self, observation: Any) -> dict[str, np.ndarray]:
        return self._fixed | {
            name: self._pick(observation, source)
            if isinstance(source, str)
            else np.concatenate([self._pick(observation, part).ravel() for part in source])
            for name, source in self._sources.items()
        }

    def _pick(self, observation: Any, source: str) -> np.ndarray:
        if not (indexed := re.fullmatch(r"(.*)\[([-\d:, ]+)\]", source)):
            return self._whole(observation, source)
        values = self._whole(observation, indexed[1])
        try:
            return np.array(values[tuple(map(_axis, indexed[2].split(","), (*values.shape, 0)))])
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"The index of {source!r} does not fit an observation of shape {values.shape}."
            ) from error

    def _whole(self, observation: Any, source: str) -> np.ndarray:
        if source == _RENDER:
            if self.env.render_mode != "rgb_array":
                raise InputError("To read `render`, add +task.env.options.render_mode=rgb_array.")
            return np.asarray(self.env.render())
        for key in filter(None, source.split("/")):
            if not isinstance(observation, dict) or key not in observation:
                found = list(observation) if isinstance(observation, dict) else "one array"
                raise InputError(f"The environment has no observation {source!r}; it has {found}.")
            observation = observation[key]
        return np.asarray(observation)


def _axis(text: str, size: int) -> slice:
    """A slice as Python writes it, or one position. It may not reach past the end."""
    numbers = [int(part) if part.strip() else None for part in text.split(":")]
    if len(numbers) == 1:
        first = range(size)[int(text)]
        return slice(first, first + 1)
    if any(abs(number or 0) > size for number in numbers[:2]):
        raise IndexError(text)
    return slice(*numbers)
