"""Enough of the Hugging Face Hub's API, on the loopback interface, for its client to push to."""

import base64
import hashlib
import json
from http.server import ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from support.loopback import Handler, running

TOKEN = "hf_test"
REPOSITORY = "lab/towels"
_COMMIT = "0" * 40


class Hub(ThreadingHTTPServer):
    """Holds at most the one repository. `private` is None until it exists."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private, self.files, self.tags = None, {}, {}
        self.refuses_commits = False

    def answer(self, method, path, body):
        prefix = f"/api/datasets/{REPOSITORY}"
        if path == "/api/whoami-v2":
            return 200, {"name": "lab"}
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            request, existed = json.loads(body), self.private is not None
            assert f"{request['organization']}/{request['name']}" == REPOSITORY
            assert request["type"] == "dataset"
            if not existed:
                self.private = request.get("private") or request.get("visibility") == "private"
            return 409 if existed else 200, {"url": f"{self.url}/datasets/{REPOSITORY}"}
        if path.startswith(download := f"/datasets/{REPOSITORY}/resolve/{_COMMIT}/"):
            return 200, self.files[unquote(path.removeprefix(download))]
        if self.private is None or not path.startswith(prefix):
            return 404, {"error": "Repository not found"}
        match method, *path.removeprefix(prefix).split("/")[1:]:
            case ("GET",) | ("GET", "revision", _):
                siblings = [_sibling(*file) for file in self.files.items()]
                info = {"id": REPOSITORY, "private": self.private, "sha": _COMMIT}
                return 200, info | {"siblings": siblings}
            case "GET", "tree", _:
                return 200, [{"type": "file", "path": n, "size": 1, "oid": ""} for n in self.files]
            case "GET", "refs":
                tags = [{"name": tag, "ref": tag, "targetCommit": _COMMIT} for tag in self.tags]
                return 200, {"branches": [], "converts": [], "tags": tags}
            case "POST", "preupload", _:
                how = {"uploadMode": "regular", "shouldIgnore": False}
                return 200, {"files": [file | how for file in json.loads(body)["files"]]}
            case "POST", "commit", _:
                return self._commit(body)
            case "POST", "tag", _:
                if (tag := json.loads(body)["tag"]) in self.tags:
                    return 409, {"error": "Tag exists"}
                self.tags[tag] = dict(self.files)
                return 200, {}
            case "DELETE", "tag", tag:
                del self.tags[tag]
                return 200, {}
        return 400, {"error": f"The mock has no {method} {path}"}

    def _commit(self, body):
        if self.refuses_commits:
            return 403, {"error": "Storage limit reached"}
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                self.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del self.files[line["value"]["path"]]
        address = f"{self.url}/datasets/{REPOSITORY}/commit/{_COMMIT}"
        return 200, {"commitUrl": address, "commitOid": _COMMIT}


def _sibling(name, content):
    """The Hub keeps binary files in LFS, and states their digests."""
    lfs = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest(), "pointerSize": 130}
    return {"rfilename": name} | ({"lfs": lfs} if b"\0" in content else {})


def _versions(text):
    return {"ETag": hashlib.sha256(text).hexdigest(), "X-Repo-Commit": _COMMIT}


class _Handler(Handler):
    def _respond(self):
        body = self.body()
        status, content = 401, {"error": "Invalid credentials"}
        if self.headers.get("Authorization") == f"Bearer {TOKEN}":
            status, content = self.server.answer(self.command, urlsplit(self.path).path, body)
        self.reply(status, content, _versions)

    do_GET = do_HEAD = do_POST = do_DELETE = _respond


def running_hub():
    return running(Hub())
