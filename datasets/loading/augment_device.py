"""The pixel half of augmentation, for a whole batch on the training device."""

import torch
from torch import Tensor
from torch.nn import functional


def augment_on_device(
    clips: Tensor, positions: Tensor | None = None, colours: Tensor | None = None
) -> Tensor:
    """`augment_clips` for uint8 (B, T, H, W, 3), with (B, 2, 3) and (B, 3, 4) matrices."""
    if positions is None and colours is None:
        return clips
    batch, steps, height, width, _ = clips.shape
    with torch.autocast(clips.device.type, enabled=False):
        pixels = clips.float()
        if colours is not None:
            flat = pixels.reshape(batch, -1, 3) @ colours[..., :3].mT + colours[:, None, :, 3]
            pixels = flat.clamp(0, 255).view(clips.shape)
        if positions is not None:
            planes = pixels.permute(0, 1, 4, 2, 3).reshape(batch, steps * 3, height, width)
            grid = _sampling_grid(positions, height, width)
            planes = functional.grid_sample(planes, grid, align_corners=False)
            pixels = planes.view(batch, steps, 3, height, width).permute(0, 1, 3, 4, 2)
    return pixels.round().to(torch.uint8).contiguous()


def _sampling_grid(positions: Tensor, height: int, width: int) -> Tensor:
    """For each new pixel, where it was, in -1..1: (B, H, W, 2)."""
    axes = [torch.arange(side, device=positions.device) for side in (width, height)]
    new = torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=-1).reshape(1, -1, 2)
    old = (new - positions[:, None, :, 2]) @ torch.linalg.inv_ex(positions[..., :2]).inverse.mT
    return ((2 * old + 1) / old.new_tensor([width, height]) - 1).view(-1, height, width, 2)
