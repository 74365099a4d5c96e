"""The short training of a labelling network."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from trackpolicy.policy.optimization import Optimization

_SETTINGS = Optimization(lr=4e-3, weight_decay=1e-2, warmup_steps=30)


def fit(network: nn.Module, loss: Callable[[], Tensor], steps: int) -> None:
    """`loss` draws a batch of its own. The network is left frozen."""
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_SETTINGS.weight_decay)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _SETTINGS.lr * _SETTINGS.lr_factor(step, steps)
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    network.eval().requires_grad_(False)
