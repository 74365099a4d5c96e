"""OGBench's cubes (Park et al. 2025), seen by one camera, with its scripted expert."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from trackpolicy.common.errors import InputError
from trackpolicy.evaluation.simulation.camera import import_mujoco, import_simulator, render
from trackpolicy.evaluation.simulation.source import ExpertSource

_CAMERA, _SIZE = "front_pixels", (160, 192)
_APART, _CUBE, _NEAR = 0.1, 0.04, 0.04  # metres: between things at the start; a side; to succeed
_INSTRUCTIONS = {1: "put the red cube on its mark", 2: "stack the blue cube on the red on its mark"}


class Cubes(gymnasium.Env):
    """The red cube belongs on its translucent mark, and the blue one on top of it.

    The hand, the cubes and the mark start anywhere and at any heading. The reward is 1 once every
    cube is within 4 cm of its place, as in OGBench, and the gripper has also let go.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    columns = {  # noqa: RUF012
        "hand": ["x", "y", "z", "yaw", "gripper"],
        "action": ["dx", "dy", "dz", "dyaw", "grip"],
    }

    def __init__(self, cubes: int = 1, steps_per_cube: int = 150) -> None:
        if cubes not in _INSTRUCTIONS:
            raise InputError(f"task.env.cubes={cubes}: give 1 or 2.")
        self._mujoco, self._cubes = import_mujoco("ogbench"), cubes
        self.name, self.instruction = f"cubes-{cubes}", _INSTRUCTIONS[cubes]
        self._max_steps = cubes * steps_per_cube
        # With `visualize_info`, a cube would change its colour where the simulator sees success.
        self.simulator = import_simulator("ogbench.manipspace.envs.cube_env", "ogbench").CubeEnv(
            ("single", "double")[cubes - 1], mode="data_collection", visualize_info=False
        )
        oracles = import_simulator("ogbench.manipspace.oracles.markov.cube_markov", "ogbench")
        self._expert = oracles.CubeMarkovOracle(env=self.simulator)
        self.action_space = spaces.Box(-1, 1, (5,), np.float32)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (*_SIZE, 3), np.uint8),
            hand=spaces.Box(-np.inf, np.inf, (5,), np.float32),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        simulator, rng = self.simulator, self.np_random
        simulator.reset(seed=int(rng.integers(2**31)))
        low, high = simulator._object_sampling_bounds
        while True:
            places = rng.uniform(low, high, (self._cubes + 1, 2))
            if (np.linalg.norm(places[:, None] - places, axis=2) < _APART).sum() == len(places):
                break
        for number, place in enumerate(places[1:]):
            simulator.data.joint(f"object_joint_{number}").qpos[:2] = place
        self._goals = np.array([[*places[0], (n + 0.5) * _CUBE] for n in range(self._cubes)])
        mark = simulator.model.body("object_target_0").mocapid[0]
        simulator.data.mocap_pos[mark], simulator.data.mocap_quat[mark] = (
            self._goals[0],
            np.eye(4)[0],
        )
        self._mujoco.mj_forward(simulator.model, simulator.data)
        self._info, self._steps, self._next = simulator.compute_ob_info(), 0, 0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        *_, self._info = self.simulator.step(np.clip(action, -1, 1))
        self._steps += 1
        success = bool(self._is_placed().all() and self._info["proprio/gripper_opening"] < 0.2)
        over = self._steps >= self._max_steps
        return self._observation(), float(success), False, over, {"is_success": success}

    def expert_action(self) -> np.ndarray:
        """OGBench's own, which reads the cubes' poses. It is told which cube is next."""
        info = self._info
        is_clear = info["proprio/effector_pos"][2] > 0.15 and self._is_placed()[self._next]
        self._next = min(self._next + int(is_clear), self._cubes - 1)
        self._expert._step, self._expert._final_yaw = 0, info["proprio/effector_yaw"][0]
        self._expert._final_pos = self._goals[self._next] + (0, 0, 0.25)
        aim = {"block": self._next, "block_pos": self._goals[self._next], "block_yaw": np.zeros(1)}
        aim = {f"privileged/target_{key}": value for key, value in aim.items()}
        return self._expert.select_action(None, info | aim).astype(np.float32)

    def render(self) -> Any:
        model, data = self.simulator.model, self.simulator.data
        model.geom("target_object_0").rgba[3] = 0.2  # as OGBench draws it
        return render(self.name, model, data, _CAMERA, _SIZE)[::-1].copy()

    def _is_placed(self) -> np.ndarray:
        """bool (cubes,)"""
        places = [self._info[f"privileged/block_{number}_pos"] for number in range(self._cubes)]
        return np.linalg.norm(places - self._goals, axis=1) <= _NEAR

    def _observation(self) -> dict[str, np.ndarray]:
        keys = ("effector_pos", "effector_yaw", "gripper_opening")
        hand = np.hstack([self._info[f"proprio/{key}"] for key in keys], dtype=np.float32)
        return {"image": self.render(), "hand": hand}


class CubesSource(ExpertSource):
    format = "ogbench"

    def __init__(self, cubes: int = 1, episodes: int = 10, first: int = 0) -> None:
        super().__init__(episodes, first)
        self._cubes = cubes

    def make_env(self) -> Cubes:
        return Cubes(self._cubes)
