"""The track predictor's head, which answers for each query point apart."""

from torch import Tensor, nn

from trackpolicy.policy.layers import ExactLinear, ResidualMlp


class MotionHead(nn.Module):
    def __init__(
        self, context_width: int, query_width: int, horizon: int, width: int = 64, depth: int = 2
    ) -> None:
        super().__init__()
        self.embed_context = nn.Linear(context_width, 2 * width)
        self.embed_query = ExactLinear(query_width, width)
        self.body = ResidualMlp(width, depth)
        self.future = ExactLinear(width, 3 * horizon)

    def forward(self, context: Tensor, queries: Tensor) -> Tensor:
        """(B, C) and (B, N, Q) to (B, horizon, N, 3): motion in x and y, and a visibility logit."""
        gain, bias = self.embed_context(context)[:, None].chunk(2, dim=-1)
        future = self.future(self.body(self.embed_query(queries) * (1 + gain) + bias))
        return future.unflatten(-1, (-1, 3)).transpose(1, 2)
