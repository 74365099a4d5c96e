"""This process's place among the ranks that torchrun or SLURM's srun started."""

import logging
import os
import threading
import time
from typing import NamedTuple

from trackpolicy.common.errors import InputError

log = logging.getLogger(__name__)


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # these two count on this machine
    local_size: int = 1
    launcher: str | None = None  # "torchrun" or "slurm"

    @property
    def is_first(self) -> bool:
        return self.rank == 0


def current_ranks() -> Ranks:
    def number(name: str, default: int) -> int:
        return int(os.environ.get(name, default))

    if "RANK" in os.environ:
        launcher, rank, size = "torchrun", number("RANK", 0), number("WORLD_SIZE", 1)
    elif (size := number("SLURM_STEP_NUM_TASKS", 1)) > 1:  # an allocation alone launches nothing
        launcher, rank = "slurm", number("SLURM_PROCID", 0)
    else:
        return Ranks(local_rank=number("LOCAL_RANK", 0))
    local_rank = number("LOCAL_RANK", number("SLURM_LOCALID", 0))
    local_size = number("LOCAL_WORLD_SIZE", -(-size // number("SLURM_STEP_NUM_NODES", 1)))
    return Ranks(rank, size, local_rank, local_size, launcher)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_gpus() -> int:
    """How many GPUs this process can use. It hides any on which CUDA does not start."""
    import torch

    if not (gpus := torch.cuda.device_count()):
        return 0
    try:
        torch.cuda.init()  # the count, and `is_available` under Lightning, ignore the driver's age
    except RuntimeError as error:
        log.warning(
            f"The GPU is not used, since CUDA does not start: {str(error).split('. ')[0]}. Update "
            "the NVIDIA driver, or install a PyTorch that is built for its version of CUDA."
        )
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Lightning would start it, even to train on a CPU
        return 0
    return gpus


def rank_device(asked: str | None, setting: str) -> str:
    """The device that `setting` asks for. "cuda" is this rank's GPU, as is None if it has one."""
    if asked == "cpu":
        return asked
    import torch

    gpus = usable_gpus()
    if asked in (None, "cuda") and gpus:
        # A scheduler may show each rank only its own GPU, and ranks may share one.
        return f"cuda:{current_ranks().local_rank % gpus}"
    known = ["cpu", *(f"cuda:{index}" for index in range(gpus))]
    known += ["mps"] if torch.backends.mps.is_available() else []
    if asked not in (None, *known):
        raise InputError(f"{setting}={asked} is not available. Use: {', '.join(known)}.")
    return asked or "cpu"


def end_with_torchrun(code: int) -> None:
    """Its ranks have sessions of their own, so `kill -9` of torchrun would leave them behind."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(code)

    threading.Thread(target=watch, daemon=True).start()
