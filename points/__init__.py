"""Named points on objects: choosing them, and finding them in the same way in a store and live."""

from trackpolicy.points.finder import Finder
from trackpolicy.points.points import Points

__all__ = ["Finder", "Points"]
