"""Cameras fitted to the robot's motion, and demonstrations moved to new places and replayed."""

from trackpolicy.common.errors import InputError


class CannotWarp(InputError):
    """The data is sound, but lacks what warping needs. The message completes "since"."""
