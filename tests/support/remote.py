"""Servers on the loopback interface that offer a folder: rclone as S3, and two stand-ins."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from support.commands import free_port, wait_until
from support.loopback import Handler, running

KEY, SECRET, TOKEN = "lab-key-4711", "lab-secret-0815", "hf_" + "t" * 34


@contextmanager
def serving_s3(folder):
    """Each folder in `folder` is a bucket. Yields the server's address."""
    rclone = shutil.which("rclone")
    usage = rclone and subprocess.run([rclone, "serve", "s3", "--help"], capture_output=True).stdout
    if b"--auth-key" not in (usage or b""):
        demanded = os.environ.get("TRACKPOLICY_TEST_S3")
        (pytest.fail if demanded else pytest.skip)("needs rclone 1.65 or newer")
    port = free_port()
    options = [f"--addr=127.0.0.1:{port}", f"--auth-key={KEY},{SECRET}", "--dir-cache-time=0"]
    words = [rclone, "serve", "s3", folder, *options, "--config=", "--log-level=EMERGENCY"]
    with subprocess.Popen(words) as server:
        try:
            wait_until(lambda: _is_open(port), server)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class StandIn(ThreadingHTTPServer):
    """Offers `folder` as the Hub's data set lab/set, and as Google's bucket lab."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.sent = []  # the file, first byte and size of each download
        self.before_download = lambda name, start: None  # may return a status to fail with

    def files(self):
        found = (file for file in sorted(self.folder.rglob("*")) if file.is_file())
        return {file.relative_to(self.folder).as_posix(): file.read_bytes() for file in found}

    def hub(self, path, query, headers):
        if headers.get("Authorization") != f"Bearer {TOKEN}" or "/lab/set/" not in f"{path}/":
            return 404, {"error": "Repository not found"}
        match path.partition("/lab/set")[2].split("/")[1:]:
            case [] | ["revision", _]:
                return 200, {"id": "lab/set"}
            case ["tree", _, *below]:
                start = "".join(f"{part}/" for part in below if part)
                return 200, [self._entry(n) for n in self.files() if n.startswith(start)]
            case ["resolve", _, *name]:
                return self._download("/".join(name), headers)
            case ["paths-info", _]:
                return 200, [self._entry(name) for name in query["paths"]]

    def google(self, path, query, headers):
        if path.startswith("/download/"):
            return self._download(path.partition("/o/")[2], headers)
        items = [
            {"name": name, "size": str(len(content)), "generation": _digest(content)}
            for name, content in self.files().items()
        ]
        if name := path.partition("/o/")[2]:
            return next(((200, item) for item in items if item["name"] == name), (404, {}))
        start = query.get("prefix", [""])[0]
        return 200, {
            "kind": "storage#objects",
            "items": [i for i in items if i["name"].startswith(start)],
        }

    def _entry(self, name):
        content = (self.folder / name).read_bytes()
        return {"type": "file", "path": name, "size": len(content), "oid": _digest(content)}

    def _download(self, name, headers):
        first, _, last = headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        if status := self.before_download(name, int(first)):
            return status, {"error": "Refused"}
        content = (self.folder / name).read_bytes()[int(first) : int(last) + 1 if last else None]
        self.sent.append((name, int(first), len(content)))
        return 206 if "Range" in headers else 200, content


def _digest(content):
    return hashlib.sha256(content).hexdigest()


class _Handler(Handler):
    def _respond(self):
        address = urlsplit(self.path)
        body = self.body().decode()
        query = json.loads(body) if body[:1] == "{" else parse_qs(body or address.query)
        answer = self.server.google if "/storage/v1/" in address.path else self.server.hub
        self.reply(*answer(unquote(address.path), query, self.headers))

    do_GET = do_POST = _respond


def standing_in(folder):
    return running(StandIn(folder))
