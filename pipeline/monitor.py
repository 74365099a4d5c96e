"""What a run reports while it trains: a progress bar, metrics and pictures."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.pipeline.guidance import track_overlays
from trackpolicy.pipeline.loggers import RunLog


class Monitor(Callback):
    def __init__(
        self, every_n_steps: int, run_log: RunLog, on_validated: Callable[[Trainer, float], None]
    ) -> None:
        """`on_validated` is given the loss."""
        self._every_n_steps, self._log = every_n_steps, run_log
        self._on_validated = on_validated
        self._values: dict[str, dict[str, list[torch.Tensor]]] = {"train": {}, "val": {}}
        self._shown: dict[str, str] = {}
        self._samples = 0
        self._bar = tqdm(disable=True)
        self._started = self._idle_since = self._waited = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._bar = tqdm(
            desc="Training",
            initial=trainer.global_step,
            total=trainer.max_steps,
            unit="step",
            mininterval=0.5 if sys.stderr.isatty() else 30,  # a log file needs few lines
            maxinterval=60,
            disable=not trainer.is_global_zero,
        )
        self._step = trainer.global_step
        self._restart_clock()

    def on_train_batch_start(self, *_: Any) -> None:
        self._waited += time.perf_counter() - self._idle_since

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        # Lightning has divided the loss among the accumulated batches.
        self._collect(
            "train", outputs | {"loss": outputs["loss"] * trainer.accumulate_grad_batches}
        )
        self._samples += len(batch) * trainer.world_size
        if (step := trainer.global_step) != self._step:
            self._step = step
            if step % self._every_n_steps == 0 or step == trainer.max_steps:
                seconds = time.perf_counter() - self._started
                speed = {
                    "train/lr": trainer.optimizers[0].param_groups[0]["lr"],
                    "train/samples_per_second": self._samples / seconds,
                    "train/data_wait_share": self._waited / seconds,
                }
                self._report(trainer, "train", speed)
                self._restart_clock()
            self._bar.update()
        self._idle_since = time.perf_counter()

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, batch_idx: int, *_: Any
    ) -> None:
        self._collect("val", outputs)
        if batch_idx == 0 and trainer.is_global_zero:
            for camera, picture in track_overlays(module.ema, batch).items():
                self._log.log_image(f"tracks/{camera}", picture, trainer.global_step)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._paused = time.perf_counter()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._values["val"]:
            self._on_validated(trainer, self._report(trainer, "val", {}))
        self._idle_since = time.perf_counter()
        self._started += self._idle_since - self._paused

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._bar.close()

    def on_exception(self, *_: Any) -> None:
        self._bar.close()

    def _restart_clock(self) -> None:
        self._started = self._idle_since = time.perf_counter()
        self._waited, self._samples = 0.0, 0

    def _collect(self, stage: str, outputs: dict[str, torch.Tensor]) -> None:
        for name, value in outputs.items():
            self._values[stage].setdefault(name, []).append(value.detach())

    def _report(self, trainer: Trainer, stage: str, extra: dict[str, float]) -> float:
        """Log the means since the last report, and return the loss."""
        values, self._values[stage] = self._values[stage], {}
        means = {
            f"{stage}/{name}": torch.stack(v).float().mean().item() for name, v in values.items()
        }
        loss = means[f"{stage}/loss"]
        if not math.isfinite(loss):
            raise InputError(
                f"The loss is {loss} at step {trainer.global_step}. Lower optimizer.lr and use a "
                "new run_dir, or look for faults in the data with `trackpolicy check`."
            )
        self._log.log_metrics(means | extra, step=trainer.global_step)
        self._shown[stage] = f"{loss:.3g}"
        self._bar.set_postfix(self._shown, refresh=False)
        return loss
