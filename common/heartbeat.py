"""How the ranks of one launch find each other, and notice that one is missing."""

import atexit
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import Ranks

_BEAT_SECONDS, _GREETING_SECONDS = 1.0, 0.05
_TIMEOUT = "TRACKPOLICY_RANK_TIMEOUT"


class Heartbeat:
    """`store` has keys of this launch alone.

    torchrun keeps its store across restarts, and its agents count those differently. So rank 0
    draws a name for the launch, and tells it to each rank that greets it under a fresh name.
    """

    def __init__(self, ranks: Ranks) -> None:
        from torch.distributed import PrefixStore

        self._ranks, self._timeout = ranks, float(os.environ.get(_TIMEOUT, 600))
        self._lobby = PrefixStore("trackpolicy", _connect(ranks, self._timeout))
        self._launch = uuid.uuid4().hex if ranks.is_first else self._greet()
        self.store = PrefixStore(self._launch, self._lobby)
        watched = range(1, ranks.size) if ranks.is_first else [0]
        self._beats, self._silence = dict.fromkeys(watched, 0), dict.fromkeys(watched, 0.0)
        self._stopped = threading.Event()
        thread = threading.Thread(target=self._beat, daemon=True)
        thread.start()
        atexit.register(thread.join)  # a thread that is inside PyTorch at exit aborts the process
        atexit.register(self._stopped.set)

    def require_all(self) -> None:
        for rank, silence in self._silence.items():
            if silence > self._timeout:
                raise self._missing(rank, "has stopped" if self._beats[rank] else "has not started")

    def _greet(self) -> str:
        name, deadline = uuid.uuid4().hex, time.monotonic() + self._timeout
        self._lobby.set(f"greeting/{self._ranks.rank}", name)
        while not self._lobby.check([name]):
            if time.monotonic() > deadline:
                raise self._missing(0, "has not started")
            time.sleep(_GREETING_SECONDS)
        return self._lobby.get(name).decode()

    def _beat(self) -> None:
        """Silence is counted in beats, so a job that was suspended as a whole loses nobody."""
        pause = 0.0
        with suppress(InputError), connected():  # the main thread meets the same, and says so
            while not self._stopped.wait(pause):
                self.store.add(f"heartbeat/{self._ranks.rank}", 1)
                for rank, before in self._beats.items():
                    self._beats[rank] = beats = self.store.add(f"heartbeat/{rank}", 0)
                    self._silence[rank] = 0 if beats > before else self._silence[rank] + pause
                    if not beats and self._lobby.check([f"greeting/{rank}"]):
                        self._lobby.set(self._lobby.get(f"greeting/{rank}").decode(), self._launch)
                pause = _BEAT_SECONDS if all(self._beats.values()) else _GREETING_SECONDS

    def _missing(self, rank: int, what: str) -> InputError:
        return InputError(
            f"Rank {rank} {what}: nothing was heard of it for {self._timeout:g} s. Look at its "
            f"log, and run the same command again to resume. {_TIMEOUT} sets the seconds."
        )


@cache
def heartbeat(ranks: Ranks) -> Heartbeat:
    with connected():
        return Heartbeat(ranks)


@contextmanager
def connected() -> Iterator[None]:
    from torch.distributed import DistError

    try:
        yield
    except DistError as error:
        raise InputError(
            f"Rank 0 cannot be reached ({str(error).splitlines()[0]}). Look at its log, and run "
            "the same command again to resume."
        ) from error


def _connect(ranks: Ranks, timeout: float) -> Any:
    from torch.distributed import TCPStore

    if ranks.launcher == "slurm":
        from lightning.fabric.plugins.environments import SLURMEnvironment

        slurm = SLURMEnvironment.__new__(SLURMEnvironment)  # its __init__ refuses `srun -n N`
        host, port = slurm.main_address, slurm.main_port + 1
    else:
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return TCPStore(
        host,
        port,
        is_master=ranks.is_first and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
        timeout=timedelta(seconds=timeout),
        wait_for_workers=False,
        multi_tenant=True,
    )
