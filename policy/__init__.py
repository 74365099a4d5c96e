"""Policies: their networks, their training and their use."""

from trackpolicy.policy.inference import Policy, load_policy

__all__ = ["Policy", "load_policy"]
