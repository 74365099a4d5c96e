import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from trackpolicy.common.process import collect_garbage_rarely

# Set before anything imports these libraries. Subprocesses inherit them.
_SCRATCH = tempfile.TemporaryDirectory(prefix="trackpolicy-tests-")
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_CACHE_DIR=f"{_SCRATCH.name}/wandb-cache",
    WANDB_CONFIG_DIR=f"{_SCRATCH.name}/wandb-config",
    WANDB_DATA_DIR=f"{_SCRATCH.name}/wandb-data",
    XDG_CACHE_HOME=f"{_SCRATCH.name}/cache",
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    OMP_NUM_THREADS="1",  # tests run side by side
    GLIBC_TUNABLES="glibc.malloc.hugetlb=1",  # large pages make PyTorch's import a sixth quicker
    SDL_VIDEODRIVER="dummy",
)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each subprocess compiles the package anew
collect_garbage_rarely()
os.fsync = lambda _: None  # no test cuts the power, and waiting for the disk would take a minute

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that TRACKPOLICY_TEST_DATA names."""
    folder = os.environ.get("TRACKPOLICY_TEST_DATA")
    if not folder:
        pytest.skip("set TRACKPOLICY_TEST_DATA to the folder of real data sets")
    return Path(folder).resolve()


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage goes through all that was imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


def pytest_unconfigure():
    _SCRATCH.cleanup()
