"""Running a stage of a command on several ranks of this machine, through torchrun."""

import json
import logging
import os
import signal
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from trackpolicy.cli.config import plain
from trackpolicy.cli.console import INTERRUPTED, environment, guarded, is_first_rank
from trackpolicy.datasets.errors import InputError
from trackpolicy.preprocess.team import launched_ranks

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def launch(stage: str, cfg: DictConfig, ranks: int) -> int:
    """Call `stage(cfg)`, given as "module:function", on every rank. Returns rank 0's result."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)  # the ranks speak themselves
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // ranks))
    with tempfile.TemporaryDirectory() as name, environment(OMP_NUM_THREADS=threads):
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(plain(cfg)))
        torchrun = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        try:
            run.main([*torchrun, f"--log-dir={name}", "-m", __name__, stage, name])
        except SignalException:
            raise KeyboardInterrupt from None
        except ChildFailedError as error:
            if any(failure.exitcode == INTERRUPTED for failure in error.failures.values()):
                raise KeyboardInterrupt from None
            rank, failure = error.get_first_failure()
            messages = [file.read_text() for file in sorted(folder.glob("error-*"))]
            died = f"Rank {rank} ended with code {failure.exitcode}. The same command resumes."
            raise InputError(messages[0] if messages else died) from None
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return int((folder / "result").read_text())


def is_launched() -> bool:
    """Whether this process is already a rank."""
    return "RANK" in os.environ or launched_ranks() > 1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_rank(stage: str, folder: Path) -> int:
    """Outcomes travel in files, so that the launching process reports them, once."""
    module, _, function = stage.partition(":")
    cfg = OmegaConf.create(json.loads((folder / "config.json").read_text()))
    try:
        result = getattr(import_module(module), function)(cfg)
    except InputError as error:
        (folder / f"error-{os.environ['RANK']}").write_text(str(error))
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    if is_first_rank():
        (folder / "result").write_text(str(result))
    return 0


if __name__ == "__main__":
    sys.exit(guarded(lambda: _run_rank(sys.argv[1], Path(sys.argv[2]))))
