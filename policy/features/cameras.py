"""A camera's frames, through an image encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.features.base import EpisodeArrays, History
from trackpolicy.policy.features.hand import HandCrop
from trackpolicy.policy.features.language import LANGUAGE_EMBEDDING, Film
from trackpolicy.policy.normalizer import Normalizer

_USUAL_DIFFERENCE = 32.0  # levels


def frame_normalizer(spec: DataSpec, camera: str, encoder: Any) -> Normalizer:
    """Under `normalize.images=imagenet`, a pretrained encoder gets frames as it was trained."""
    normalizer = Normalizer(spec, camera)
    if spec.normalization.for_key(camera).images == "imagenet" and hasattr(encoder, "mean_std"):
        mean, deviation = encoder.mean_std
        normalizer.scale[:] = torch.tensor(1 / (255 * deviation))
        normalizer.offset[:] = torch.tensor(-mean / deviation)
    return normalizer


class CameraFeatures(History):
    background: Tensor | None

    def __init__(
        self,
        spec: DataSpec,
        key: str,
        encoder: Any,
        language_width: int,
        background: bool = False,
        crop_cm: float | None = None,
    ) -> None:
        """With `background`, the encoder sees how a frame differs from the usual one."""
        super().__init__()
        self.key, self.width = key, encoder.width * spec.n_obs_steps + 1
        self.normalizer = frame_normalizer(spec, key, encoder)
        self.encoder = encoder
        self.film = Film(language_width, encoder.channels) if language_width else None
        if background and (spec.augmentation.moves or spec.augmentation.recolours):
            raise InputError(
                "policy.subtract_background needs frames as they are. Use augment=none."
            )
        size, hand = spec.fields.cameras[key], spec.hand
        self.crop = (
            HandCrop(hand, key, crop_cm) if crop_cm and hand and key in hand.scales else None
        )
        self.register_buffer("background", torch.zeros(*size, 3) if background else None)

    def fit(self, episodes: EpisodeArrays) -> None:
        if self.background is not None and (clips := list(episodes(self.key))):
            self.background.copy_(torch.from_numpy(np.concatenate(clips)).median(dim=0).values)

    def forward(self, batch: Batch) -> Tensor:
        return self.with_maps(batch)[0] if self.film else super().forward(batch)

    def steps(self, batch: Batch) -> Tensor:
        return self.encoder(self._planes(batch)).unflatten(0, (len(batch), -1))

    def with_maps(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """What `forward` gives, and the encoder's maps (B, C, h, w) of the present frame."""
        maps = self.encoder.maps(self._planes(batch))
        if self.film:
            language = batch.obs[LANGUAGE_EMBEDDING].repeat_interleave(len(maps) // len(batch), 0)
            maps = self.film(maps, language)
        steps = self.encoder.locate(maps).unflatten(0, (len(batch), -1))
        return self._in_a_row(steps, batch), maps.unflatten(0, (len(batch), -1))[:, -1]

    def _planes(self, batch: Batch) -> Tensor:
        if self.background is not None:
            differences = (batch.obs[self.key] - self.background) / _USUAL_DIFFERENCE
            planes = differences.flatten(0, 1).permute(0, 3, 1, 2)
            return self.crop(planes, batch) if self.crop else planes
        return self.normalizer.planes(batch.obs[self.key], batch.embodiment)
