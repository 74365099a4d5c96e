"""`last.ckpt` and `best.ckpt`: written atomically, on a schedule and when a signal arrives."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.common.process import STOPS, signals
from trackpolicy.pipeline.run_record import RunRecord, read_checkpoint

_STEPS_BETWEEN_VOTES = 10  # ranks must agree on when to stop, and asking stalls a GPU


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        with atomic_file(Path(path)) as draft, draft.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Checkpoints(Callback):
    def __init__(self, folder: Path, every_n_steps: int, run: RunRecord) -> None:
        self.interrupted = False
        self._folder = folder
        self._every_n_steps = every_n_steps
        self._run = run
        self._signalled = False
        self._best_loss = math.inf
        self._step = 0
        self._signals = ExitStack()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._step = trainer.global_step
        self._signals.enter_context(signals(STOPS, self._note_signal))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == self._step:  # gradients are still accumulating
            return
        self._step = step = trainer.global_step
        if trainer.world_size == 1 or step % _STEPS_BETWEEN_VOTES == 0:
            self.interrupted = trainer.strategy.reduce_boolean_decision(self._signalled, all=False)
        due = self._every_n_steps > 0 and step % self._every_n_steps == 0
        if due or self.interrupted or step == trainer.max_steps:
            trainer.save_checkpoint(self._folder / "last.ckpt", weights_only=False)
        if self.interrupted:
            trainer.should_stop = True
            trainer.limit_val_batches = 0

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.interrupted |= self._signalled
        self._signals.close()

    def on_exception(self, *_: Any) -> None:
        self._signals.close()

    def save_if_best(self, trainer: Trainer, loss: float) -> None:
        if trainer.strategy.broadcast(loss < self._best_loss):
            self._best_loss = loss
            # Both, so that a resumed run knows the loss to beat.
            for name in ("best.ckpt", "last.ckpt"):
                trainer.save_checkpoint(self._folder / name, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, state: Any) -> None:
        if not all(weight.isfinite().all() for weight in state["state_dict"].values()):
            raise InputError(
                f"The weights are NaN or infinite at step {trainer.global_step}, and were not "
                "saved. Lower optimizer.lr, or set trainer.gradient_clip_val, in a new run_dir."
            )
        state["trackpolicy"] = self._run.to_plain()

    def state_dict(self) -> dict[str, Any]:
        return {"best_loss": self._best_loss}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best_loss = state_dict["best_loss"]

    def _note_signal(self, *_: Any) -> None:
        self._signalled = True
