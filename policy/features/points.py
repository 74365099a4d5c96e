"""The way into a network for all image points: found, detected or given with the data."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.points import Points
from trackpolicy.policy.building import build_module
from trackpolicy.policy.features.base import EpisodeArrays, History
from trackpolicy.policy.normalizer import Normalizer, to_first_store

_NOISE_PX = 0.25  # about the error of a found point
_HIDDEN_SHARE = 0.2  # of the points of a training batch, that are said not to be seen
_HIDDEN_GAIN = 0.5
_OFFSET_GAIN = 4.0  # what a robot handles lies close to it


def points_in(batch: Batch, spec: DataSpec, key: str) -> Points:
    """(B, T, N). Those that came without names are numbered."""
    xy = batch.obs[key].reshape(*batch.obs[key].shape[:2], -1, 2)
    names = spec.image_points[key].names or [*map(str, range(xy.shape[2]))]
    confidence, visible = (
        of[key].reshape(xy.shape[:3]) for of in (batch.confidence, batch.visible)
    )
    return Points(names, xy, confidence, visible)


class PointFeatures(History):
    """Normalized positions, and their offsets from `origin`: in a row, or pooled as `tokens`."""

    centre: Tensor | None
    scale: Tensor

    def __init__(
        self, spec: DataSpec, key: str, origin: str | None, tokens: dict[str, Any] | None
    ) -> None:
        super().__init__()
        self.key, self._spec = key, spec
        count, centred = math.prod(spec.fields.arrays[key]) // 2, spec.image_points[key].centred
        self.normalizer = to_first_store(spec, key) if centred else Normalizer(spec, key)
        self.register_buffer("centre", torch.zeros(count, 2) if centred else None)
        self.register_buffer("scale", torch.ones(()) if centred else None)
        self.origin = None if centred or key == origin else origin
        if self.origin and spec.fields.arrays.get(self.origin) != (2,):
            raise InputError(f"policy.origin={origin} must be an input that holds x and y.")
        numbers = 4 if self.origin else 2
        self.tokens = build_module(tokens, numbers, count) if tokens else None
        self.hideable = [key] if tokens and key in spec.inputs else []  # a detector hides none
        self._flagged = spec.image_points[key].flagged and not tokens  # which leave out the unseen
        step = self.tokens.width if self.tokens else (numbers + self._flagged) * count
        self.width = step * spec.n_obs_steps + 1

    def fit(self, episodes: EpisodeArrays) -> None:
        """One scale for all, lest a point that hardly moves have its noise blown up."""
        if self.centre is not None:
            xy = torch.from_numpy(np.concatenate(list(episodes(self.key))))
            self.centre.copy_(xy.mean(dim=0))
            self.scale.copy_((xy - self.centre).square().mean().sqrt().clamp(min=1))

    def steps(self, batch: Batch) -> Tensor:
        points = points_in(batch, self._spec, self.key)
        features = self.normalizer(points.xy, batch.embodiment)
        if self.centre is not None:
            if self.training:
                features = features + _NOISE_PX * torch.randn_like(features[:, :1])
            features = (features - self.centre) / self.scale
        if self.origin:
            origin = self.normalizer(batch.obs[self.origin][:, :, None], batch.embodiment)
            offsets = (features - origin) * _OFFSET_GAIN
            features = torch.cat([features, offsets], dim=3 if self.tokens else 2)
        if self._flagged:
            hidden = ~points.visible
            if self.training:  # few demonstrations show every way in which a point gets covered
                hidden = hidden | (torch.rand_like(points.confidence[:, :1]) < _HIDDEN_SHARE)
            return torch.cat([features.flatten(2), _HIDDEN_GAIN * hidden], dim=2)
        if not self.tokens:
            return features.flatten(2)
        return self.tokens(features, points.visible if self.hideable else None)
