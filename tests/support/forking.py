"""Commands in processes of their own, forked from one server that has done the slow imports.

That saves up to ten seconds a process. Use `commands.start` where the start itself matters: for
what is imported, for an installation, and for ranks that must be new interpreters.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile

from support.commands import ENVIRONMENT, ROOT, TORCHRUN, finish, free_port, torchrun

PREPROCESS_PY = ROOT / "preprocess/__main__.py"
_FORK_RANKS = ["--start-method=fork", "--run-path"]

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("torch.distributed.launcher", "torch._inductor.config"),
        *("trackpolicy.cli.overrides", "trackpolicy.pipeline.trainer", __name__),
    ]
)


def forking_torchrun(ranks):
    """The real torchrun, which forks its ranks in turn. It runs a file, and not a module."""
    return [*torchrun(ranks), *_FORK_RANKS]


def run_on_two_nodes(*words):
    """A file and its arguments, under a forking torchrun for each node."""
    cluster = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    nodes = [Forked([*TORCHRUN, *cluster, f"--node-rank={n}", *_FORK_RANKS, *words]) for n in "01"]
    for node in nodes:
        finish(node)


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
