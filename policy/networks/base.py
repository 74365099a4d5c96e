"""What training, export and `act` ask of a network."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.features.base import EpisodeArrays
from trackpolicy.policy.layers import masked_mean


class Plan(NamedTuple):
    actions: Tensor  # (B, T, A), from now on
    memories: Tensor | None = None  # (B, steps, M): `batch.memory` after each of the next steps
    positions: Tensor | None = None  # (B, N, 3): of the found points, in the robot's frame
    waypoints: Tensor | None = None  # (B, 2, 3) centimetres: the hand at the contact and release


class Network(nn.Module):
    """Built from `(spec, **options)`. A policy needs `forward` and `sample`, and no more."""

    learns_tracks = False  # whether it reads `batch.tracks`; a policy's `track_heads` stay behind
    hideable: Collection[str] = ()  # inputs whose points a caller may hide, with NaN
    encodes_actions = True  # as `data.actions` says. Otherwise a plan has the source's own
    memory_size = 0  # numbers that it keeps between plans. The first is the task's progress
    instructions: Sequence[str] = ()  # those that it knows, if it takes no others

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The losses by name. Training lowers their sum."""
        raise NotImplementedError

    def sample(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """Actions (B, horizon, A) in the form of `batch.action`. `generator` is on the CPU."""
        raise NotImplementedError

    def plan(self, batch: Batch, generator: torch.Generator) -> Plan:
        """What `act` uses."""
        return Plan(self.sample(batch, generator)[:, self.spec.n_obs_steps - 1 :])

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
