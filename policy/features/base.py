"""The hooks through which features compose. A network calls each on all of them in turn."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from trackpolicy.datasets.spec.batch import Batch

# From a key, that array (steps, ...) of each training episode that has it and keeps its actions.
# Of a camera, it gives a sample of the frames.
EpisodeArrays = Callable[[str], Iterable[np.ndarray]]

_CHANGE_GAIN = 8.0  # from one step to the next, things move by a small part of their range


class Feature(nn.Module):
    key: str  # the input that it is about
    width = 0
    hideable: Collection[str] = ()

    def fit(self, episodes: EpisodeArrays) -> None:
        """Measure the training episodes, once, before the first step."""

    def observe(self, batch: Batch) -> Batch:
        """The batch with whatever it adds to the observations, for itself or for others."""
        return batch

    def supervise(self, batch: Batch) -> tuple[Batch, dict[str, Tensor]]:
        """`observe` for a batch with labels. It may change the actions, and add losses."""
        return self.observe(batch), {}

    def forward(self, batch: Batch) -> Tensor:
        """(B, width)"""
        return batch.embodiment.new_zeros(len(batch), 0)

    def restore(self, actions: Tensor, batch: Batch) -> Tensor:
        """Undo on sampled actions (B, horizon, A) what `supervise` does to recorded ones."""
        return actions

    def parts(self) -> dict[str, nn.Module]:
        """By the names that fine-tuning goes by."""
        return {f"{role}.{self.key}": child for role, child in self.named_children()}


class History(Feature):
    """One input's features now, their changes over the observed steps, and if it is present."""

    def steps(self, batch: Batch) -> Tensor:
        """(B, T, D), where `width` is T * D + 1."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self._in_a_row(self.steps(batch), batch)

    def _in_a_row(self, steps: Tensor, batch: Batch) -> Tensor:
        present = batch.present[self.key][:, None]
        changes = steps.diff(dim=1).flatten(1) * _CHANGE_GAIN
        return torch.cat([torch.cat([steps[:, -1], changes], dim=1) * present, present], dim=1)


def with_obs(batch: Batch, obs: dict[str, Tensor]) -> Batch:
    return replace(batch, obs=batch.obs | obs)
