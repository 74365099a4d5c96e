"""Windows of steps over a store, for our training loop or your own."""

from trackpolicy.datasets.windows.dataset import WindowDataset

__all__ = ["WindowDataset"]
