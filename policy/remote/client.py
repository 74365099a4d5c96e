"""The other end of `trackpolicy serve`."""

import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from trackpolicy.common.messages import RESET_DONE, pack, unpack


class PolicyError(RuntimeError):
    """No actions are coming. Stop the robot."""


class RemotePolicy:
    """`metadata` describes the policy. After a failure, no call works until `reset`."""

    def __init__(
        self, url: str = "ws://127.0.0.1:8000", api_key: str | None = None, timeout: float = 10.0
    ) -> None:
        """`timeout` is the seconds that any one call may take, sending included."""
        self._url, self._timeout = url, timeout
        self._headers = {"Authorization": f"Api-Key {api_key}"} if api_key else None
        self.metadata: dict[str, Any] = self._connect()

    def infer(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        """From inputs without a batch axis, a reply whose "actions" are (T, A) from now."""
        return unpack(self._link.exchange(pack({"session_id": 0, **observation})))

    def reset(self) -> None:
        """Begin a new episode. After a failure it connects anew, to the same policy."""
        if self._link.is_usable:
            with suppress(PolicyError):  # the server may have been started again since
                self._link.exchange(pack({"endpoint": "reset"}))
                return
        self.close()
        if self._connect() != self.metadata:
            self.close()
            raise PolicyError(f"{self._url} now serves another policy. Connect anew.")

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> dict[str, Any]:
        self._link = _Link(self._url, self._headers, self._timeout)
        return unpack(self._link.exchange(None))


class _Link:
    """One connection, which ends with its first failure."""

    def __init__(self, url: str, headers: dict[str, str] | None, timeout: float) -> None:
        self._url, self._timeout, self._exits = url, timeout, ExitStack()
        self._busy, self._is_open = threading.Lock(), True
        try:
            self._connection = self._exits.enter_context(
                connect(
                    url,
                    additional_headers=headers,
                    compression=None,
                    proxy=None,
                    open_timeout=timeout,
                    close_timeout=1,
                )
            )
        except (OSError, WebSocketException) as error:
            said = error.response.body.decode().strip() if isinstance(error, InvalidStatus) else ""
            raise PolicyError(
                f"Cannot connect to {url} ({error}). "
                f"{said or 'Check that `trackpolicy serve` runs there.'}"
            ) from error

    @property
    def is_usable(self) -> bool:
        return self._is_open and not self._busy.locked()

    def close(self) -> None:
        self._is_open = False
        if self._busy.locked():  # a polite close would wait for that call
            self._cut()
        self._exits.close()

    def exchange(self, request: bytes | None) -> bytes | str:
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

    def _cut(self) -> None:
        """It also ends a send that a stalled server has blocked."""
        with suppress(OSError):
            self._connection.socket.shutdown(socket.SHUT_RDWR)
