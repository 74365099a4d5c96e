"""Record ten demonstrations: python examples/record.py FOLDER

The demo's scene and its expert stand in for a robot and the person who drives it.
"""

import sys

from robot_loop import Robot
from trackpolicy.policy.remote import ControlLoop

if __name__ == "__main__":
    columns = {"agent_pos": ["x", "y"], "action": ["x", "y"]}
    loop = ControlLoop(None, fps=10, record=sys.argv[1], columns=columns, realtime=False)
    for start in range(10):
        robot = Robot(start)
        loop.run(robot.observe, robot.send, human=robot.joystick)
        loop.finish(success=robot.has_succeeded)
