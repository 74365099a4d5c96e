"""Record five rollouts with corrections: python examples/correct.py POLICY FOLDER

The demo's expert stands in for a person who takes over when the policy is slow to finish.
"""

import itertools
import sys

from robot_loop import Robot
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import ControlLoop

PATIENCE = 20  # steps


def person(robot):
    yield from itertools.repeat(None, PATIENCE)
    while True:
        yield robot.joystick()


if __name__ == "__main__":
    loop = ControlLoop(load_policy(sys.argv[1]), record=sys.argv[2], realtime=False)
    for start in range(10, 15):
        robot = Robot(start)
        loop.run(robot.observe, robot.send, stop=robot.stop, human=person(robot).__next__)
        loop.finish(success=robot.has_succeeded)
