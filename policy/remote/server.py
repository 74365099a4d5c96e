"""A policy behind a websocket, in openpi's protocol with RoboArena's reset."""

import hmac
import ipaddress
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.server import Server, ServerConnection, serve

from trackpolicy.common.errors import InputError, describe
from trackpolicy.common.messages import RESET_DONE, pack, unpack
from trackpolicy.policy.remote.session import Session

log = logging.getLogger(__name__)

KEY_VARIABLE = "TRACKPOLICY_API_KEY"


def open_server(
    new_session: Callable[[], Session],
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    max_megabytes: float = 64,
    max_connections: int = 8,
) -> Server:
    """Each connection has a thread, so a slow one delays no other. Call its `serve_forever`."""
    seated, max_bytes = set[ServerConnection](), round(max_megabytes * 2**20)

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        offered = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if api_key and not hmac.compare_digest(offered, f"Api-Key {api_key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The API key is wrong or missing.\n")
        if len(seated) >= max_connections:
            full = f"The server has its {max_connections} connections already.\n"
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, full)
        return None

    def handle(connection: ServerConnection) -> None:
        seated.add(connection)
        try:
            with suppress(ConnectionClosed):
                _converse(connection, new_session(), max_bytes)
        finally:
            seated.remove(connection)

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # The address that is judged is the one that is bound, whatever name stood for it.
        found = socket.getaddrinfo(host or None, 0, family, flags=socket.AI_PASSIVE)
        address = str(found[0][4][0])
        if not (api_key or ipaddress.ip_address(address).is_loopback):
            raise InputError(
                f"With --host {host!r}, anyone who reaches this machine could use the policy. Set "
                f"{KEY_VARIABLE} to a secret that clients must give, or drop --host and connect "
                "through an SSH tunnel."
            )
        return serve(
            handle,
            address,
            port,
            family=family,
            process_request=admit,
            origins=[None],  # a browser sends one, and no web page may drive the policy
            compression=None,
            max_size=max_bytes,
            max_queue=2,
        )
    except (OSError, OverflowError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({error}). Give another --host or --port."
        ) from error


def _converse(connection: ServerConnection, session: Session, max_bytes: int) -> None:
    connection.send(pack(session.metadata | {"max_bytes": max_bytes}))
    episode: Any = None
    marks_episodes = False  # openpi's own client does not: its `reset` sends nothing
    for data in connection:
        try:
            message = unpack(data)
            endpoint = message.pop("endpoint", "infer")
            if endpoint not in ("infer", "reset"):
                raise InputError(f"There is no endpoint {endpoint!r}. Use infer or reset.")
            if endpoint == "reset" or message.get("session_id", episode) != episode:
                session.reset()
                episode, marks_episodes = message.get("session_id"), True
            if not marks_episodes:
                session.forget()
            reply = RESET_DONE if endpoint == "reset" else pack(session.infer(message))
        except Exception as error:  # it ends this connection, and no other
            log.warning("%s", describe(error), exc_info=not isinstance(error, InputError))
            connection.send(describe(error))
            connection.close(CloseCode.INTERNAL_ERROR)
            return
        connection.send(reply)
