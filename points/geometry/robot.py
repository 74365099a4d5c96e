"""The settings of an arm, apart from its kinematics, so that a config needs no torch."""

from dataclasses import dataclass


@dataclass
class Robot:
    """The config's `robot`, for an arm that records only its joints. See docs/so100.md."""

    urdf: str | None = None  # the file that describes its links and joints
    hand: str | None = None  # the link between the fingertips
    units: str = "radians"  # of the recorded joints; or degrees
    calibration: str | None = None  # LeRobot's file, for joints that run from -100 to 100
