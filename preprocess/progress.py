"""One progress bar for all ranks."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"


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
