"""A policy at a robot's own pace, here or on another machine. It imports no torch."""

from trackpolicy.policy.deploy.limits import ObservationWarning
from trackpolicy.policy.remote.client import PolicyError, RemotePolicy
from trackpolicy.policy.remote.loop import ControlLoop

__all__ = ["ControlLoop", "ObservationWarning", "PolicyError", "RemotePolicy"]
