"""What a guided policy reads: a frozen track predictor's answers about the current frame."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.building import build_module
from trackpolicy.policy.features.base import Feature, with_obs
from trackpolicy.policy.features.points import points_in
from trackpolicy.policy.layers import MOTION_UNIT, frame_sides
from trackpolicy.policy.normalizer import to_pixels


class TrackGuide(Feature):
    """Asks about a grid on one camera, and about the inputs that are points on it.

    The grid's answers are pooled. An input, such as the robot's position, means the same in every
    frame, so its answers keep their own places among the features.
    """

    def __init__(
        self, spec: DataSpec, camera: str, predictor: Any, grid: int, point_encoder: dict[str, Any]
    ) -> None:
        super().__init__()
        self.key, self._spec, horizon = camera, spec, predictor.spec.track_horizon
        self._predict = predictor.predict  # not the module, which all cameras share
        self.named = [
            key
            for key, points in spec.image_points.items()
            if points.camera == camera and points.follows_frames and key in spec.inputs
        ]
        if not (grid or self.named):
            raise InputError(
                f"With policy.guide_grid=0 there is nothing to ask about on camera {camera!r}. "
                "Give a grid, or list an input in data.image_points."
            )
        self.to_pixels = nn.ModuleList(to_pixels(spec, key) for key in self.named)
        self.guide = build_module(point_encoder, 2 + 3 * horizon, 1) if grid else None
        named_points = sum(math.prod(spec.fields.arrays[key]) // 2 for key in self.named)
        self.width = 3 * horizon * named_points + (self.guide.width if self.guide else 0)
        centres = (torch.arange(grid) + 0.5) / grid
        self.shares: Tensor  # of each side
        self.register_buffer("shares", torch.cartesian_prod(centres, centres), persistent=False)

    def observe(self, batch: Batch) -> Batch:
        """It asks before a later feature jitters the points away from where the frame has them."""
        return with_obs(batch, {f"guide of {self.key}": self._answers(batch)})

    def forward(self, batch: Batch) -> Tensor:
        return batch.obs[f"guide of {self.key}"]

    def _answers(self, batch: Batch) -> Tensor:
        """(B, width), from the current step alone."""
        frames = batch.obs[self.key][:, -1]
        size, sides = len(frames), frame_sides(frames)
        shares = self.shares.expand(size, -1, -1)
        asked = [shares * sides - 0.5]
        named = [points_in(batch, self._spec, key) for key in self.named]
        for points, scale in zip(named, self.to_pixels, strict=True):
            asked.append(scale(points.xy[:, -1], batch.embodiment))
        queries = torch.cat(asked, dim=1)
        with torch.no_grad():
            xy, logits = self._predict(frames, queries, batch.instruction)
        motion = (xy - queries[:, None]) / (MOTION_UNIT * sides)
        future = torch.cat([motion, 1 - logits.sigmoid()[..., None]], dim=-1)
        counts = [points.shape[1] for points in asked]
        on_grid, *on_named = future.transpose(1, 2).flatten(2).split(counts, dim=1)

        features = [self.guide(torch.cat([2 * shares - 1, on_grid], dim=-1))] if self.guide else []
        for key, points, answers in zip(self.named, named, on_named, strict=True):
            visible = points.visible[:, -1, :, None]
            features.append((answers * visible).flatten(1) * batch.present[key][:, None])
        return torch.cat(features, dim=1) * batch.present[self.key][:, None]
