"""Windows over a store, for a training loop of your own."""

from trackpolicy.datasets.loading.windows import WindowDataset

__all__ = ["WindowDataset"]
