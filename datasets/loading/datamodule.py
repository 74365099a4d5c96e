"""Lightning's view of the training data: one endless epoch that starts at the current step."""

import itertools
import math
import signal
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from typing import Any

import cv2
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from trackpolicy.datasets.loading.augment_device import augment_on_device
from trackpolicy.datasets.loading.batches import Batches
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.batch import Batch

_WORKER_GRACE_SECONDS = 30


class WindowDataModule(LightningDataModule):
    def __init__(self, data: TrainingData, seed: int, workers: int, on_device: bool) -> None:
        """`on_device` augments the pixels there, after the transfer."""
        super().__init__()
        batch_size, val_batches = data.settings.batch_size, data.settings.val_batches
        weights = [item.weight for item in data.mix]
        spec = data.spec
        self.train = Batches(
            spec,
            data.train,
            weights,
            batch_size,
            seed,
            on_device=on_device,
            endings=data.settings.endings,
            synthesis=data.settings.synthesis,
            synthesizer=data.synthesizer,
        )
        self.val = Batches(spec, data.val, weights, batch_size, seed=0, training=False)
        self.val_batches = min(val_batches, math.ceil(sum(map(len, data.val)) / batch_size))
        self._workers = workers
        self._copies: torch.cuda.Stream | None = None

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer is not None
        done = trainer.global_step * trainer.accumulate_grad_batches * trainer.world_size
        numbers = _Endless(done + trainer.global_rank, trainer.world_size)
        return DataLoader(
            self.train,  # type: ignore[arg-type]
            batch_size=None,
            sampler=numbers,
            num_workers=self._workers,
            worker_init_fn=_start_worker,
            pin_memory=trainer.strategy.root_device.type == "cuda",
        )

    def val_dataloader(self) -> DataLoader:
        # Every rank sees the same batches, so all agree on the result without talking.
        batches: Any = self.val
        return DataLoader(batches, batch_size=None, sampler=range(self.val_batches))

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        """On a stream of its own, so that it overlaps the last step. Lightning's copy blocks."""
        if device.type != "cuda":
            return batch.to(device)
        self._copies = self._copies or torch.cuda.Stream(device)
        with torch.cuda.stream(self._copies):
            batch = batch.to(device, non_blocking=True)
        steps = torch.cuda.current_stream(device)
        steps.wait_stream(self._copies)
        for tensor in _tensors_in(batch):  # or a later copy could reuse what a step still reads
            tensor.record_stream(steps)
        return batch

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        for camera in list(batch.pending):
            batch.obs[camera] = augment_on_device(batch.obs[camera], **batch.pending.pop(camera))
        return batch


@dataclass(frozen=True)
class _Endless:
    first: int
    step: int

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self.first, self.step)


def _tensors_in(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, dict) or is_dataclass(tree):
        for branch in (tree if isinstance(tree, dict) else vars(tree)).values():
            yield from _tensors_in(branch)


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # A scheduler signals every process at once, and the trainer needs a moment to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_WORKER_GRACE_SECONDS))
