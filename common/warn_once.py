"""Warnings that are given once, however many episodes or files share their cause."""

import logging
from collections.abc import Hashable

log = logging.getLogger(__name__)


class WarnOnce:
    """Remembers the kinds of warning that it has given. `prefix` begins each."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._seen: set[Hashable] = set()

    def is_new(self, kind: Hashable) -> bool:
        """True the first time that it is asked about `kind`."""
        new = kind not in self._seen
        self._seen.add(kind)
        return new

    def note(self, kind: Hashable, message: str) -> None:
        """Warn about the first of each `kind`. The message may name that one example."""
        if self.is_new(kind):
            log.warning(self._prefix + message)

    def warn(self, message: str) -> None:
        """Warn, unless these very words have been said."""
        self.note(message, message)
