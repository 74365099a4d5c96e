"""A web page for looking through a store or a source."""

from trackpolicy.tools.report.page import report

__all__ = ["report"]
