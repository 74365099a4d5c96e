"""A small convolutional encoder that reports where things are."""

import torch
from torch import Tensor, nn


class SmallCnn(nn.Module):
    """Convolutions at a quarter of the resolution, then a spatial softmax (Levine et al. 2016).

    It gives x and y of each of `points`, in -1..1 from edge to edge, for frames of any size.
    """

    def __init__(self, points: int = 16, channels: int = 32, depth: int = 3) -> None:
        super().__init__()
        self.width, self.channels = 2 * points, channels
        # Even kernels keep each cell centred on the pixels that it stands for.
        convolutions = [
            nn.Conv2d(3, channels // 2, 4, stride=2, padding=1),
            nn.Conv2d(channels // 2, channels, 4, stride=2, padding=1),
        ]
        for layer in range(depth - 2):
            spread = 1 + layer % 2
            convolutions.append(nn.Conv2d(channels, channels, 3, padding=spread, dilation=spread))
        self.layers = nn.Sequential()
        for convolution in convolutions:
            nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
            self.layers.extend([convolution, nn.ReLU(inplace=True)])
        self.layers.append(nn.Conv2d(channels, points, 1, bias=False))

    def forward(self, frames: Tensor) -> Tensor:
        """(N, 3, H, W) to (N, 2 * points)."""
        return self.locate(self.maps(frames))

    def maps(self, frames: Tensor) -> Tensor:
        return self.layers[:-1](frames)

    def locate(self, maps: Tensor) -> Tensor:
        return spatial_softmax(self.layers[-1](maps).float()).flatten(1)


def spatial_softmax(maps: Tensor) -> Tensor:
    """The expected position (N, K, 2) under each of the maps (N, K, h, w)."""
    weights = maps.flatten(2).softmax(dim=-1).view(maps.shape)
    positions = []
    for marginal in (weights.sum(dim=2), weights.sum(dim=3)):
        cells = marginal.shape[-1]
        centres = (2 * torch.arange(cells, device=maps.device) + 1) / cells - 1
        positions.append((marginal * centres).sum(dim=-1))
    return torch.stack(positions, dim=-1)
