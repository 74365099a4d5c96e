"""DROID: its calibration, and its gripper projected into the exterior cameras."""

from trackpolicy.preprocess.droid.source import DroidSource

__all__ = ["DroidSource"]
