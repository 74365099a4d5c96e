"""A GRU reads the observed steps, with each camera shrunk to a thumbnail."""

import math

import torch
from hydra.utils import instantiate
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool3d

from trackpolicy.policy.networks import Batch, DataSpec, Network, Normalizer

THUMBNAIL = (8, 8, 3)


class GruNetwork(Network):
    def __init__(self, spec: DataSpec, width: int, head: dict) -> None:
        super().__init__(spec)
        self.normalizers = nn.ModuleList(Normalizer(spec, key) for key in spec.inputs)
        self.actions = Normalizer(spec, "action")
        size = sum(math.prod(spec.fields.arrays.get(key, THUMBNAIL)) for key in spec.inputs)
        self.gru = nn.GRU(size, width, batch_first=True)
        self.head = instantiate(head, width, spec.horizon, spec.fields.action_size)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        actions = self.actions(batch.action, batch.embodiment)
        return {"action": self.head.loss(self.context(batch), actions, batch.action_mask)}

    def sample(self, batch: Batch, generator: torch.Generator) -> Tensor:
        chunk = self.head.sample(self.context(batch), generator)
        return self.actions.invert(chunk, batch.embodiment)

    def context(self, batch: Batch) -> Tensor:
        steps = []
        for key, normalizer in zip(self.spec.inputs, self.normalizers, strict=True):
            values = batch.obs[key].float()
            if key in self.spec.fields.cameras:
                values = adaptive_avg_pool3d(values, THUMBNAIL)
            steps.append(normalizer(values, batch.embodiment).reshape(*values.shape[:2], -1))
        return self.gru(torch.cat(steps, dim=2))[0][:, -1]
