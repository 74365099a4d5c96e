"""One of Meta-World's tasks, which shows a camera and the hand's own state and nothing else."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.common.names import suggest
from trackpolicy.evaluation.metaworld.camera import CAMERA, POSITION, SIDE
from trackpolicy.evaluation.simulation.camera import import_mujoco, render

FPS = 80
HAND = ["x", "y", "z", "gripper"]  # metres, and the opening from 0 to 1


class MetaWorld(gymnasium.Env):
    """The reward is 1 once Meta-World reports success, and else 0.

    `nudge` moves the object by that many metres at step `nudge_step`, in a direction that follows
    from the seed.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FPS}  # noqa: RUF012
    columns = {"hand": HAND, "action": ["dx", "dy", "dz", "grip"]}  # noqa: RUF012

    def __init__(
        self, name: str, max_steps: int = 200, nudge: float = 0.0, nudge_step: int = 15
    ) -> None:
        self._mujoco = import_mujoco("metaworld")
        tasks = import_extra("metaworld.env_dict", "metaworld").ALL_V3_ENVIRONMENTS
        if f"{name}-v3" not in tasks:
            names = [task.removesuffix("-v3") for task in tasks]
            raise InputError(f"Meta-World has no task {name!r}. {suggest(name, names)}")
        self.name, self.instruction, self._max_steps = name, name.replace("-", " "), max_steps
        self._nudge, self._nudge_step = nudge, nudge_step
        self.simulator = simulator = tasks[f"{name}-v3"]()
        simulator.max_path_length = max(max_steps, simulator.max_path_length)  # it stops at 500
        # Its own interface draws from 50 fixed starts, and hides the goal from the expert.
        simulator._set_task_called = simulator.seeded_rand_vec = True
        simulator._freeze_rand_vec = simulator._partially_observable = False
        del simulator.sawyer_observation_space
        model = simulator.model
        model.camera(CAMERA).pos = POSITION
        self._as_built = model.site_pos.copy(), model.body_pos.copy()
        self._loose = model.jnt_qposadr[model.jnt_type == self._mujoco.mjtJoint.mjJNT_FREE]
        if nudge and not len(self._loose):
            raise InputError(f"{name} has no loose object to nudge. Set task.env.nudge=0.")
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
            hand=spaces.Box(-np.inf, np.inf, (4,), np.float32),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        simulator = self.simulator
        # A reset moves these, and the next start would depend on the last.
        simulator.model.site_pos[:], simulator.model.body_pos[:] = self._as_built
        self._mujoco.mj_resetData(simulator.model, simulator.data)
        simulator.seed(int(self.np_random.integers(2**31)) if seed is None else seed)
        self.state, self._steps = simulator.reset()[0], 0
        self._mujoco.mj_forward(simulator.model, simulator.data)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self._steps += 1
        if self._nudge and self._steps == self._nudge_step:
            angle = self.np_random.uniform(0, 2 * np.pi)
            shift = self._nudge * np.array([np.cos(angle), np.sin(angle)])
            self.simulator.data.qpos[self._loose[0] :][:2] += shift
        self.state, *_, info = self.simulator.step(np.clip(action, -1, 1))
        success, over = bool(info["success"]), self._steps >= self._max_steps
        return self._observation(), float(success), False, over, {"is_success": success}

    def expert_action(self) -> np.ndarray:
        """The scripted expert's, which reads the object's pose and the goal."""
        expert = import_extra("metaworld.policies", "metaworld").ENV_POLICY_MAP[f"{self.name}-v3"]
        with warnings.catch_warnings(action="ignore"):  # that its action will be clipped
            return np.clip(expert().get_action(self.state.copy()), -1, 1).astype(np.float32)

    def render(self) -> Any:
        """The camera hangs upside down, so OpenGL's rows are the right way up."""
        return render(self.name, self.simulator.model, self.simulator.data, CAMERA, (SIDE, SIDE))

    def _observation(self) -> dict[str, np.ndarray]:
        return {"image": self.render(), "hand": self.state[:4].astype(np.float32)}
