"""W&B, SLURM, torchrun, submitit, mixed precision and DDP, as their sources have them."""

import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision

from support.commands import ROOT, TRACKPOLICY, finish, free_port, run
from support.forking import Forked
from support.npz import QUICK, fit, ingested, save_some
from support.runs import checkpoint, wandb_records
from trackpolicy.pipeline import trainer

MEET = """
import os, sys, time
from trackpolicy.common.coordinator import join_ranks
ranks = join_ranks()
if ranks.rank and "dies" in sys.argv:
    os._exit(0)
print(ranks.run_on_first(lambda: sys.argv[-1]))
"""


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_some(Path("data"))


def srun(command):
    """As `srun -n 2` starts them, with no --ntasks-per-node."""
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS": "2", "SLURM_NODELIST": "127.0.0.1"}
    step |= {"SLURM_NODEID": "0", "MASTER_PORT": str(free_port() - 1)}
    return [Forked(command, env=step | {"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in "01"]


def test_srun_trains_a_backbone_that_keeps_unused_blocks():
    ingested()
    words = ["encoder=resnet18", "policy.encoder.name=mobilenetv3_small_050", "inputs=[image]"]
    words += ["policy.encoder.pretrained=false", "policy.encoder.stage=2", "trainer.max_steps=3"]
    for rank in srun([*TRACKPOLICY, "train", *QUICK, *words, "store=store", "run_dir=run"]):
        finish(rank)
    assert checkpoint(Path("run"))["global_step"] == 3


@pytest.mark.parametrize(
    ("ranks", "word", "message"),
    [
        ("0", "x", "Rank 1 has not started"),
        ("01", "dies", "Rank 1 has"),
        ("1", "x", "Rank 0 cannot"),
    ],
)
def test_no_rank_waits_for_ever(ranks, word, message):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    shared["TRACKPOLICY_RANK_TIMEOUT"] = "3"
    started = [Forked([sys.executable, "-c", MEET, word], env=shared | {"RANK": n}) for n in ranks]
    assert message in finish(started[0], 1)
    for other in started[1:]:
        other.communicate()


def test_ranks_meet_again_though_their_agents_count_restarts_differently():
    store = torch.distributed.TCPStore("127.0.0.1", port := free_port(), is_master=True)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2"}
    shared["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    for attempt, counts in (("first", "00"), ("second", "10")):
        places = [{"RANK": str(r), "TORCHELASTIC_RESTART_COUNT": c} for r, c in enumerate(counts)]
        ranks = [Forked([sys.executable, "-c", MEET, attempt], env=shared | own) for own in places]
        assert [finish(rank).split()[-1] for rank in ranks] == [attempt] * 2, port


def test_a_submitit_job_whose_episodes_fail_ends_as_a_local_one_does(data):
    (data / "e9.npz").write_bytes(b"PK")
    launcher = ["hydra/launcher=submitit_local", "hydra.launcher.submitit_folder=jobs"]

    # In this process, submitit's import would close the streams that other loggers hold.
    command = [*TRACKPOLICY, "preprocess", "-m", "source=data", "store=s", "tracker=none"]
    assert "1 episodes failed" in finish(Forked([*command, *launcher]), 3)
    assert "4 episodes" in "".join(file.read_text() for file in Path("jobs").rglob("*.out"))


def test_16_bit_gradients_are_clipped_after_they_are_unscaled(monkeypatch):
    def build(**options):
        options["plugins"].append(
            MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 256))
        )
        return real(**options | {"precision": None})

    def clip(parameters, limit):
        norms.append(float(real_clip(parameters, limit)))

    norms, real, real_clip = [], trainer.Trainer, torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", clip)
    words = ["trainer.max_steps=1", "trainer.gradient_clip_val=1", "trainer.precision=32-true"]
    fit(*words, run_dir="plain")
    monkeypatch.setattr(trainer, "Trainer", build)
    fit(*words, run_dir="mixed")

    assert norms[1] == pytest.approx(norms[0], rel=0.02)


ASK_TWICE = """
import os, pathlib, sys
from trackpolicy.pipeline.loggers import _wandb_mode
before = _wandb_mode(None)
pathlib.Path(os.environ["NETRC"]).write_text(sys.argv[1])
print("modes:", before, _wandb_mode(None))
"""


def test_wandb_is_online_once_its_login_has_stored_a_key(monkeypatch):
    class Viewer(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": {"viewer": {"id": "1", "username": "me"}}}')

    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    with HTTPServer(("127.0.0.1", 0), Viewer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        own = {"WANDB_BASE_URL": f"http://{host}", "NETRC": str(Path("netrc").absolute())}
        entry = f"machine {host}\n  login user\n  password {'a' * 40}\n"
        assert "modes: offline online" in run([sys.executable, "-c", ASK_TWICE, entry], env=own)
        server.shutdown()


def test_each_offline_part_of_a_run_has_an_id_of_its_own():
    for steps in (2, 4):
        fit("logger=wandb", "trainer.log_every_n_steps=2", f"trainer.max_steps={steps}")

    parts = [wandb_records(file) for file in Path("run").glob("wandb/offline-run-*/*.wandb")]
    runs = [next(record.run for record in part if record.HasField("run")) for part in parts]
    assert len({run.run_id for run in runs}) == 2 and {run.display_name for run in runs} == {"run"}


def test_no_requirement_is_an_address_which_pypi_would_refuse():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert extras["cotracker"] and "@" not in str([project["dependencies"], extras])
