"""A LeRobot policy whose actions come from `trackpolicy serve`. See docs/deployment.md."""

from lerobot_policy_trackpolicy.configuration_trackpolicy import TrackpolicyConfig

__all__ = ["TrackpolicyConfig"]
