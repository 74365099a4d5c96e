"""A pick-and-place task small enough to learn on a laptop, and only from pixels."""

import string
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from trackpolicy.demo.drawing import PAD, SIDE, Layout, draw

FPS = 10
MAX_STEPS = 70
SPEED = 4.0  # pixels a step, at most

_RESTING_SPEED = 2.0
_RESTING_STEPS = 2  # before the magnet grabs
_GRAB_RADIUS = 5.5
_GRABS = 2  # so a blind search covers under 5% of the places where the block can lie
_PAD_RADIUS = 6.0
_OBJECT_AREA = (10, 10), (85, 62)  # top left and bottom right

Observation = dict[str, Any]


class DemoScene(gymnasium.Env):
    """Carry the red block to the green pad with a ring-shaped magnet, seen from above.

    An action is the (x, y) pixel that the magnet heads for. Wherever it rests for two steps it
    grabs. Grabbing the blue block, or nothing twice, ends the episode as a failure. The reward
    is 0 until the red block is held, rises from 0.5 on the way to the pad, and is 1 there.

    With `two_goals` the blocks swap roles in half of the episodes, and only the observation's
    `instruction` tells which.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FPS}  # noqa: RUF012
    render_mode = "rgb_array"
    layout: Layout

    def __init__(self, two_goals: bool = False) -> None:
        self._two_goals = two_goals
        self.action_space = spaces.Box(0, SIDE - 1, (2,), np.float32)
        self.observation_space = observed = spaces.Dict(
            image=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
            agent_pos=spaces.Box(0, SIDE - 1, (2,), np.float32),
        )
        if two_goals:
            observed["instruction"] = spaces.Text(80, charset=string.printable)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        while True:
            distractor, block = self.np_random.uniform(*_OBJECT_AREA, size=(2, 2))
            gripper = self.np_random.uniform(10, SIDE - 11, size=2)
            gaps = [block - distractor, gripper - block, gripper - distractor]
            if np.abs(gaps).max(axis=1).min() > 16:  # nothing starts hidden
                break
        swapped = self._two_goals and bool(self.np_random.integers(2))
        self.layout = Layout(distractor, block, gripper, swapped=swapped)
        self._steps = self._rested = self._misses = 0
        return self._observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != (2,) or not np.isfinite(action).all():
            raise ValueError(f"An action is a finite (x, y) position, not {action!r}.")
        distractor, block, gripper, holding, swapped = self.layout
        move = limit(np.clip(action, 0, SIDE - 1) - gripper, SPEED)
        self._steps += 1
        self._rested = self._rested + 1 if np.linalg.norm(move) < _RESTING_SPEED else 0
        if holding:  # the magnet also draws the block towards its centre
            block = block + move + limit(gripper - block, 1.0)
        gripper = gripper + move

        spoiled = False
        if not holding and self._rested == _RESTING_STEPS:
            holding = bool(np.linalg.norm(block - gripper) <= _GRAB_RADIUS)
            self._misses += not holding
            wrong_block = bool(np.linalg.norm(distractor - gripper) <= _GRAB_RADIUS)
            spoiled = wrong_block or self._misses == _GRABS
            self._rested = 0
        self.layout = Layout(distractor, np.clip(block, 0, SIDE - 1), gripper, holding, swapped)

        to_go = float(np.linalg.norm(block - PAD))
        success = holding and to_go <= _PAD_RADIUS
        reward = 1.0 if success else holding * max(0.5, 1 - to_go / (2 * SIDE))
        terminated = success or spoiled
        truncated = not terminated and self._steps >= MAX_STEPS
        return self._observe(), reward, terminated, truncated, {"is_success": success}

    def render(self) -> Any:
        return draw(self.layout)

    def _observe(self) -> Observation:
        seen = {"image": draw(self.layout), "agent_pos": self.layout.gripper.astype(np.float32)}
        return seen | {"instruction": instruction(self.layout)} if self._two_goals else seen


def instruction(layout: Layout) -> str:
    return f"Carry the {'blue' if layout.swapped else 'red'} block to the green pad."


def limit(move: np.ndarray, length: float) -> np.ndarray:
    """Shorten the vector `move` to at most `length`."""
    return move * (length / max(float(np.linalg.norm(move)), length))
