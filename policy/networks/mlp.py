"""Features side by side, an MLP that makes one context vector of them, and heads that read it."""

from typing import Any

import torch
from torch import Tensor, nn

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.policy.building import build_module
from trackpolicy.policy.features.base import EpisodeArrays, Feature
from trackpolicy.policy.features.compose import build_features
from trackpolicy.policy.features.progress import Progress
from trackpolicy.policy.heads.tracks import TrackHead
from trackpolicy.policy.layers import mlp_trunk
from trackpolicy.policy.networks.base import Network, Plan
from trackpolicy.policy.normalizer import Normalizer


class MlpNetwork(Network):
    learns_tracks = True

    def __init__(self, spec: DataSpec, head: dict[str, Any], width: int, **features: Any) -> None:
        """`features` are the arguments of `build_features`."""
        super().__init__(spec)
        for name, module in build_features(spec, **features).items():
            self.add_module(name, module)
        self.progress = Progress(width, spec.horizon) if spec.has_progress else None
        self.memory_size = int(spec.has_progress)
        self._features = [module for module in self.modules() if isinstance(module, Feature)]
        self.hideable = [key for feature in self._features for key in feature.hideable]
        self.trunk = mlp_trunk(sum(feature.width for feature in self._features), width)
        self.action_normalizer = Normalizer(spec, ACTION)
        self.head = build_module(head, width, spec.horizon, spec.fields.action_size)
        tracked = spec.fields.cameras.values() if spec.track_horizon else ()
        self.track_heads = nn.ModuleList(TrackHead(width, s, spec.track_horizon) for s in tracked)

    def fit(self, episodes: EpisodeArrays) -> None:
        for feature in self._features:
            feature.fit(episodes)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for feature in self._features:
            batch, own = feature.supervise(batch)
            losses |= own
        context = self._context(batch)
        actions = self.action_normalizer(batch.action, batch.embodiment)
        losses["action"] = self.head.loss(context, actions, batch.action_mask)
        if self.progress:
            losses["progress"] = self.progress.loss(context, batch)
        if self.track_heads:
            per_camera = [
                head.loss(context, tracks.xy, tracks.visible)  # type: ignore[operator]
                for head, tracks in zip(self.track_heads, batch.tracks.values(), strict=True)
            ]
            losses["tracks"] = torch.stack(per_camera).mean()
        return losses

    def sample(self, batch: Batch, generator: torch.Generator) -> Tensor:
        batch = self._observe(batch)
        chunk = self.head.sample(self._context(batch), generator)
        actions = self.action_normalizer.invert(chunk, batch.embodiment)
        for feature in reversed(self._features):
            actions = feature.restore(actions, batch)
        return actions

    def plan(self, batch: Batch, generator: torch.Generator) -> Plan:
        plan = super().plan(batch, generator)
        if not self.progress:
            return plan
        ahead = self.progress.ahead(self._context(batch), batch)
        return plan._replace(memories=ahead.clamp(0, 1)[..., None])

    def predict_tracks(self, batch: Batch) -> dict[str, Tensor]:
        if not self.track_heads:
            return {}
        context = self._context(self._observe(batch))
        pairs = zip(self.track_heads, batch.tracks.items(), strict=True)
        return {camera: head(context, tracks.xy[:, 0]) for head, (camera, tracks) in pairs}

    def parts(self) -> dict[str, nn.Module]:
        """They follow the inputs' names, not their order."""
        parts = {name: part for each in self._features for name, part in each.parts().items()}
        for camera, head in zip(self.spec.fields.cameras, self.track_heads, strict=False):
            parts[f"track_head.{camera}"] = head
        return parts | {"trunk": self.trunk, "head": self.head}

    def _observe(self, batch: Batch) -> Batch:
        for feature in self._features:
            batch = feature.observe(batch)
        return batch

    def _context(self, batch: Batch) -> Tensor:
        """(B, width)"""
        return self.trunk(torch.cat([feature(batch) for feature in self._features], dim=1))
