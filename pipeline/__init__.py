"""The stages as functions, for a script or a notebook. See docs/configuration.md."""

from trackpolicy.common.errors import InputError
from trackpolicy.pipeline.config.compose import configure
from trackpolicy.pipeline.stages import evaluate, prepare, train

__all__ = ["InputError", "configure", "evaluate", "prepare", "train"]
