"""The two ways in which a reader turns an episode down."""

from trackpolicy.common.errors import InputError

__all__ = ["InputError", "SkipEpisode"]


class SkipEpisode(Exception):
    """An episode that is sound but, by the user's settings, not wanted."""

    def __init__(self, reason: str, detail: str = "") -> None:
        """`reason` is a short fixed phrase, since summaries count episodes by it."""
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = str(reason)
        self.detail = str(detail)
