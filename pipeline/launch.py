"""Running a function on several ranks of this machine, through torchrun."""

import logging
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from trackpolicy.common.errors import InputError
from trackpolicy.common.process import INTERRUPTED, STOPS, environment, signals
from trackpolicy.common.ranks import usable_cores

T = TypeVar("T")


def launch(work: Callable[[], T], ranks: int) -> T:
    """Call `work`, which must pickle, on every rank. Returns rank 0's result."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)  # the ranks speak themselves
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // ranks))
    path = os.pathsep.join(folder or "." for folder in sys.path)  # for the caller's own classes
    with (
        tempfile.TemporaryDirectory() as name,
        environment(OMP_NUM_THREADS=threads, PYTHONPATH=path),
        signals((*STOPS, signal.SIGHUP, signal.SIGQUIT)),
    ):
        folder, level = Path(name), logging.getLogger("trackpolicy").getEffectiveLevel()
        (folder / "work").write_bytes(pickle.dumps(work))
        torchrun = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        try:
            run.main(
                [*torchrun, f"--log-dir={name}", "-m", f"{__package__}.rank", name, str(level)]
            )
        except SignalException:
            raise KeyboardInterrupt from None
        except ChildFailedError as error:
            # A rank that fails makes torchrun interrupt the others.
            if said := min(folder.glob("error-*"), default=None):
                raise InputError(said.read_text()) from None
            codes = {failure.exitcode for failure in error.failures.values()}
            if INTERRUPTED in codes and 1 not in codes:
                raise KeyboardInterrupt from None
            rank, failure = error.get_first_failure()
            died = f"Rank {rank} ended with code {failure.exitcode}. The same command resumes."
            raise InputError(died) from None
        return pickle.loads((folder / "result").read_bytes())
