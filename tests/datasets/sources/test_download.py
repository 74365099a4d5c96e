import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources.download import fetch_archive


def archive(*entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for entry in entries:
            file.writestr(entry, "content")
    return content.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `.body` on the loopback interface, less its last `.cut` bytes."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()
            self.wfile.write(server.body[: len(server.body) - server.cut])

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/set.zip"
        server.body, server.status, server.cut, server.requests = archive("set/a/b"), 200, 0, 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_downloads_once_with_progress(server, tmp_path, capsys):
    path = fetch_archive(server.url, "set/a")
    assert (path / "b").read_text() == "content"
    assert path.is_relative_to(tmp_path / "trackpolicy")
    assert "100%" in capsys.readouterr().err
    assert fetch_archive(server.url, "set/a") == path
    assert server.requests == 1


def link():
    entry = zipfile.ZipInfo("set/link")
    entry.external_attr = 0o120777 << 16
    return entry


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"status": 404}, "404"),
        ({"cut": 20}, "IncompleteRead|not a zip"),
        ({"body": b"<html>Sign in</html>"}, "not a zip"),
        ({"body": archive("other")}, "holds no set/a"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, tmp_path, fault, message):
    sound = {name: getattr(server, name) for name in fault}
    vars(server).update(fault)
    with pytest.raises(InputError, match=message):
        fetch_archive(server.url, "set/a")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    vars(server).update(sound)
    assert (fetch_archive(server.url, "set/a") / "b").exists()


def test_no_entry_leaves_the_folder_or_becomes_a_link(server, tmp_path):
    server.body = archive("set/a/b", "../../beside", link())

    folder = fetch_archive(server.url, "set/a").parents[1]

    files = {path for path in tmp_path.rglob("*") if not path.is_dir()}
    assert files == {folder / name for name in ("set/a/b", "beside", "set/link")}
    assert not any(file.is_symlink() for file in files)


def test_only_web_addresses(tmp_path):
    with pytest.raises(InputError, match="not an http"):
        fetch_archive((tmp_path / "set.zip").as_uri(), "set")
