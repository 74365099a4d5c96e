"""Readers for the formats that labs keep demonstrations in."""

from trackpolicy.datasets.sources.detect import open_source
from trackpolicy.datasets.sources.mapping.source import MappingError, apply_mapping

__all__ = ["MappingError", "apply_mapping", "open_source"]
