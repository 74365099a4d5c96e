"""LeRobot data sets, versions 2.0, 2.1 and 3.0."""

from trackpolicy.datasets.sources.lerobot.source import LeRobotSource

__all__ = ["LeRobotSource"]
