"""`trackpolicy gc`"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import in_bytes, table
from trackpolicy.datasets.store.format import require_store
from trackpolicy.datasets.store.lock import StoreLock
from trackpolicy.tools.gc import GarbageCollector

_DESCRIPTION = """Show a store's disk usage, and delete outdated copies of episodes and unfinished
    work. It asks first, and refuses to run while another process has the store open."""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("trackpolicy gc", description=_DESCRIPTION)
    add = parser.add_argument
    add("store", type=Path, metavar="STORE", help="the store's folder")
    add("--tracks", nargs="+", default=[], metavar="NAME", help="also delete these track sets")
    add(
        "--departed",
        action="store_true",
        help="also delete episodes that are no longer in the source",
    )
    add("--yes", action="store_true", help="delete without asking")
    args = parser.parse_args(argv)
    require_store(path := args.store.expanduser().resolve())
    with StoreLock(path, alone=True) as lease:
        collector = GarbageCollector(path, lease, args.tracks, args.departed)
        _show(f"{path} holds", before := collector.usage())
        if not (garbage := collector.garbage()) and not args.tracks:
            print("There is nothing to free.")
            return 0
        _show("To be deleted for good", garbage)
        if not (args.yes or sys.stdin.isatty()):
            raise InputError("There is no terminal to ask in, so nothing was deleted. Add --yes.")
        if args.yes or input("Go on? [y/N] ").strip().lower() in ("y", "yes"):
            collector.run()
            print(f"Freed {in_bytes(max(0, before.total() - collector.usage().total()))}.")
    return 0


def _show(title: str, sizes: Mapping[str, int]) -> None:
    print(f"{title}: {in_bytes(sum(sizes.values()))}")
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
    for line in table([(in_bytes(sizes[what]), what) for what in largest], right=[0], indent="  "):
        print(line)
