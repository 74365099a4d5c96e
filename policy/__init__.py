"""Policies: their networks, their training and their use."""

from trackpolicy.policy.deploy.policy import Policy, load_policy

__all__ = ["Policy", "load_policy"]
