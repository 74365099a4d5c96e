"""Debian's Firefox, which Playwright cannot drive, over WebDriver BiDi on loopback."""

import base64
import json
import re
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0, "media.autoplay.default": 0}


class Tab:
    """The little of Playwright's `Page` that the report's tests need."""

    def __init__(self, socket):
        self._socket = socket
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(timeout=60))
        assert reply["type"] == "success", reply
        return reply["result"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, function):
        code = f"(async () => JSON.stringify(await ({function})() ?? null))()"
        target = {"context": self._context}
        outcome = self._call("script.evaluate", expression=code, target=target, awaitPromise=True)
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"]["value"])

    def wait_for_function(self, function):
        self.evaluate(
            f"async () => {{ while (!({function})()) await new Promise(requestAnimationFrame) }}"
        )

    def screenshot(self, clip):
        box = {"type": "box", **clip}
        shot = self._call("browsingContext.captureScreenshot", context=self._context, clip=box)
        return base64.b64decode(shot["data"])


@contextmanager
def firefox(program, profile):
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in OFFLINE.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(
                found for line in process.stderr if (found := re.search(r"ws://\S+", line))
            )
            with connect(f"{address[0]}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
