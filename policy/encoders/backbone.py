"""Any backbone of timm that gives feature maps, such as a ResNet or a ViT."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor, nn

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.policy.encoders.cnn import spatial_softmax

_CHANNELS_IN_A_GROUP = 16


class TimmEncoder(nn.Module):
    """The backbone up to `stage`, then a spatial softmax that gives x and y of `points`."""

    def __init__(
        self,
        name: str,
        pretrained: bool = False,
        stage: int = -1,
        points: int = 32,
        group_norm: bool = False,
        options: dict[str, Any] | None = None,
        mean_std: Sequence[Sequence[float]] | None = None,
    ) -> None:
        """`group_norm` replaces batch normalization. `options` go to `timm.create_model`.

        `mean_std` (2, 3) describes the RGB values, in 0..1, that the weights were trained on. By
        default it is from the model's `pretrained_cfg`.
        """
        super().__init__()
        timm = import_extra("timm", "timm")
        if ":" in name or not timm.is_model(name):  # "hf-hub:" would fetch even without weights
            raise InputError(f"timm has no model {name!r}. See timm.list_models().")
        if pretrained and group_norm:
            raise InputError(
                "Pretrained weights depend on their batch normalization. "
                "Set policy.encoder.pretrained or policy.encoder.group_norm to false."
            )
        try:
            self.backbone = timm.create_model(
                name,
                pretrained,
                checkpoint_path=None,  # so that no export's options can have a file unpickled
                features_only=True,
                out_indices=(stage,),
                **options or {},
            )
        except (OSError, RuntimeError, AssertionError, IndexError) as error:
            raise InputError(
                f"timm cannot make {name} up to stage {stage}: {error}. Check policy.encoder. "
                "With pretrained=false it needs no download."
            ) from error
        if group_norm:
            _use_group_norm(self.backbone)
        own = self.backbone.pretrained_cfg
        self.mean_std = (
            _checked(mean_std) if mean_std is not None else np.array([own["mean"], own["std"]])
        )
        self.width = 2 * points
        self.channels: int = self.backbone.feature_info.channels()[0]
        self.heatmaps = nn.Conv2d(self.channels, points, 1, bias=False)

    def forward(self, frames: Tensor) -> Tensor:
        """(N, 3, H, W) to (N, 2 * points)."""
        return self.locate(self.maps(frames))

    def maps(self, frames: Tensor) -> Tensor:
        return self.backbone(frames)[0]

    def locate(self, maps: Tensor) -> Tensor:
        return spatial_softmax(self.heatmaps(maps).float()).flatten(1)


def _checked(mean_std: Sequence[Sequence[float]]) -> np.ndarray:
    with suppress(TypeError, ValueError):
        values = np.array(mean_std, float)
        if values.shape == (2, 3) and np.isfinite(values).all() and (values[1] > 0).all():
            return values
    raise InputError(
        f"policy.encoder.mean_std={mean_std} must be three means and three positive deviations, "
        "as in [[0.5,0.5,0.5],[0.5,0.5,0.5]], or null for the model's own."
    )


def _use_group_norm(backbone: nn.Module) -> None:
    for name, module in list(backbone.named_modules()):
        if type(module) is nn.BatchNorm2d:
            groups = max(1, module.num_features // _CHANNELS_IN_A_GROUP)
            backbone.set_submodule(name, nn.GroupNorm(groups, module.num_features))
        elif isinstance(module, nn.BatchNorm2d):  # timm fuses some with their activation
            raise InputError("policy.encoder.group_norm is for ResNets. Set it to false.")
