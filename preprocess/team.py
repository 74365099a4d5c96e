"""How the ranks of one launch talk: counters and messages, with no collective operation.

No rank waits for another until the end, so a slow episode cannot time a process group out.
"""

import itertools
import json
import os
import threading
import time
from collections import Counter
from datetime import timedelta
from typing import Any

_POLL_SECONDS = 0.02
_launches = itertools.count()  # keeps apart several preparations in one process


class Team:
    """A team of one."""

    rank = 0
    size = 1

    def __init__(self) -> None:
        self._counters: Counter[str] = Counter()
        self._messages: dict[str, str] = {}
        self._lock = threading.Lock()

    def add(self, counter: str, amount: int = 1) -> int:
        """Add to a shared counter, and return its new value."""
        with self._lock:
            self._counters[counter] += amount
            return self._counters[counter]

    def post(self, key: str, message: Any) -> None:
        self._messages[key] = json.dumps(message)

    def read(self, key: str) -> Any:
        """Wait for the message posted under `key`."""
        return json.loads(self._messages[key])

    def leave(self) -> None:
        """Return once no other rank needs this one."""


class TcpTeam(Team):
    """Ranks that share a key-value store over TCP: torchrun's own, or one that rank 0 hosts."""

    def __init__(self, host: str, port: int, rank: int, size: int) -> None:
        from torch.distributed import PrefixStore, TCPStore

        super().__init__()
        self.rank, self.size = rank, size
        hosts = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        store = TCPStore(
            host,
            port,
            is_master=hosts,
            timeout=timedelta(minutes=30),
            wait_for_workers=False,
            multi_tenant=True,
        )
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = PrefixStore(f"trackpolicy/{restarts}/{next(_launches)}", store)

    def add(self, counter: str, amount: int = 1) -> int:
        return int(self._store.add(counter, amount))

    def post(self, key: str, message: Any) -> None:
        self._store.set(key, json.dumps(message))

    def read(self, key: str) -> Any:
        while not self._store.check([key]):  # a blocking `get` would time out and ignore Ctrl-C
            time.sleep(_POLL_SECONDS)
        return json.loads(self._store.get(key))

    def leave(self) -> None:
        # torchrun kills every rank once one exits non-zero, so rank 0 goes last.
        self.add("left")
        while self.rank == 0 and self.add("left", 0) < self.size:
            time.sleep(_POLL_SECONDS)


def launched_ranks() -> int:
    """How many ranks torchrun or SLURM's srun started, this process among them."""
    if "RANK" in os.environ:
        return int(os.environ.get("WORLD_SIZE", "1"))
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))


def join_team() -> Team:
    size = launched_ranks()
    if size == 1:
        return Team()
    if "RANK" in os.environ:
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        return TcpTeam(host, port, int(os.environ["RANK"]), size)
    from lightning.fabric.plugins.environments import SLURMEnvironment

    slurm = SLURMEnvironment()
    os.environ.setdefault("LOCAL_RANK", str(slurm.local_rank()))  # the tracker's GPU
    return TcpTeam(slurm.main_address, slurm.main_port + 1, slurm.global_rank(), size)
