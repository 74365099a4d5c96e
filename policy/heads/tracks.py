"""The auxiliary task: from what the policy sees, say where points of the frame go next."""

from torch import Tensor, nn
from torch.nn import functional

from trackpolicy.datasets.images import Size
from trackpolicy.policy.layers import (
    MOTION_UNIT,
    ExactLinear,
    ResidualMlp,
    fourier_features,
    masked_mean,
)

_OCTAVES = 4


class TrackHead(nn.Module):
    """It reads the action head's context, and so teaches that context where things are."""

    def __init__(self, context_width: int, size: Size, horizon: int, width: int = 64) -> None:
        super().__init__()
        self.side = max(size)
        self.embed_context = nn.Linear(context_width, 2 * width)
        self.embed_query = ExactLinear(4 * _OCTAVES, width)
        self.body = ResidualMlp(width, depth=1)
        self.motion = nn.Linear(width, 2 * horizon)

    def forward(self, context: Tensor, queries: Tensor) -> Tensor:
        """From `context` (B, C) and `queries` (B, N, 2), positions (B, horizon, N, 2) in pixels."""
        gain, bias = self.embed_context(context)[:, None].chunk(2, dim=-1)
        embedded = self.embed_query(fourier_features(2 * queries / self.side - 1, _OCTAVES))
        motion = self.motion(self.body(embedded * (1 + gain) + bias)).float()
        motion = motion.unflatten(-1, (-1, 2)).transpose(1, 2)
        return queries[:, None] + motion * (MOTION_UNIT * self.side)

    def loss(self, context: Tensor, xy: Tensor, visible: Tensor) -> Tensor:
        """`xy` (B, 1 + horizon, N, 2) starts now. Only `visible` positions count."""
        unit = MOTION_UNIT * self.side
        predicted = self(context, xy[:, 0])
        errors = functional.smooth_l1_loss(predicted / unit, xy[:, 1:] / unit, reduction="none")
        return masked_mean(errors, visible[:, 1:, :, None])
