"""One question to a policy, answered in the background."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError, describe
from trackpolicy.policy.remote.observations import Step

_OVERHEAD_BYTES = 4096  # of a message, beside its arrays


class Request:
    """`steps` end with the one at `tick`. They go in several messages if one cannot hold them."""

    def __init__(
        self, policy: Any, steps: Sequence[Step], more: Mapping[str, Any], tick: int, timeout: float
    ) -> None:
        self.tick, self._timeout, self._deadline = tick, timeout, time.monotonic() + timeout
        self._reply = futures.Future[dict[str, Any]]()
        size = sum(values.nbytes for values in steps[-1].values()) + _OVERHEAD_BYTES
        if not (count := policy.metadata.get("max_bytes", size * len(steps)) // size):
            raise InputError(
                f"One step takes {size / 2**20:.0f} MB, which is more than the server accepts. "
                "Raise its --max-megabytes."
            )
        parts = [steps[first : first + count] for first in range(0, len(steps), count)]
        threading.Thread(target=self._ask, args=(policy, parts, more), daemon=True).start()

    def wait(self, seconds: float) -> bool:
        """Whether `result` would then return or raise at once."""
        left = self._deadline - time.monotonic()
        return bool(futures.wait([self._reply], max(0, min(seconds, left))).done) or left <= seconds

    def result(self) -> dict[str, Any]:
        """Raises InputError, with the cause, if there is no sound reply in time."""
        self.wait(self._timeout)
        if not self._reply.done():
            raise InputError(f"no reply within {self._timeout:g} s")
        if error := self._reply.exception():
            raise InputError(describe(error)) from error
        reply = self._reply.result()
        if not all(np.isfinite(reply.get(key, 0)).all() for key in ("actions", "planned")):
            raise InputError("its actions are NaN or infinite")
        return reply

    def _ask(self, policy: Any, parts: list[Sequence[Step]], more: Mapping[str, Any]) -> None:
        try:
            for part in parts:
                steps = {key: np.stack([step[key] for step in part]) for key in part[0]}
                reply = policy.infer(steps | ({**more} if part is parts[-1] else {"plan": False}))
            self._reply.set_result(reply)
        except Exception as error:
            self._reply.set_exception(error)
