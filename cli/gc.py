"""`trackpolicy gc`"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.store.format import require_store
from trackpolicy.datasets.store.lease import Lease
from trackpolicy.tools.gc import Collector

_DESCRIPTION = """List what takes a store's space, and free superseded copies and drafts. It asks
    first, and refuses while any job has the store open."""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("trackpolicy gc", description=_DESCRIPTION)
    add = parser.add_argument
    add("store", type=Path, metavar="STORE")
    add("--tracks", nargs="+", default=[], metavar="NAME", help="also delete these track sets")
    add(
        "--departed", action="store_true", help="also delete the episodes that have left the source"
    )
    add("--yes", action="store_true", help="do not ask")
    args = parser.parse_args(argv)
    require_store(path := args.store.expanduser().resolve())
    with Lease(path, alone=True) as lease:
        collector = Collector(path, lease, args.tracks, args.departed)
        _show(f"{path} holds", before := collector.usage())
        if not (garbage := collector.garbage()) and not args.tracks:
            print("There is nothing to free.")
            return 0
        _show("To be deleted for good", garbage)
        if not (args.yes or sys.stdin.isatty()):
            raise InputError("There is no terminal to ask in, so nothing was deleted. Add --yes.")
        if args.yes or input("Go on? [y/N] ").strip().lower() in ("y", "yes"):
            collector.run()
            print(f"Freed {_bytes(max(0, before.total() - collector.usage().total()))}.")
    return 0


def _show(title: str, sizes: Mapping[str, int]) -> None:
    print(f"{title}: {_bytes(sum(sizes.values()))}")
    for what, size in sorted(sizes.items(), key=lambda pair: -pair[1]):
        print(f"  {_bytes(size):>8}  {what}")


def _bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B")
