"""Meta-World (Yu et al. 2019) as a camera and a hand. See docs/results.md."""

from trackpolicy.evaluation.metaworld.env import MetaWorld
from trackpolicy.evaluation.metaworld.source import MetaWorldSource

__all__ = ["MetaWorld", "MetaWorldSource"]
