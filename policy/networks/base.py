"""What training, export and `act` ask of a network."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.features.base import EpisodeArrays
from trackpolicy.policy.layers import masked_mean


class Network(nn.Module):
    """Built from `(spec, **options)`. A policy needs `forward` and `sample`, and no more."""

    learns_tracks = False  # whether it reads `batch.tracks`; a policy's `track_heads` stay behind
    hideable: Collection[str] = ()  # inputs whose points a caller may hide, with NaN

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The losses by name. Training lowers their sum."""
        raise NotImplementedError

    def sample(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """Actions (B, horizon, A) in the form of `batch.action`. `generator` is on the CPU."""
        raise NotImplementedError

    def progress_ahead(self, batch: Batch) -> Tensor | None:
        """(B, horizon): the task's progress after each of the next steps, if it keeps track."""
        return None

    def fit(self, episodes: EpisodeArrays) -> None:
        """Measure whatever it needs of the training episodes, once, before the first step."""

    def errors(self, batch: Batch) -> dict[str, Tensor]:
        """Validation's figures, beside the losses."""
        sampled = self.sample(batch, torch.Generator().manual_seed(batch.seed))
        return {"action_error": masked_mean((sampled - batch.action).abs(), batch.action_mask)}

    def predict_tracks(self, batch: Batch) -> dict[str, Tensor]:
        """By camera, where the batch's tracked points are expected: (B, horizon, N, 2)."""
        return {}

    def parts(self) -> dict[str, nn.Module]:
        """By the names that fine-tuning goes by."""
        return dict(self.named_children())
