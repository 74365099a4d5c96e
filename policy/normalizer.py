"""Normalization as part of the network, so that training and use cannot disagree."""

import numpy as np
import torch
from torch import Tensor, nn

from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.spec.normalization import Affine

_UNCHANGED = Affine(np.ones(2), np.zeros(2))


class AffineMap(nn.Module):
    """A scale and an offset along the last axis, for each embodiment. It is not saved."""

    scale: Tensor
    offset: Tensor

    def __init__(self, affines: list[Affine]) -> None:
        super().__init__()
        for name, values in zip(("scale", "offset"), zip(*affines, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(np.stack(values)).float(), persistent=False)

    def forward(self, values: Tensor, embodiment: Tensor) -> Tensor:
        """`values` is (B, ..., D), and `embodiment` (B,)."""
        scale, offset = self._of(embodiment, values.ndim)
        return torch.addcmul(offset, values, scale)

    def invert(self, values: Tensor, embodiment: Tensor) -> Tensor:
        scale, offset = self._of(embodiment, values.ndim)
        return (values - offset) / scale

    def _of(self, embodiment: Tensor, dimensions: int) -> tuple[Tensor, Tensor]:
        shape = (len(embodiment), *[1] * (dimensions - 2), -1)
        return self.scale[embodiment].view(shape), self.offset[embodiment].view(shape)


class Normalizer(AffineMap):
    """For a camera, an array or the "action", as the run's `normalize` section says."""

    def __init__(self, spec: DataSpec, key: str) -> None:
        rule = spec.normalization.for_key(key)
        if key in spec.fields.cameras:
            super().__init__([rule.for_images()] * len(spec.embodiments))
            return
        columns = spec.fields.action_size if key == ACTION else (1, *spec.fields.arrays[key])[-1]
        absent = Affine(np.ones(columns), np.zeros(columns))
        statistics = [each.statistics.get(key) for each in spec.embodiments]
        super().__init__([rule.fit(fitted) if fitted else absent for fitted in statistics])

    def planes(self, frames: Tensor, embodiment: Tensor) -> Tensor:
        """uint8 (B, T, H, W, 3) as normalized (B * T, 3, H, W), still channels-last in memory."""
        return self(frames.float(), embodiment).flatten(0, 1).permute(0, 3, 1, 2)


def to_pixels(spec: DataSpec, key: str) -> AffineMap:
    """From an array of image points to the pixels of its camera's frames, as loaded."""
    maps = (spec.point_maps(number).get(key) for number in range(len(spec.embodiments)))
    return AffineMap([own[1] if own else _UNCHANGED for own in maps])


def to_first_store(spec: DataSpec, key: str) -> AffineMap:
    """From image points in the pixels of each store of a mix to those of the first."""
    points = spec.image_points[key]
    cameras = [each.schema.cameras.get(points.camera) for each in spec.embodiments]
    first = next(filter(None, cameras)).size
    return AffineMap([points.to_pixels(first, own.size) if own else _UNCHANGED for own in cameras])
