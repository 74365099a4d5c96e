"""A store or a source, written in another format."""

from trackpolicy.tools.export.run import Exported, export

__all__ = ["Exported", "export"]
