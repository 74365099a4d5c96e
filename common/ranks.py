"""This process's place among the ranks that torchrun or SLURM's srun started."""

import os
import threading
import time
from typing import NamedTuple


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
