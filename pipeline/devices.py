"""Where a run trains."""

from typing import TypedDict

import torch

from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import current_ranks

_ACCELERATORS = ("auto", "cpu", "cuda", "gpu")


class TrainerConfig(TypedDict):
    """The `trainer` section. It may also have any other argument of Lightning's Trainer."""

    max_steps: int
    accelerator: str
    devices: int | str
    log_every_n_steps: int
    compile: bool


def on_gpu(config: TrainerConfig) -> bool:
    accelerator = config["accelerator"]
    if accelerator not in _ACCELERATORS:
        raise InputError(f"trainer.accelerator={accelerator}: use {', '.join(_ACCELERATORS)}.")
    if accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise InputError("There is no CUDA device. Use trainer.accelerator=cpu.")
    return accelerator != "cpu" and torch.cuda.is_available()


def local_ranks(config: TrainerConfig) -> int:
    """How many ranks train on this machine."""
    if (ranks := current_ranks()).launcher:
        return ranks.local_size
    gpus = torch.cuda.device_count() if on_gpu(config) else 0
    devices = config["devices"]
    if devices == "auto":
        return max(1, gpus)
    if not isinstance(devices, int) or devices < 1 or devices > (gpus or devices):
        raise InputError(
            f"trainer.devices={devices}: give a number of ranks, at most one for each of the "
            f"{gpus} GPUs if there are any. Choose which with CUDA_VISIBLE_DEVICES."
        )
    return devices
