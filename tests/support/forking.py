"""Commands in processes of their own, forked from one server that has done the slow imports."""

import multiprocessing
import os
import sys

from trackpolicy.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = ["torch.distributed", "trackpolicy.cli.overrides", "trackpolicy.pipeline.preparation"]


def fork(arguments, **environment):
    """Start `trackpolicy ARGUMENTS`, and return its `multiprocessing.Process`."""
    _CONTEXT.set_forkserver_preload(_PRELOADED)
    process = _CONTEXT.Process(target=_run, args=(arguments, environment), daemon=True)
    process.start()
    return process


def _run(arguments, environment):
    os.environ.update({name: str(value) for name, value in environment.items()})
    sys.exit(main(arguments))
