"""Push-T in gym-pusht, with the start states and observations of Diffusion Policy's benchmark."""

import os
from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

from trackpolicy.common.errors import import_extra

MAX_STEPS = 300
_SIDE = 96  # of the image, in pixels

# The data set's nine points on the T, in the block's own frame.
_KEYPOINTS = np.array(
    [
        (9.270, 90.041),
        (-60.983, -1.187),
        (60.913, -1.393),
        (-0.271, 25.544),
        (-14.065, 122.816),
        (39.003, 32.857),
        (-39.966, 32.730),
        (-16.824, 62.863),
        (23.541, -1.700),
    ]
)

Observation = dict[str, np.ndarray]


class PushT(gymnasium.Env):
    """Push a T-shaped block onto its outline. Positions are in units of the 512-wide arena.

    The reward is the outline's coverage divided by 0.95, at most 1; reaching 1 is a success.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, image: bool = True) -> None:
        """Without `image`, nothing is drawn, which is most of a step's cost."""
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        envs = import_extra("gym_pusht.envs", "pusht")
        self._simulator, self._draws = envs.PushTEnv(obs_type="state"), image
        self.action_space = spaces.Box(0, 512, (2,), np.float32)
        seen: dict[str, spaces.Space] = {
            "agent_pos": spaces.Box(-np.inf, np.inf, (2,), np.float32),
            "keypoints": spaces.Box(-np.inf, np.inf, _KEYPOINTS.shape, np.float32),
        }
        if image:
            seen["image"] = spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)
        self.observation_space = spaces.Dict(seen)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Seed k gives the start of the data set's episode k; gym-pusht's own seeds do not."""
        super().reset(seed=seed)
        draw = np.random.RandomState(self.np_random.integers(2**32) if seed is None else seed)
        agent, block = draw.randint(50, 450, size=2), draw.randint(100, 400, size=2)
        start = np.array([*agent, *block, draw.randn() * 2 * np.pi - np.pi])
        self._simulator.reset(options={"reset_to_state": start})
        self._steps = 0
        return self._observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        _, reward, success, _, info = self._simulator.step(np.asarray(action, np.float64))
        self._steps += 1
        truncated = not success and self._steps >= MAX_STEPS
        outcome = {"is_success": bool(success), "coverage": float(info["coverage"])}
        return self._observe(), float(reward), bool(success), truncated, outcome

    def render(self) -> Any:
        """A large picture with the last action marked, for people rather than policies."""
        return self._simulator.render()

    def close(self) -> None:
        self._simulator.close()

    def _observe(self) -> Observation:
        block = self._simulator.block
        cos, sin = np.cos(block.angle), np.sin(block.angle)
        keypoints = _KEYPOINTS @ np.array([[cos, sin], [-sin, cos]]) + np.array(block.position)
        return {
            **({"image": self._image()} if self._draws else {}),
            "agent_pos": np.array(self._simulator.agent.position, np.float32),
            "keypoints": keypoints.astype(np.float32),
        }

    def _image(self) -> np.ndarray:
        """gym-pusht's own pixels, without its two slow copies of the full-size picture."""
        screen = self._simulator._draw()
        pixels = np.asarray(screen.get_view("0")).reshape(screen.get_height(), -1, 4)
        return cv2.resize(pixels, (_SIDE, _SIDE)).take(np.array(screen.get_shifts()[:3]) // 8, 2)
