"""Commands in processes of their own, forked from one server that has done the slow imports.

That saves up to ten seconds a process. Use `commands.start` where the start itself matters: for
what is imported, for an installation, and once for each launcher.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile

from support.commands import ENVIRONMENT, ROOT, TORCHRUN, free_port

PREPROCESS_PY = ROOT / "preprocess/__main__.py"
FORKING_TORCHRUN = [*TORCHRUN, "--start-method=fork", "--run-path"]

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("torch.distributed.launcher", "torch._inductor.config"),
        *("trackpolicy.cli.overrides", "trackpolicy.pipeline.trainer", __name__),
    ]
)


def forking_torchrun(ranks):
    """The real torchrun, which forks its ranks in turn. It runs a file, and not a module."""
    return [*FORKING_TORCHRUN, f"--nproc-per-node={ranks}", f"--master-port={free_port()}"]


class Forked:
    """As much of `subprocess.Popen` as the tests use, for a command that Python runs."""

    def __init__(self, argv, env=None):
        words = [str(word) for word in argv[argv[0] == sys.executable :]]
        self._output = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 (it lasts as long as this)
        environment = os.environ | ENVIRONMENT | {k: str(v) for k, v in (env or {}).items()}
        self._process = _CONTEXT.Process(target=_run, args=(words, environment, self._output.name))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def communicate(self, timeout=None):
        self._process.join(timeout)
        return self._output.read(), None


def _run(words, environment, output):
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)  # as in a new interpreter
    match words:
        case ["-m", *arguments]:
            sys.argv = arguments
            runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        case ["-c", program, *arguments]:
            sys.argv = ["-c", *arguments]
            exec(program, {"__name__": "__main__"})
        case _:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
