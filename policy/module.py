"""The training step that every policy and the track predictor share."""

import copy
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.policy.networks import Network
from trackpolicy.policy.optimization import Optimization


class PolicyModule(LightningModule):
    """Trains `network`, and keeps in `ema` the average of its weights, which is what gets used."""

    def __init__(
        self, network: Network, optimization: Optimization, loss_weights: dict[str, float]
    ) -> None:
        super().__init__()
        self.network = network
        self.ema = copy.deepcopy(network).requires_grad_(False).eval()
        self._optimization = optimization
        self._loss_weights = loss_weights

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self._optimization
        trained = [weight for weight in self.network.parameters() if weight.requires_grad]
        # A fused step unscales by itself, which is after Lightning has clipped.
        return torch.optim.AdamW(
            trained,
            settings.lr,
            weight_decay=settings.weight_decay,
            fused=self.trainer.precision != "16-mixed",
        )

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        self._seed_noise(batch)
        return self._with_total(self.network(batch))

    def validation_step(self, batch: Batch) -> dict[str, Tensor]:
        self._seed_noise(batch)
        return self._with_total(self.ema(batch)) | self.ema.errors(batch)

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, *closure: Any) -> None:
        # The rate and the average follow from the step, so a resumed run has no state to lose.
        step, settings = self.global_step, self._optimization
        for group in optimizer.param_groups:
            group["lr"] = settings.lr * settings.lr_factor(step, self.trainer.max_steps)
        super().optimizer_step(epoch, batch_idx, optimizer, *closure)
        decay = min(settings.ema_decay, (1 + step) / (10 + step))
        with torch.no_grad():
            torch._foreach_lerp_([*self.ema.parameters()], [*self.network.parameters()], 1 - decay)
            for average, buffer in zip(self.ema.buffers(), self.network.buffers(), strict=True):
                average.copy_(buffer)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, *_: Any, **__: Any
    ) -> None:
        if gradient_clip_val:  # Lightning declines to clip for a fused optimizer
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), gradient_clip_val)

    def _seed_noise(self, batch: Batch) -> None:
        torch.default_generator.manual_seed(batch.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(batch.seed)

    def _with_total(self, losses: dict[str, Tensor]) -> dict[str, Tensor]:
        total = sum(self._loss_weights.get(name, 1.0) * loss for name, loss in losses.items())
        named = {f"{name}_loss": loss.detach() for name, loss in losses.items()}
        return {"loss": torch.as_tensor(total), **named}
