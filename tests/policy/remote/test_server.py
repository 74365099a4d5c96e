import importlib
import signal
import socket
import sys
import urllib.request

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.arms import arm_run, arm_store, observations, serving, stacked
from support.commands import ROOT, finish, overrides, run, start
from trackpolicy.cli import main
from trackpolicy.policy import load_policy
from trackpolicy.policy.remote import PolicyError, RemotePolicy
from trackpolicy.policy.remote.messages import pack

__all__ = ["arm_run", "arm_store"]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def policy(arm_run):
    return load_policy(arm_run / "policy")


@pytest.fixture(scope="module")
def steps(arm_store):
    return observations(arm_store[0])


def chunk(policy, *history):
    return policy.predict({key: values[None] for key, values in stacked(history).items()})[0]


def second_chunk(policy, first, then):
    """With the noise that follows the first chunk's, and the history of both steps."""
    policy = policy.clone()
    return [policy.plan({k: v[None] for k, v in stacked([s]).items()})[0] for s in (first, then)][1]


def test_openpis_own_client_gets_the_chunk_of_predict(policy, steps, monkeypatch):
    if not (ROOT / ".cache/openpi").exists():
        pytest.skip("needs openpi's client: run `make setup`")
    monkeypatch.syspath_prepend(ROOT / ".cache/openpi")
    module = importlib.import_module("openpi_client.websocket_client_policy")

    with serving(policy, {"images/top": "front"}, api_key="k") as url:
        client = module.WebsocketClientPolicy(url, api_key="k")
        chunks = chunk(policy, steps[0], steps[0]), second_chunk(policy, *steps[:2])
        for now, expected in zip(steps, chunks, strict=False):
            reply = client.infer({"images": {"top": now["front"]}, "state": now["state"]})
            np.testing.assert_array_equal(reply["actions"], expected)
        assert client.get_server_metadata()["fps"] == 10 and reply["server_timing"]["infer_ms"] > 0
        with pytest.raises(RuntimeError, match="lacks"):
            client.infer(steps[0])


def test_each_connection_has_its_own_history(policy, steps):
    with serving(policy) as url, RemotePolicy(url) as first, RemotePolicy(url) as second:
        first.infer(steps[0])
        several = second.infer(stacked(steps[5:9]))["actions"]
        np.testing.assert_array_equal(several, chunk(policy, *steps[7:9]))
        np.testing.assert_array_equal(
            first.infer(steps[1])["actions"], second_chunk(policy, *steps[:2])
        )

        first.reset()
        anew = chunk(policy, steps[3], steps[3])
        np.testing.assert_array_equal(first.infer(steps[3])["actions"], anew)
        np.testing.assert_array_equal(second.infer(steps[3] | {"session_id": 2})["actions"], anew)


def array(dtype, shape, data):
    return {b"__ndarray__": True, b"dtype": dtype, b"shape": shape, b"data": data}


BAD = {
    "msgpack": [b"\xc1", "text", b"", msgpack.packb({"state": array("<f4", [5], b"1")})],
    "refused": [msgpack.packb({"state": array("|O", [1], bytes(8))})],
    "map": [msgpack.packb([1])],
    "endpoint": [msgpack.packb({"endpoint": "train"})],
    "shape": [pack({"front": np.zeros((2, 2, 3), np.uint8), "state": np.zeros(5)})],
    "NaN": [pack({"front": np.zeros((24, 32, 3), np.uint8), "state": np.full(5, np.nan)})],
}


def test_bad_slow_and_dropped_clients_disturb_no_other(policy, steps):
    with serving(policy, max_megabytes=0.1) as url, RemotePolicy(url) as good:
        for cause, message in ((c, m) for c, messages in BAD.items() for m in messages):
            with connect(url) as bad:
                bad.recv()
                bad.send(message)
                assert cause in bad.recv(10)
                with pytest.raises(ConnectionClosed, match="1011"):
                    bad.recv(10)
        with pytest.raises(PolicyError, match="1009"):
            RemotePolicy(url).infer({"front": np.zeros(200_000, np.uint8)})
        with connect(url) as dropped:
            dropped.send(pack(steps[0]))
            dropped.socket.shutdown(socket.SHUT_RDWR)
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as slow:
            slow.sendall(b"GET / HT")
            reply = good.infer(steps[0])
    np.testing.assert_array_equal(reply["actions"], chunk(policy, steps[0], steps[0]))


def test_who_may_connect(policy):
    with serving(policy, api_key="secret", max_connections=1) as url:
        for key in (None, "wrong"):
            with pytest.raises(PolicyError, match="401"):
                RemotePolicy(url, key)
        allowed = {"Authorization": "Api-Key secret"}
        with (
            pytest.raises(InvalidStatus, match="403"),
            connect(url, origin="http://127.0.0.1", additional_headers=allowed),
        ):
            pass
        with RemotePolicy(url, "secret"), pytest.raises(PolicyError, match="1 connections"):
            RemotePolicy(url, "secret")
        assert urllib.request.urlopen(f"http{url[2:]}/healthz").read() == b"OK\n"


def test_the_example_drives_the_demo_from_the_command_and_imports_no_torch(tmp_path):
    words = ["task=demo", "reader.episodes=2", "tracker=none", "logger=csv", "eval.episodes=0"]
    words += ["trainer.max_steps=1", "policy=regression", "data.val_batches=0"]
    assert main(["train", *overrides(*words, store=tmp_path / "s", run_dir=tmp_path)]) == 0
    command = [sys.executable, "-m", "trackpolicy.cli", "serve", tmp_path / "policy", "--port", "0"]
    server = start(command)
    try:
        url = next(line for line in server.stdout if "Serving on" in line).split()[-1]
        said = run([sys.executable, "-X", "importtime", ROOT / "examples/robot_loop.py", url])
    finally:
        server.send_signal(signal.SIGINT)
    finish(server)
    assert url.startswith("ws://127.0.0.1:") and "Stopped" in said and "torch" not in said


def test_the_client_needs_only_numpy_msgpack_and_websockets():
    script = "import sys; old = {*sys.modules}; import trackpolicy.policy.remote; "
    added = run([sys.executable, "-c", script + "print(*{*sys.modules} - old)"]).split()
    packages = {name.partition(".")[0] for name in added if "cython" not in name}
    assert packages - sys.stdlib_module_names == {"trackpolicy", "numpy", "msgpack", "websockets"}
