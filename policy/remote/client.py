"""The other end of `trackpolicy serve`."""

import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from trackpolicy.policy.remote.messages import RESET_DONE, pack, unpack


class PolicyError(RuntimeError):
    """No actions are coming. Stop the robot."""


class RemotePolicy:
    """`metadata` describes the policy. After a failure, connect anew."""

    def __init__(
        self, url: str = "ws://127.0.0.1:8000", api_key: str | None = None, timeout: float = 10.0
    ) -> None:
        """`timeout` is the seconds that any one call may take, sending included."""
        self._url, self._timeout, self._exits = url, timeout, ExitStack()
        self._busy = threading.Lock()
        try:
            self._connection = self._exits.enter_context(
                connect(
                    url,
                    additional_headers={"Authorization": f"Api-Key {api_key}"} if api_key else None,
                    compression=None,
                    proxy=None,
                    open_timeout=timeout,
                    close_timeout=1,
                )
            )
        except (OSError, WebSocketException) as error:
            raise PolicyError(
                f"Cannot connect to {url} ({error}). Check that `trackpolicy serve` runs there, "
                "and the API key."
            ) from error
        self.metadata: dict[str, Any] = unpack(self._exchange(None))

    def infer(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """From inputs without a batch axis, a reply whose "actions" are (T, A) from now."""
        return unpack(self._exchange(pack(dict(observation))))

    def reset(self) -> None:
        self._exchange(pack({"endpoint": "reset"}))

    def close(self) -> None:
        if self._busy.locked():  # a polite close would wait for that call
            self._cut()
        self._exits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _cut(self) -> None:
        """It also ends a send that a stalled server has blocked."""
        with suppress(OSError):
            self._connection.socket.shutdown(socket.SHUT_RDWR)

    def _exchange(self, request: bytes | None) -> bytes | str:
        with self._busy:
            (watchdog := threading.Timer(self._timeout, self._cut)).start()
            try:
                if request is not None:
                    self._connection.send(request)
                reply = self._connection.recv()
            except BaseException as error:
                self.close()  # a late reply would be taken for the next request's
                if not isinstance(error, OSError | WebSocketException):
                    raise
                raise PolicyError(f"No reply from {self._url} ({error}).") from error
            finally:
                watchdog.cancel()
        if isinstance(reply, str) and reply != RESET_DONE:
            self.close()
            raise PolicyError(f"{self._url} says: {reply}")
        return reply
