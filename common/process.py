"""The state that a whole process shares: its environment, its signals and its terminal."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from trackpolicy.common.ranks import current_ranks
from trackpolicy.common.warn_once import WarnOnce

INTERRUPTED = 130  # the exit code
STOPS = (signal.SIGINT, signal.SIGTERM)  # a scheduler's SIGTERM is as Ctrl-C


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables for a block, and undo whatever it sets itself."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def signals(numbers: Iterable[signal.Signals], handler: Any = None) -> Iterator[None]:
    """Handle signals for a block, and undo whatever it sets. Only the main thread gets any."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if is_main}
    for number in before if handler else ():
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class _Terminal(logging.Handler):
    """Results go to stdout and warnings to stderr, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.warned = WarnOnce()  # a source may be opened more than once, but warns once

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        is_warning = record.levelno >= logging.WARNING
        if is_warning and not self.warned.is_new(record.getMessage()):
            return
        stream = sys.stderr if is_warning else sys.stdout
        tqdm.write(("warning: " if is_warning else "") + self.format(record), stream)
        stream.flush()


def collect_garbage_rarely() -> None:
    """Python would spend seconds on torch's objects, as it imports them and as it exits."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def log_to_terminal(level: int = logging.INFO) -> None:
    logger = logging.getLogger("trackpolicy")
    logger.setLevel(level if current_ranks().is_first else logging.ERROR)  # ranks mostly echo it
    others = [handler for handler in logger.handlers if not isinstance(handler, _Terminal)]
    logger.handlers = [*others, _Terminal()]


def let_every_rank_warn() -> None:
    """For work that the ranks share out, where each has warnings of its own."""
    if not current_ranks().is_first:
        logging.getLogger("trackpolicy").setLevel(logging.WARNING)
