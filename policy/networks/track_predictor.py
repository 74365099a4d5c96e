"""From one frame of any camera, where points go next (as in ATM, Wen et al. 2023)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.building import build_module
from trackpolicy.policy.features.cameras import frame_normalizer
from trackpolicy.policy.features.language import Film, LanguageFeatures, TextEncoder
from trackpolicy.policy.layers import (
    MOTION_UNIT,
    fourier_features,
    frame_sides,
    masked_mean,
    mlp_trunk,
)
from trackpolicy.policy.networks.base import Network

_OCTAVES = 3
_HUBER_WIDTH = 0.1  # in motion units


class TrackPredictor(Network):
    """All cameras share its weights. It stretches frames to the size of the first it trained on."""

    learns_tracks = True

    def __init__(
        self,
        spec: DataSpec,
        head: dict[str, Any],
        encoder: dict[str, Any] | None,
        width: int,
        text: TextEncoder | None = None,
    ) -> None:
        super().__init__(spec)
        if not encoder:
            raise InputError("A track predictor needs an image encoder. Add encoder=cnn.")
        camera, self.size = next(iter(spec.fields.cameras.items()))
        self.encoder = build_module(encoder)
        self.normalizer = frame_normalizer(spec, camera, self.encoder)
        self.language = LanguageFeatures(text) if text else None
        self.film = Film(self.language.width, self.encoder.channels) if self.language else None
        seen = self.encoder.width + (self.language.width if self.language else 0)
        self.trunk = mlp_trunk(seen, width)
        query_width = self.encoder.channels + self.encoder.width + 4 * _OCTAVES
        self.head = build_module(head, width, query_width, spec.track_horizon)

    def predict(
        self, frames: Tensor, queries: Tensor, instructions: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """From uint8 `frames` (B, H, W, 3) and `queries` (B, N, 2) in their pixels:

        positions (B, horizon, N, 2) in the same pixels, and logits of visibility (B, horizon, N).
        """
        sides = frame_sides(frames)
        planes = self.normalizer(frames.float(), frames.new_zeros(len(frames), dtype=torch.long))
        planes = planes.permute(0, 3, 1, 2)
        if planes.shape[2:] != self.size:
            planes = functional.interpolate(planes, self.size, mode="bilinear", antialias=True)
        maps = self.encoder.maps(planes)
        language = [self.language.embed(instructions)] if self.language else []
        if self.film:
            maps = self.film(maps, *language)
        landmarks = self.encoder.locate(maps)
        context = self.trunk(torch.cat([landmarks, *language], dim=1))

        places = (2 * queries + 1) / sides - 1
        looks = functional.grid_sample(
            maps.float(), places[:, None], padding_mode="border", align_corners=False
        )
        offsets = landmarks.view(len(frames), 1, -1, 2) - places[:, :, None]
        described = [looks[:, :, 0].mT, offsets.flatten(2), fourier_features(places, _OCTAVES)]
        future = self.head(context, torch.cat(described, dim=-1))
        return queries[:, None] + future[..., :2] * MOTION_UNIT * sides, future[..., 2]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The losses by name. A hidden point has no position, and an untracked one nothing."""
        errors, visibility_losses = [], []
        for camera, tracks in batch.tracks.items():
            xy, logits = self._predict_tracked(batch, camera)
            unit = MOTION_UNIT * frame_sides(batch.obs[camera])
            error = functional.smooth_l1_loss(
                xy / unit, tracks.xy[:, 1:] / unit, reduction="none", beta=_HUBER_WIDTH
            )
            errors.append(error.mean(dim=-1))
            visible = tracks.visible[:, 1:].float()
            visibility_losses.append(
                functional.binary_cross_entropy_with_logits(logits, visible, reduction="none")
            )
        return {
            "tracks": masked_mean(torch.cat(errors), _ahead(batch, "visible")),
            "visibility": masked_mean(torch.cat(visibility_losses), _ahead(batch, "tracked")),
        }

    def errors(self, batch: Batch) -> dict[str, Tensor]:
        """Mean distances from the tracks, beside that of guessing that nothing moves."""
        true, visible = _ahead(batch, "xy"), _ahead(batch, "visible")
        guesses = {
            "track_error_px": list(self.predict_tracks(batch).values()),
            "standstill_error_px": [tracks.xy[:, :1] for tracks in batch.tracks.values()],
        }
        return {
            name: masked_mean((torch.cat(guess) - true).norm(dim=-1), visible)
            for name, guess in guesses.items()
        }

    def predict_tracks(self, batch: Batch) -> dict[str, Tensor]:
        return {camera: self._predict_tracked(batch, camera)[0] for camera in batch.tracks}

    def _predict_tracked(self, batch: Batch, camera: str) -> tuple[Tensor, Tensor]:
        queries = batch.tracks[camera].xy[:, 0]
        return self.predict(batch.obs[camera][:, -1], queries, batch.instruction)


def _ahead(batch: Batch, name: str) -> Tensor:
    """One of the tracks' arrays after now, with the cameras end to end."""
    return torch.cat([getattr(tracks, name)[:, 1:] for tracks in batch.tracks.values()])
