"""`klt` with a strict check, so that a lost point is seldom taken for one that has changed."""

from dataclasses import dataclass
from typing import Any

from trackpolicy.preprocess.trackers.klt import KltTracker


@dataclass(frozen=True)
class HybridTracker(KltTracker):
    max_error: float = 0.1

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"name": "hybrid"}
