"""The episode store: Zarr v3, in parts that are committed atomically and never change."""

from trackpolicy.datasets.store.episode import Episode
from trackpolicy.datasets.store.store import EpisodeStore, is_store

__all__ = ["Episode", "EpisodeStore", "is_store"]
