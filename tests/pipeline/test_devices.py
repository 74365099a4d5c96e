"""Which GPU a rank takes, and what it says when it has none."""

import os
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from support.clips import write_clip
from support.npz import fit, save_some
from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.datamodule import WindowDataModule
from trackpolicy.datasets.spec.batch import Batch, TrackTargets
from trackpolicy.datasets.video import VideoReader
from trackpolicy.datasets.video.backends import counting
from trackpolicy.pipeline.devices import local_ranks, on_gpu

AUTO = {"accelerator": "auto", "devices": "auto"}
SRUN = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "3"}


def pretend(monkeypatch, gpus, environment):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("environment", "fix"),
    [(SRUN, "--gpus-per-node=4"), ({"RANK": "0", "WORLD_SIZE": "4"}, "--nproc-per-node=1")],
)
def test_ranks_that_see_too_few_gpus_are_told_how_to_launch(environment, fix, monkeypatch):
    pretend(monkeypatch, 1, environment)
    with pytest.raises(InputError, match=fix):
        local_ranks(AUTO)
    assert local_ranks(AUTO | {"accelerator": "cpu"}) == 4
    pretend(monkeypatch, 4, environment)
    assert local_ranks(AUTO) == 4


def test_a_gpu_whose_driver_is_too_old_is_named_and_left_out(tmp_path, monkeypatch, capfd, caplog):
    too_old = RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")
    monkeypatch.setattr(torch.cuda, "_lazy_init", Mock(side_effect=too_old))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(os.environ["CUDA_VISIBLE_DEVICES"]))
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # as importing Lightning does
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.chdir(tmp_path)
    save_some(tmp_path / "data")

    fit("trainer.accelerator=auto")

    assert "driver on your system is too old" in "".join([*capfd.readouterr(), caplog.text])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(InputError, match="no CUDA device that works"):
        on_gpu({"accelerator": "cuda"})


@pytest.mark.parametrize(
    ("gpus", "asked", "chosen"),
    [(4, "cuda", "cuda:3"), (1, "cuda", "cuda:0"), (4, "cuda:1", "cuda:1")],
)
def test_nvdec_runs_on_the_ranks_own_gpu(gpus, asked, chosen, tmp_path, monkeypatch):
    class VideoDecoder(list):
        cpu_fallback = ""

        def __init__(self, path, device, **_):
            super().__init__(range(2))
            devices.append(device)

    devices, library = [], SimpleNamespace(VideoDecoder=VideoDecoder)
    monkeypatch.setattr(counting, "import_library", lambda *_, **__: library)
    pretend(monkeypatch, gpus, SRUN)
    path = write_clip(tmp_path / "clip.mp4", range(2))

    VideoReader(path, "torchcodec", device=asked)

    assert devices == [chosen]
    with pytest.raises(InputError, match=r"^video_options.device=cuda:9 is not available"):
        VideoReader(path, "torchcodec", device="cuda:9")
    VideoDecoder.cpu_fallback = "Video not supported"
    with pytest.raises(InputError, match=r"to the CPU \(Video not supported"):
        VideoReader(path, "torchcodec", device=asked)


def batch_of(values):
    """With 8 tensors."""
    tracks = {"top": TrackTargets(values, values, values)}
    return Batch({}, {}, {}, {}, values, np.array([""]), values, values, tracks, {})


@pytest.fixture
def transfer():
    data = WindowDataModule.__new__(WindowDataModule)
    data._copies = None
    return lambda batch: data.transfer_batch_to_device(batch, torch.device("cuda", 0), 0)


def test_a_batch_is_copied_without_blocking_on_a_stream_that_steps_wait_for(transfer, monkeypatch):
    @contextmanager
    def on(stream):
        current.append(stream)
        yield
        current.pop()

    def to(tensor, device, non_blocking):
        calls.append((current[-1], non_blocking))
        return tensor

    steps, copies, calls = Mock(), Mock(), []
    current = [steps]
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: copies)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current[-1])
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: calls.append(stream))

    transfer(batch_of(torch.ones(2)))

    assert calls == [(copies, True)] * 9 + [steps] * 9
    steps.wait_stream.assert_called_once_with(copies)


@pytest.mark.gpu
def test_a_batch_is_handed_on_while_the_last_step_still_runs(transfer):
    batch = batch_of(torch.arange(1000.0)).pin_memory()
    transfer(batch_of(torch.zeros(1000)).pin_memory())  # a first allocation may wait for the GPU
    torch.cuda.synchronize()
    torch.cuda._sleep(2 * 10**9)  # cycles: about a second
    step = torch.cuda.current_stream().record_event()

    moved = transfer(batch)

    assert not step.query()
    assert torch.equal(moved.action.cpu(), batch.action)
