import importlib
import signal
import socket
import sys
import threading
import urllib.request
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.arms import arm_run, arm_store, observations, serving, stacked
from support.commands import ROOT, finish, overrides, run, start
from trackpolicy.cli import main
from trackpolicy.common.messages import pack
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.policy import Policy, load_policy
from trackpolicy.policy.remote import PolicyError, RemotePolicy
from trackpolicy.policy.remote.openpi import CLIENTS

OPENPI = {"websocket_client_policy": "WebsocketClientPolicy", "image_tools": "resize_with_pad"}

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


@pytest.fixture
def openpi(monkeypatch):
    if not (ROOT / ".cache/openpi").exists():
        pytest.skip("needs openpi's client: run `make setup`")
    monkeypatch.syspath_prepend(ROOT / ".cache/openpi")
    modules = map(importlib.import_module, [f"openpi_client.{name}" for name in OPENPI])
    return [getattr(module, name) for module, name in zip(modules, OPENPI.values(), strict=True)]


def test_openpis_own_client_has_a_history_only_if_it_names_its_episodes(policy, steps, openpi):
    anew = policy.clone()
    anew.plan({key: values[None] for key, values in stacked(steps[:1]).items()})
    anew.forget()
    alone = anew.plan({key: values[None] for key, values in stacked(steps[1:2]).items()})[0]

    with serving(policy, {"images/top": "front"}, api_key="k") as url:
        for named, second in (({}, alone), ({"session_id": 1}, second_chunk(policy, *steps[:2]))):
            client = openpi[0](url, api_key="k")
            for now, expected in zip(
                steps, (chunk(policy, steps[0], steps[0]), second), strict=False
            ):
                reply = client.infer(
                    {"images": {"top": now["front"]}, "state": now["state"], **named}
                )
                np.testing.assert_array_equal(reply["actions"], expected)
        assert client.get_server_metadata()["fps"] == 10 and reply["server_timing"]["infer_ms"] > 0
        with pytest.raises(RuntimeError, match="lacks"):
            client.infer(steps[0])


@pytest.mark.parametrize(("name", "length"), [("aloha", 25), ("droid", 10), ("libero", 5)])
def test_each_of_openpis_examples_gets_its_chunk_or_is_told_its_flag(
    policy, steps, openpi, name, length
):
    policy, (connect_to, padded) = policy.clone(), openpi
    camera = replace(policy.cameras["front"], transform=FrameTransform(flip="vertical"))
    policy._schema = replace(policy._schema, cameras={"front": camera})
    frame = np.uint8(np.indices((24, 32, 3))[:2].sum(axis=0) * 4 + 10)
    square = padded(frame[::-1, ::-1].copy() if name == "libero" else frame, 224, 224)
    key, expected = CLIENTS[name].key, chunk(policy, *[steps[0] | {"front": frame}] * 2)
    request = {key: square, "state": steps[0]["state"], "prompt": "wave"}
    if name == "aloha":
        request = {"images": {"cam_high": square.transpose(2, 0, 1)}, "state": steps[0]["state"]}

    with serving(policy, {key: "front"}) as url:
        if name == "droid":  # the policy's own chunk happens to suit it
            assert connect_to(url).infer(request)["actions"].shape == (10, 6)
        else:
            with pytest.raises(RuntimeError, match=f"--client {name}"):
                connect_to(url).infer(request)
    with serving(policy, {key: "front"}, client=name) as url:
        actions = connect_to(url).infer(request)["actions"]

    assert actions.shape == (length, 6)
    np.testing.assert_allclose(actions[: len(expected)], expected[:length], atol=0.01)
    assert (actions[len(expected) :, :4] == actions[-1, :4]).all()


def test_a_client_with_much_to_say_delays_no_other(policy, steps, monkeypatch):
    busy, free, observe = threading.Event(), threading.Event(), Policy.observe
    monkeypatch.setattr(
        Policy, "observe", lambda *given: busy.set() or (free.wait(9) and observe(*given))
    )

    with serving(policy) as url, RemotePolicy(url) as slow, RemotePolicy(url, timeout=5) as quick:
        (long := threading.Thread(target=slow.infer, args=[steps[0] | {"plan": False}])).start()
        busy.wait(9)
        actions = quick.infer(steps[0])["actions"]
        free.set()
        long.join()

    np.testing.assert_array_equal(actions, chunk(policy, steps[0], steps[0]))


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
        with RemotePolicy(url, "secret"), pytest.raises(PolicyError, match=r"503.*1 connections"):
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
