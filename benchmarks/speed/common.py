"""What the benchmarks share: options, clocks, processes and the product's own settings."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra

from trackpolicy.datasets.spec.augmentation import Augmentation


@dataclass(frozen=True)
class Options:
    data: Path | None  # the public data sets
    cache: Path  # inputs that are slow to build, kept from run to run
    scratch: Path  # removed afterwards
    toy: bool  # tiny workloads, which only show that the benchmark runs


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes() -> int:
    """This process's peak resident memory."""
    if sys.platform == "linux":  # where getrusage also counts the peak of the parent process
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def preprocess(overrides: Sequence[str], ranks: int | None = None) -> None:
    """Run the preparation command. With `ranks` it runs under torchrun, on one thread a rank."""
    command, environment = [sys.executable], dict(os.environ)
    if ranks:
        command += ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command += [f"--nproc-per-node={ranks}"]
        environment["OMP_NUM_THREADS"] = "1"
    command += ["-m", "trackpolicy.preprocess", "tracker=klt", "preprocess.previews=0", *overrides]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")


def strong_augmentation() -> Augmentation:
    with hydra.initialize_config_module("trackpolicy.configs", version_base="1.3"):
        return Augmentation(**hydra.compose("config", ["augment=strong"]).augment)
