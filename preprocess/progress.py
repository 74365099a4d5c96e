"""One progress bar for all ranks, and a forecast for long work."""

import logging
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"
_LONG_SECONDS = 60

log = logging.getLogger(__name__)


def forecast(store: Path, seconds: float, size: float) -> None:
    """Say what the work that is left needs, in time and in bytes, if that is much."""
    free = shutil.disk_usage(store).free
    if seconds >= _LONG_SECONDS or size > free:
        wait = f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
        need, has = (tqdm.format_sizeof(n, "B") for n in (size, free))
        log.log(
            logging.WARNING if size > free else logging.INFO,
            f"Judging by the first episodes, the rest takes about {wait} and {need} of disk. "
            f"{store} has {has} free.",
        )


@contextmanager
def show_progress(totals: dict[str, int], count: Callable[[str], int]) -> Iterator[None]:
    """Follow the shared counters named in `totals` from a thread, while the block works."""
    totals = {stage: total for stage, total in totals.items() if total}
    if not totals:
        yield
        return
    finished = threading.Event()
    seconds = 0.5 if sys.stderr.isatty() else 30  # a log file needs few lines

    def follow() -> None:
        with tqdm(desc="Preparing", total=sum(totals.values()), bar_format=_FORMAT) as bar:
            while True:
                last = finished.wait(seconds)
                done = {stage: min(count(stage), total) for stage, total in totals.items()}
                bar.n = sum(done.values())
                bar.set_postfix_str(", ".join(f"{s} {done[s]}/{totals[s]}" for s in totals))
                if last:
                    return

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
