"""The `optimizer` section of the config."""

import math
from dataclasses import dataclass


@dataclass
class Optimization:
    """AdamW, with a linear warm-up and then a cosine down to zero at the last step."""

    lr: float = 1e-3  # the peak learning rate
    weight_decay: float = 1e-4
    warmup_steps: int = 100  # the rate rises linearly over this many steps
    ema_decay: float = 0.999  # for the moving average of the weights, which is what is exported

    def lr_factor(self, step: int, max_steps: int) -> float:
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        progress = (step - self.warmup_steps) / max(1, max_steps - self.warmup_steps)
        return (1 + math.cos(math.pi * progress)) / 2
