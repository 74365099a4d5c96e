"""Lightning's loop. It takes seconds to import, so only a process that trains does."""

import logging
import signal
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment

from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import current_ranks, usable_cores
from trackpolicy.datasets.loading.datamodule import WindowDataModule
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.pipeline.checkpoints import AtomicCheckpointIO, Checkpoints
from trackpolicy.pipeline.devices import TrainerConfig, local_ranks, on_gpu
from trackpolicy.pipeline.loggers import RunLog
from trackpolicy.pipeline.monitor import Monitor
from trackpolicy.pipeline.run_record import RunRecord
from trackpolicy.pipeline.training import TrainConfig
from trackpolicy.policy.module import PolicyModule
from trackpolicy.policy.networks import Network

log = logging.getLogger(__name__)

_MAX_WORKERS = 8


class _SlurmRanks(SLURMEnvironment):
    """The ranks that srun started, whatever its options. Lightning's own refuses some."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1

    def validate_settings(self, num_devices: int, num_nodes: int) -> None: ...

    def world_size(self) -> int:
        return current_ranks().size


def run_trainer(
    config: TrainConfig, network: Network, data: TrainingData, record: RunRecord, run_log: RunLog
) -> tuple[Network, int]:
    """Train from `last.ckpt` if there is one. Returns the averaged network, and its step."""
    run_dir, options, loading = Path(config.run_dir), config.trainer, data.settings
    gpu, last = on_gpu(options), run_dir / "last.ckpt"
    module = PolicyModule(network, config.optimizer, {"tracks": config.model.policy.track_weight})
    spare_cores = min(_MAX_WORKERS, usable_cores() // local_ranks(options) - 1) if gpu else 0
    workers = max(0, spare_cores) if loading.workers is None else loading.workers
    on_device = gpu if loading.augment_on_device is None else loading.augment_on_device
    datamodule = WindowDataModule(data, config.seed, workers, on_device)
    checkpoints = Checkpoints(run_dir, config.checkpoint.every_n_steps, record)
    monitor = Monitor(options["log_every_n_steps"], run_log, checkpoints.save_if_best)
    trainer = _build_trainer(options, run_dir, [monitor, checkpoints], datamodule.val_batches > 0)
    if options["compile"]:
        module.network.compile()
    trainer.fit(module, datamodule=datamodule, ckpt_path=last if last.exists() else None)
    if checkpoints.interrupted:
        log.info("Saved %s at step %d", last, trainer.global_step)
        raise KeyboardInterrupt
    return module.ema, trainer.global_step


def _build_trainer(
    config: TrainerConfig, run_dir: Path, callbacks: list[Callback], val: bool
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
    defaults: dict[str, Any] = {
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
        return Trainer(**defaults | options, logger=False, callbacks=callbacks, plugins=plugins)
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
