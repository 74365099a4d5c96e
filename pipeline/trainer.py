"""Builds Lightning's Trainer from the config and from the ranks that exist."""

import logging
import signal
import warnings
from pathlib import Path
from typing import Any, TypedDict

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.loggers import Logger

from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import current_ranks
from trackpolicy.pipeline.checkpoints import AtomicCheckpointIO

_ACCELERATORS = ("auto", "cpu", "cuda", "gpu")


class TrainerConfig(TypedDict):
    """The `trainer` section. It may also have any other argument of Lightning's Trainer."""

    max_steps: int
    accelerator: str
    devices: int | str
    log_every_n_steps: int
    compile: bool


class _SlurmRanks(SLURMEnvironment):
    """The ranks that srun started, whatever its options. Lightning's own refuses some."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1

    def validate_settings(self, num_devices: int, num_nodes: int) -> None: ...

    def world_size(self) -> int:
        return current_ranks().size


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


def build_trainer(
    config: TrainerConfig, run_dir: Path, logger: Logger, callbacks: list[Callback], val: bool
) -> Trainer:
    _quieten_lightning()
    options: dict[str, Any] = dict(config)
    del options["compile"]
    gpu, ranks, devices = on_gpu(config), current_ranks().size, local_ranks(config)
    plugins: list[Any] = [AtomicCheckpointIO()]
    if ranks == 1:  # Lightning would otherwise take a SLURM allocation for a launch
        plugins.append(LightningEnvironment())
    elif current_ranks().launcher == "slurm":
        plugins.append(_SlurmRanks())
    if options["precision"] == "auto":
        options["precision"] = "bf16-mixed" if _has_bfloat16(gpu) else "32-true"
    interval = min(options["val_check_interval"], options["max_steps"])
    options |= {
        "accelerator": "cuda" if gpu else "cpu",
        "devices": devices,
        "num_nodes": -(-ranks // devices),
        "val_check_interval": interval * options["accumulate_grad_batches"],
    }
    defaults = {
        # A backbone that is cut short may keep blocks that no loss reaches.
        "strategy": "ddp_find_unused_parameters_true" if ranks > 1 else "auto",
        "max_epochs": -1,
        "check_val_every_n_epoch": None,
        "limit_val_batches": 1.0 if val else 0,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "default_root_dir": run_dir,
    }
    try:
        return Trainer(**defaults | options, logger=logger, callbacks=callbacks, plugins=plugins)
    except (TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer's settings: {error}") from error


def _has_bfloat16(gpu: bool) -> bool:
    if gpu:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _quieten_lightning() -> None:
    """Its notices describe choices that are made here on purpose."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
