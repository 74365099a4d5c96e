"""Drive a robot from `trackpolicy serve`: python examples/robot_loop.py ws://127.0.0.1:8000

The demo's scene stands in for the robot. For your own, replace the three methods of `Robot`.
"""

import sys

import numpy as np

from trackpolicy.demo.scene import DemoScene
from trackpolicy.policy.remote import ControlLoop, RemotePolicy


class Robot:
    def __init__(self) -> None:
        self._scene, self._done = DemoScene(), False
        self._seen, self._info = self._scene.reset(seed=100_000)

    def observe(self) -> dict[str, np.ndarray] | None:
        """uint8 RGB frames (H, W, 3) and the state, as in the data. None ends the episode."""
        return None if self._done else self._seen

    def send(self, action: np.ndarray) -> None:
        self._seen, _, terminated, truncated, self._info = self._scene.step(action)
        self._done = terminated or truncated

    def stop(self) -> None:
        print("Stopped,", "with" if self._info.get("is_success") else "without", "success")


if __name__ == "__main__":
    robot = Robot()
    try:
        with RemotePolicy(sys.argv[1]) as policy:
            ControlLoop(policy).run(robot.observe, robot.send)
    finally:  # also when replies fail
        robot.stop()
