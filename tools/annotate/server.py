"""The page's server, on loopback.

Its address holds a secret, which keeps out other web pages and other users of the machine. All
links are relative, so an SSH tunnel may use any port.
"""

import json
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from trackpolicy.common.errors import InputError
from trackpolicy.tools.annotate.session import Annotation

_MAX_BODY = 2**23
_ASSETS = {
    "": ("annotate.html", "text/html; charset=utf-8"),
    "annotate.js": ("annotate.js", "text/javascript; charset=utf-8"),
    "annotate-file.js": ("annotate-file.js", "text/javascript; charset=utf-8"),
    "annotate.css": ("annotate.css", "text/css"),
    "report.css": ("report.css", "text/css"),
}


class AnnotationServer(ThreadingHTTPServer):
    def __init__(self, annotation: Annotation, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot listen on port {port}: {error}. Give another --port."
            ) from error
        self.annotation, self.secret = annotation, secrets.token_urlsafe(12)
        self.lock = threading.Lock()  # readers are not made for threads
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: AnnotationServer

    def do_GET(self) -> None:
        annotation = self.server.annotation
        self._answer({n: getattr(annotation, n) for n in ("state", "episode", "frame", "search")})

    def do_POST(self) -> None:
        annotation = self.server.annotation
        self._answer(
            {
                "save": lambda: annotation.save(**self._body()),
                "find": lambda: annotation.find(**self._body()),
            }
        )

    def log_message(self, *_: Any) -> None: ...

    def _answer(self, routes: dict[str, Any]) -> None:
        address = urlsplit(self.path)
        secret, slash, name = address.path[1:].partition("/")
        is_known = name in routes or (name in _ASSETS and self.command == "GET")
        if not (is_known and secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            return self._send(404, b"Open the whole address that the command printed.")
        if not slash:  # the page's links would leave the secret behind
            return self._send(301, b"", Location=f"{secret}/")
        if name in _ASSETS:
            file, kind = _ASSETS[name]
            return self._send(
                200, (files("trackpolicy.tools") / "assets" / file).read_bytes(), kind
            )
        try:
            with self.server.lock:
                result = routes[name](**dict(parse_qsl(address.query)))
        except (ValueError, TypeError, OSError) as error:  # InputError is a ValueError
            return self._send(400, str(error).encode())
        if isinstance(result, bytes):
            return self._send(200, result, "image/png")
        return self._send(200, json.dumps(result).encode(), "application/json")

    def _body(self) -> Any:
        if not 0 <= (size := int(self.headers["Content-Length"])) <= _MAX_BODY:
            raise InputError("There are too many points. Remove some.")
        return json.loads(self.rfile.read(size))

    def _send(
        self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8", **headers: str
    ) -> None:
        self.send_response(status)
        for key, value in (headers | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        with suppress(ConnectionError):  # the page has been closed or reloaded
            self.end_headers()
            self.wfile.write(body)
