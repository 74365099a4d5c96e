"""A small network that learns each point from its clicks, with no pretrained weights."""

from trackpolicy.points.finders.detector.finder import DetectorFinder

__all__ = ["DetectorFinder"]
