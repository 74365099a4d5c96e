"""Each input is a token, and the tokens attend to each other and to the cameras' patches.

It follows ACT's decoder (Zhao et al. 2023) and ATM's policy (Wen et al. 2023).
"""

from typing import Any

import torch
from torch import Tensor, nn

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.features.base import Feature
from trackpolicy.policy.features.cameras import CameraFeatures
from trackpolicy.policy.layers import ExactLinear, fourier_features
from trackpolicy.policy.networks.mlp import MlpNetwork

_OCTAVES = 3
_MAX_SIDE = 16  # patches along a side of a frame; finer maps are pooled


class TransformerNetwork(MlpNetwork):
    """The default network's features and heads, around another trunk."""

    def __init__(
        self, spec: DataSpec, token_width: int = 64, depth: int = 2, heads: int = 4, **options: Any
    ) -> None:
        if token_width % heads:
            raise InputError(
                f"network.heads={heads} must divide network.token_width={token_width}."
            )
        super().__init__(spec, **options)
        self.trunk = _Trunk(self._inputs(), options["width"], token_width, depth, heads)

    def _inputs(self) -> list[Feature]:
        return [feature for feature in self._features if feature.width]

    def _context(self, batch: Batch) -> Tensor:
        vectors, maps, present = [], [], []
        for feature in self._inputs():
            if isinstance(feature, CameraFeatures):
                vector, latest = feature.with_maps(batch)
                maps.append(latest)
                present.append(batch.present[feature.key])
            else:
                vector = feature(batch)
            vectors.append(vector)
        return self.trunk(vectors, maps, present)


class _Trunk(nn.Module):
    def __init__(
        self, inputs: list[Feature], width: int, tokens: int, depth: int, heads: int
    ) -> None:
        super().__init__()
        cameras = [each.encoder for each in inputs if isinstance(each, CameraFeatures)]
        self.embed = nn.ModuleList(ExactLinear(each.width, tokens) for each in inputs)
        self.patches = nn.ModuleList(nn.Linear(c.channels + 4 * _OCTAVES, tokens) for c in cameras)
        self.blank = nn.Parameter(torch.zeros(1, 1, tokens))  # to attend to where no camera is
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                tokens, heads, 2 * tokens, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.context = nn.Sequential(ExactLinear(len(inputs) * tokens, width), nn.SiLU())

    def forward(self, vectors: list[Tensor], maps: list[Tensor], present: list[Tensor]) -> Tensor:
        """Each input's (B, D), and each camera's (B, C, h, w) and (B,), to (B, width)."""
        tokens = torch.stack([embed(v) for embed, v in zip(self.embed, vectors, strict=True)], 1)
        memory = [self.blank.expand(len(tokens), -1, -1)]
        absent = [tokens.new_zeros(len(tokens), 1, dtype=torch.bool)]
        for embed, each, is_there in zip(self.patches, maps, present, strict=True):
            memory.append(embed(_patches(each)))
            absent.append(~is_there[:, None].expand(memory[-1].shape[:2]))
        patches, hidden = torch.cat(memory, dim=1), torch.cat(absent, dim=1)
        for layer in self.layers:
            tokens = layer(tokens, patches, memory_key_padding_mask=hidden)
        return self.context(tokens.flatten(1))


def _patches(maps: Tensor) -> Tensor:
    """(B, C, h, w) to (B, patches, C + 4 * _OCTAVES): each patch's features and its place."""
    maps = nn.functional.max_pool2d(maps, -(-max(maps.shape[2:]) // _MAX_SIDE), ceil_mode=True)
    axes = [(2 * torch.arange(n, device=maps.device) + 1) / n - 1 for n in maps.shape[2:]]
    places = fourier_features(torch.cartesian_prod(*axes), _OCTAVES)
    return torch.cat([maps.flatten(2).mT.float(), places.expand(len(maps), -1, -1)], dim=2)
