"""An array, such as the robot's state or some points: its numbers in a row, or as tokens."""

import math
from typing import Any

import torch
from torch import Tensor

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.building import build_module
from trackpolicy.policy.features.base import History
from trackpolicy.policy.normalizer import Normalizer

_OFFSET_GAIN = 4.0  # what a robot handles lies close to it


class ArrayFeatures(History):
    def __init__(
        self, spec: DataSpec, key: str, origin: str | None, tokens: dict[str, Any] | None
    ) -> None:
        """Image points also get their offsets from `origin`. `tokens` configures their encoder."""
        super().__init__()
        self.key = key
        self.normalizer = Normalizer(spec, key)
        self.origin = origin if key in spec.image_points and key != origin else None
        if self.origin and spec.fields.arrays.get(self.origin) != (2,):
            raise InputError(f"policy.origin={origin} must be an input that holds x and y.")
        numbers = math.prod(spec.fields.arrays[key])
        width = numbers * (2 if self.origin else 1)
        self.tokens = None
        if tokens:
            self.tokens = build_module(tokens, width // (numbers // 2), numbers // 2)
            width = self.tokens.width
            self.hideable = [key] if key in spec.inputs else []  # a detector reports every point
        self.width = width * spec.n_obs_steps + 1

    def steps(self, batch: Batch) -> Tensor:
        values = batch.obs[self.key]
        values = values.reshape(*values.shape[:2], -1, self.normalizer.scale.shape[1])
        features = self.normalizer(values, batch.embodiment)
        if self.origin:
            origin = self.normalizer(batch.obs[self.origin][:, :, None], batch.embodiment)
            offsets = (features - origin) * _OFFSET_GAIN
            features = torch.cat([features, offsets], dim=3 if self.tokens else 2)
        if not self.tokens:
            return features.flatten(2)
        visible = batch.visible[self.key].view(features.shape[:3]) if self.hideable else None
        return self.tokens(features, visible)
