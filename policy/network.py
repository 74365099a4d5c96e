"""Observations to one context vector, and from it an action chunk and, in training, tracks."""

import math
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.fields import ACTION
from trackpolicy.datasets.spec import DataSpec
from trackpolicy.datasets.windows import Batch
from trackpolicy.policy.layers import ExactLinear
from trackpolicy.policy.normalizer import scaler_for
from trackpolicy.policy.observation import ArrayFeatures, CameraFeatures, DetectedPoints
from trackpolicy.policy.track_head import TrackHead

_CHANGE_GAIN = 8.0  # from one step to the next, things move by a small part of their range


def build_module(config: dict[str, Any], *arguments: Any) -> nn.Module:
    """Construct the class that `config["_target_"]` names, with the rest as its options."""
    options = {key: value for key, value in config.items() if key != "_target_"}
    module, _, name = config["_target_"].rpartition(".")
    try:
        constructor = getattr(import_module(module), name)
        if not (isinstance(constructor, type) and issubclass(constructor, nn.Module)):
            raise TypeError("it is not a torch module")
        return constructor(*arguments, **options)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"Cannot build {config['_target_']}: {error}. Check its config."
        ) from error


class PolicyNetwork(nn.Module):
    """Takes batches as `Batches` makes them: raw units, uint8 frames, encoded actions."""

    def __init__(
        self,
        spec: DataSpec,
        head: dict[str, Any],
        encoder: dict[str, Any] | None,
        detector: dict[str, Any] | None = None,
        origin: str | None = None,
        width: int = 256,
    ) -> None:
        """Arrays among the spec's labels are found in the frames by a `detector`.

        `origin` names an input that is a point in the same units as the image points, whose
        offsets from it then become features too.
        """
        super().__init__()
        self.spec = spec
        fields = spec.fields
        labels = [key for key in fields.arrays if key not in spec.inputs]
        if labels and not detector:
            raise InputError(f"policy.detect={labels} needs a policy.detector.")
        self.detected = nn.ModuleList(
            DetectedPoints(spec, key, lambda *shape: build_module(detector or {}, *shape))
            for key in labels
        )
        cameras = [
            CameraFeatures(spec, k, build_module(encoder)) for k in fields.cameras if encoder
        ]
        arrays = [ArrayFeatures(spec, key, origin) for key in fields.arrays]
        features: list[Any] = [*cameras, *arrays]
        self.features = nn.ModuleList(features)
        watched = {spec.image_points[key].camera for key in labels}
        if not encoder and (unseen := fields.cameras.keys() - watched):
            raise InputError(
                f"Nothing reads camera {min(unseen)!r}. "
                "Set policy.encoder, or leave it out of `inputs`."
            )
        total = sum(feature.width * spec.n_obs_steps + 1 for feature in features)
        self.trunk = nn.Sequential(
            ExactLinear(total, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.action_scaler = scaler_for(spec, ACTION)
        self.head: Any = build_module(head, width, spec.horizon, fields.action_size)
        tracked = fields.cameras.values() if spec.track_horizon else ()
        self.track_heads = nn.ModuleList(TrackHead(width, s, spec.track_horizon) for s in tracked)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The losses by name."""
        losses = {}
        obs = dict(batch["obs"])
        for points in self.detected:
            assert isinstance(points, DetectedPoints)
            losses[f"{points.key}_px"], obs[points.key] = points.teach(batch)
        context = self._context(obs, batch)
        actions = self.action_scaler(batch["action"], batch["robot"])
        mask = batch["action_mask"][..., None] & batch["action_dims"][:, None]
        losses["action"] = self.head.loss(context, actions, mask)
        if self.track_heads:
            per_camera = [
                head.loss(context, tracks["xy"], tracks["visible"])  # type: ignore[operator]
                for head, tracks in zip(self.track_heads, batch["tracks"].values(), strict=True)
            ]
            losses["tracks"] = torch.stack(per_camera).mean()
        return losses

    def context(self, batch: Batch) -> Tensor:
        """(B, width), from the inputs alone."""
        found = {points.key: points(batch) for points in self.detected}
        return self._context(batch["obs"] | found, batch)

    def sample(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """Encoded actions (B, horizon, A), in the data's units."""
        chunk = self.head.sample(self.context(batch), generator)
        return self.action_scaler.invert(chunk, batch["robot"])

    def _context(self, obs: dict[str, Tensor], batch: Batch) -> Tensor:
        columns = []
        for feature in self.features:
            history = feature(obs, batch["robot"])  # (B, n_obs_steps, width)
            changes = history.diff(dim=1).flatten(1) * _CHANGE_GAIN
            present = batch["present"][feature.key][:, None]
            columns += [torch.cat([history[:, -1], changes], dim=1) * present, present]
        return self.trunk(torch.cat(columns, dim=1))

    def parameter_count(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters())
