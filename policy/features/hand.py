"""Frames as a camera that follows the hand would show them.

What lies near the hand then looks the same anywhere on the table, so a few demonstrations teach
every place.
"""

import torch
from torch import Tensor, nn

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.hand_cameras import HandCameras
from trackpolicy.policy.features.base import Feature, with_obs

_PLACE = "place of the hand"  # (B, T, 3) centimetres
_BLURRED_CM = 5.0
_SHOWS, _USUALLY = 0.6, 0.4  # the hand is where the difference is so large in this share of crops
_ERASED, _BLOCKS = 0.2, 6  # the share of a crop's blocks, of which there are so many a side
_NOISE = 0.4  # at most, in the units of a difference
_LEAST_SIDE = 16


class HandPlace(Feature):
    """In training it blurs where on the table the hand is, so that the picture must tell."""

    def __init__(self, hand: HandCameras) -> None:
        super().__init__()
        self.key, self._hand = hand.key, hand

    def observe(self, batch: Batch) -> Batch:
        place = batch.obs[self.key][..., self._hand.columns] / self._hand.centimetre
        return with_obs(batch, {_PLACE: nn.functional.pad(place, (0, 3 - place.shape[-1]))})

    def supervise(self, batch: Batch) -> tuple[Batch, dict[str, Tensor]]:
        batch, state = self.observe(batch), batch.obs[self.key].clone()
        if self.training:
            noise = torch.randn(len(batch), 1, 2, device=state.device)
            state[..., self._hand.columns[:2]] += noise * _BLURRED_CM * self._hand.centimetre
        return with_obs(batch, {self.key: state}), {}


class HandCrop(nn.Module):
    """A square of one camera's frames, about the hand."""

    projection: Tensor
    grid: Tensor

    def __init__(self, hand: HandCameras, camera: str, centimetres: float) -> None:
        super().__init__()
        side = max(_LEAST_SIDE, 4 * round(centimetres * hand.scales[camera] / 4))
        line = torch.arange(side) - (side - 1) / 2
        self.register_buffer("projection", torch.tensor(hand.projections[camera]), False)
        self.register_buffer(
            "grid", torch.stack(torch.meshgrid(line, line, indexing="xy"), 2), False
        )

    def forward(self, differences: Tensor, batch: Batch) -> Tensor:
        """From frames less their background (B * T, 3, H, W), the crops (B * T, 3, S, S)."""
        place = batch.obs[_PLACE]
        at = self._pixels(place)
        if not self.training:
            return _sampled(differences, at)
        if len(batch.hand_shift):
            # The state says that the hand is elsewhere, so all but the hand moves in its crop.
            true = self._pixels(place - batch.hand_shift[:, None])
            shows = (_sampled(differences, true).contiguous().abs().amax(1, True) > _SHOWS).float()
            is_hand = nn.functional.max_pool2d(1.0 * (shows.mean(0) > _USUALLY), 3, 1, 1)
            share = nn.functional.avg_pool2d(is_hand, 3, 1, 1, count_include_pad=False)
            at = at + (true - at) * share[..., None]
        return _degraded(_sampled(differences, at))

    def _pixels(self, place: Tensor) -> Tensor:
        """(B * T, S, S, 2). It has no matrix product, which autocast would round."""
        seen = (place.flatten(0, 1)[:, None] * self.projection[:, :3]).sum(2) + self.projection[
            :, 3
        ]
        return self.grid + (seen[:, :2] / seen[:, 2:].clamp(min=1e-6))[:, None, None]


def _degraded(crops: Tensor) -> Tensor:
    """Partly erased, faded and noisy, as by another encoder, so that videos look like the rest."""

    def drawn(*shape: int) -> Tensor:
        return torch.rand(len(crops), *shape, device=crops.device)

    grey = (crops[:, :1] + crops[:, 1:2] + crops[:, 2:]) / 3
    crops = torch.lerp(crops, grey, 0.4 * drawn(1, 1, 1)) * (0.85 + 0.3 * drawn(1, 1, 1))
    crops = crops + _NOISE * drawn(1, 1, 1) * (2 * drawn(*crops.shape[1:]) - 1)
    kept = 1.0 * (drawn(1, _BLOCKS, _BLOCKS) > _ERASED)
    return crops * nn.functional.interpolate(kept, crops.shape[2:])


def _sampled(planes: Tensor, pixels: Tensor) -> Tensor:
    sides = torch.tensor([planes.shape[3], planes.shape[2]], device=planes.device)
    crops = nn.functional.grid_sample(planes, (2 * pixels + 1) / sides - 1, align_corners=False)
    return crops.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # channels last is quicker
