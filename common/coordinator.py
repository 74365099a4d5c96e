"""How the ranks of one launch talk: counters and messages, with no collective operation.

Waiting has no timeout, so neither a slow episode nor a long rollout can end a job. It ends only
when a rank's heartbeat has stopped.
"""

import itertools
import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from trackpolicy.common.errors import InputError, describe
from trackpolicy.common.heartbeat import connected, heartbeat
from trackpolicy.common.ranks import Ranks, current_ranks

_POLL_SECONDS = 0.02
_stages = itertools.count()  # keeps apart the stages that one process runs


class Coordinator:
    """For a single process."""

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
        # torchrun kills every rank once one exits non-zero, so rank 0 goes last.
        self.add("left")
        while self.rank == 0 and self.add("left", 0) < self.size:
            self._pause()

    def _pause(self) -> None:
        time.sleep(_POLL_SECONDS)

    def run_on_first(self, work: Callable[[], Any]) -> Any:
        """Do `work` on rank 0, and give every rank its JSON result or its error."""
        if self.rank == 0:
            try:
                self.post("result", {"value": work()})
            except Exception as error:
                self.post("result", {"error": describe(error)})
                self.leave()
                raise
        result = self.read("result")
        self.leave()
        if "error" in result:
            raise InputError(result["error"])
        return result["value"]


class TcpCoordinator(Coordinator):
    """Ranks that share a key-value store over TCP: torchrun's own, or one that rank 0 hosts."""

    def __init__(self, ranks: Ranks) -> None:
        from torch.distributed import PrefixStore

        self.rank, self.size = ranks.rank, ranks.size
        self._heartbeat = heartbeat(ranks)
        self._store = PrefixStore(str(next(_stages)), self._heartbeat.store)

    def add(self, counter: str, amount: int = 1) -> int:
        with connected():
            return int(self._store.add(counter, amount))

    def post(self, key: str, message: Any) -> None:
        with connected():
            self._store.set(key, json.dumps(message))

    def read(self, key: str) -> Any:
        with connected():
            while not self._store.check([key]):  # a blocking `get` would time out and ignore Ctrl-C
                self._pause()
            return json.loads(self._store.get(key))

    def _pause(self) -> None:
        self._heartbeat.require_all()
        super()._pause()

    def start_process_group(self, backend: str) -> None:
        """Under this stage's keys: a second group would find the addresses of the first."""
        from torch.distributed import init_process_group

        self.add("arrived")
        while self.add("arrived", 0) < self.size:
            self._pause()
        init_process_group(backend, store=self._store, rank=self.rank, world_size=self.size)


def join_ranks() -> Coordinator:
    """Every rank calls this once for each stage."""
    ranks = current_ranks()
    return Coordinator() if ranks.size == 1 else TcpCoordinator(ranks)
