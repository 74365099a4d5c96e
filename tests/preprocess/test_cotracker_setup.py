"""Weights, options and devices: all that is settled before the first episode."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from support.cotracker import quick_overrides, seeded_checkpoint, use_upstream
from support.npz import save
from trackpolicy import pipeline
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.preprocess.trackers.cotracker import CoTracker, CoTrackerOnline


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("name", "tracker_class"), [("cotracker", CoTracker), ("cotracker_online", CoTrackerOnline)]
)
def test_a_config_stands_alone_and_gives_the_tuned_defaults(name, tracker_class):
    text = (files("trackpolicy.configs") / "tracker" / f"{name}.yaml").read_text()
    checkpoint = seeded_checkpoint(tracker_class.kind)

    tracker = instantiate(OmegaConf.create(text), checkpoint=str(checkpoint))

    assert "NON-COMMERCIAL" in text
    assert vars(tracker) == vars(tracker_class(str(checkpoint)))
    settings = json.loads(json.dumps(tracker.settings()))
    assert (settings["checkpoint_sha256"], settings["precision"]) == (sha256(checkpoint), "fp32")
    assert checkpoint.name not in str(settings)
    options = set(OmegaConf.create(text)) - {"_target_", "checkpoint", "device", "fused", "compile"}
    assert options <= set(settings)


@pytest.mark.parametrize(
    ("tracker_class", "given", "fix"),
    [(CoTrackerOnline, "offline", "cotracker,"), (CoTracker, "online", "cotracker_online,")],
)
def test_the_other_models_weights_get_a_plain_message(tracker_class, given, fix):
    with pytest.raises(InputError, match=f"holds {given} weights.*Use tracker={fix}"):
        tracker_class(seeded_checkpoint(given)).settings()


def test_weights_nested_by_a_training_run_load_and_broken_ones_do_not(tmp_path):
    state, path = torch.load(seeded_checkpoint()), tmp_path / "run.pth"
    torch.save({"model": state, "total_steps": 5}, path)
    assert CoTracker(path).settings()["checkpoint_sha256"] == sha256(path)

    os.truncate(path, 1_000_000)
    with pytest.raises(InputError, match="damaged"):
        CoTracker(path).settings()

    state["corr_mlp.fc2.bias"][0] = torch.nan
    torch.save(state, path)
    with pytest.raises(InputError, match="NaN"):
        CoTracker(path).settings()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a file"),
        ({"model": {}, "folder": Path("runs")}, "more than plain weights"),
        ({"time_emb": torch.zeros(1, 8, 456)}, "not a CoTracker3 checkpoint"),
        (torch.zeros(3), "not a CoTracker3 checkpoint"),
        (
            {"time_emb": torch.zeros(1, 60, 2), "corr_mlp.fc1.weight": torch.zeros(1)},
            "does not fit",
        ),
    ],
)
def test_a_wrong_checkpoint_stops_the_run(tmp_path, content, message):
    use_upstream()
    if content is not None:
        torch.save(content, tmp_path / "weights.pth")
    tracker = CoTracker(tmp_path / "weights.pth")

    with pytest.raises(InputError, match=message):
        tracker.settings()


def test_a_missing_package_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cotracker.models.build_cotracker", None)
    with pytest.raises(InputError, match=r"pip install '\.\[cotracker\]'.*CC BY-NC"):
        CoTracker("weights.pth").settings()


@pytest.mark.parametrize(
    "option",
    [
        {"precision": "fp16"},
        {"resolution": 100},
        {"window": 1},
        {"point_batch": 0},
        {"iterations": None},
        {"backward": "no"},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=f"tracker.{next(iter(option))}="):
        CoTracker(**option)


@pytest.mark.parametrize(
    ("gpus", "asked", "chosen"),
    [
        (0, None, "cpu"),
        (8, None, "cuda:3"),
        (1, None, "cuda:0"),
        (8, "cuda:5", "cuda:5"),
        (8, "cpu", "cpu"),
    ],
)
def test_each_rank_takes_its_own_gpu(monkeypatch, gpus, asked, chosen):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    assert str(CoTracker(device=asked)._choose_device()) == chosen


def test_a_gpu_that_is_not_there_stops_the_run(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match="device=cuda is not available"):
        CoTracker("weights.pth", device="cuda").settings()


FIRST_USE = """
import sys
from trackpolicy.preprocess.trackers.cotracker import CoTracker, CoTrackerOnline
tracker = CoTracker()
assert "torch" not in sys.modules

import torch
torch.manual_seed(7)
before = torch.get_rng_state()
print(tracker.settings()["checkpoint_sha256"])
assert torch.equal(torch.get_rng_state(), before) and torch.initial_seed() == 7

try:
    CoTrackerOnline().settings()
except ValueError as error:
    print(error)
print(CoTracker().settings()["checkpoint_sha256"])
"""


def test_first_use_downloads_once_and_leaves_the_random_state_alone(tmp_path, monkeypatch):
    pytest.importorskip("huggingface_hub")
    use_upstream(monkeypatch)
    weights, digest, asked = seeded_checkpoint().read_bytes(), sha256(seeded_checkpoint()), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append((self.command, self.path))
            found = (
                self.path.startswith("/facebook/cotracker3/") and "scaled_offline.pth" in self.path
            )
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", str(len(weights) * found))
            self.send_header("ETag", f'"{digest}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            if found and self.command == "GET":
                self.wfile.write(weights)

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "HUGGING"))
        }
        env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "no_proxy": "127.0.0.1",
        }
        run = subprocess.run(
            [sys.executable, "-c", FIRST_USE], env=env, capture_output=True, text=True
        )
        hub.shutdown()

    assert run.returncode == 0, run.stderr
    first, refusal, *_, second = run.stdout.splitlines()
    assert first == second == digest
    assert (
        "Could not download scaled_online.pth" in refusal and "tracker.checkpoint=PATH" in refusal
    )
    assert "CC BY-NC" in run.stderr
    assert [verb for verb, path in asked if "scaled_offline" in path] == ["HEAD", "GET"]


@pytest.mark.parametrize(("first", "kept"), [("auto", "fp32"), ("bf16", "bf16")])
def test_a_set_is_in_fp32_unless_it_began_in_bf16(first, kept, tmp_path):
    words = [f"source={tmp_path}/data", f"store={tmp_path}/store", "preprocess.previews=0"]
    words += ["tracker=cotracker", *quick_overrides(seeded_checkpoint()), "tracker.device=cpu"]
    words += ["queries=grid", "queries.count=4"]
    save(tmp_path / "data/e0.npz", 0)
    for precision in (first, "auto"):
        pipeline.prepare(pipeline.configure(*words, f"tracker.precision={precision}"))

    assert EpisodeStore(tmp_path / "store").track_sets["cotracker"]["tracker"]["precision"] == kept
