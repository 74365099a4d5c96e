"""Where a run trains."""

from typing import TypedDict

from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import current_ranks, usable_gpus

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
    gpus = usable_gpus()
    if accelerator in ("cuda", "gpu") and not gpus:
        raise InputError("There is no CUDA device that works. Use trainer.accelerator=cpu.")
    return accelerator != "cpu" and gpus > 0


def local_ranks(config: TrainerConfig) -> int:
    """How many ranks train on this machine."""
    gpus = usable_gpus() if on_gpu(config) else 0
    if (ranks := current_ranks()).launcher:
        # NCCL refuses ranks that share a GPU, and can fail if they cannot see each other's.
        if 0 < gpus < ranks.local_size:
            fix = (
                f"Give srun --gpus-per-node={ranks.local_size} in place of --gpus-per-task."
                if ranks.launcher == "slurm"
                else f"Give torchrun --nproc-per-node={gpus}."
            )
            raise InputError(
                f"{ranks.local_size} ranks train on this machine, and each must see a GPU for "
                f"every one of them, but rank {ranks.rank} sees {gpus}. {fix}"
            )
        return ranks.local_size
    devices = config["devices"]
    if devices == "auto":
        return max(1, gpus)
    if not isinstance(devices, int) or devices < 1 or devices > (gpus or devices):
        raise InputError(
            f"trainer.devices={devices}: give a number of ranks, at most one for each of the "
            f"{gpus} GPUs if there are any. Choose which with CUDA_VISIBLE_DEVICES."
        )
    return devices
