"""A network that keeps the batches that it trains on, and whose gradient is known."""

import torch
from torch import nn

from trackpolicy.policy.networks import Network, Normalizer

GRADIENT = torch.tensor([0.3, 0.4])  # of the losses `action` and `tracks`
seen = []


class Probe(Network):
    learns_tracks = True

    def __init__(self, spec, **_):
        super().__init__(spec)
        self.weight = nn.Parameter(torch.ones(2))

    def forward(self, batch):
        if self.training:
            seen.append(batch)
        return dict(zip(("action", "tracks"), self.weight * GRADIENT, strict=True))

    def sample(self, batch, generator):
        return torch.zeros(len(batch), self.spec.horizon, self.spec.fields.action_size)

    def normalized(self, key, values):
        values = torch.tensor(values, dtype=torch.float32)[None]
        return Normalizer(self.spec, key)(values, torch.zeros(1, dtype=int))[0].numpy()
