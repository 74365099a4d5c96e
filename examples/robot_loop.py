"""Drive a robot from `trackpolicy serve`: python examples/robot_loop.py ws://127.0.0.1:8000

The demo's scene stands in for the robot. For your own, replace the methods of `Robot`.
"""

import sys

import numpy as np

from trackpolicy.demo.expert import Expert
from trackpolicy.demo.scene import DemoScene
from trackpolicy.policy.remote import ControlLoop, RemotePolicy


class Robot:
    def __init__(self, start: int = 100_000) -> None:
        self._scene, self._expert = DemoScene(), Expert()
        self._seen, _ = self._scene.reset(seed=start)
        self._is_over = self.has_succeeded = False

    def observe(self) -> dict[str, np.ndarray] | None:
        """uint8 RGB frames (H, W, 3) and the state, as in the data. None ends the episode."""
        return None if self._is_over else self._seen

    def send(self, action: np.ndarray) -> None:
        self._seen, _, terminated, truncated, info = self._scene.step(action)
        self._is_over, self.has_succeeded = terminated or truncated, info["is_success"]

    def stop(self) -> None:
        print("Stopped,", "with" if self.has_succeeded else "without", "success")

    def joystick(self) -> np.ndarray | None:
        """What a person asks for, or None while they leave the robot to the policy."""
        return self._expert(self._scene.layout)


if __name__ == "__main__":
    robot = Robot()
    with RemotePolicy(sys.argv[1]) as policy:
        ControlLoop(policy).run(robot.observe, robot.send, stop=robot.stop)
