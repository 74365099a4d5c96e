"""An audit of a store or a source."""

from trackpolicy.tools.check.audit import check
from trackpolicy.tools.check.findings import ERROR, WARNING, Finding

__all__ = ["ERROR", "WARNING", "Finding", "check"]
