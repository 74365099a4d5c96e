"""`trackpolicy inspect`"""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from trackpolicy.cli.data_arguments import NAMES, data_parser, names, open_data
from trackpolicy.common.terminal import counted, printable, some, table

_EXAMPLES = """
    trackpolicy inspect data/pusht.zarr
    trackpolicy inspect demos.hdf5 --stats --keys action obs/robot0_eef_pos
    trackpolicy inspect data/bridge --unique instruction
    trackpolicy inspect hf://datasets/lerobot/pusht --first 3
    trackpolicy inspect STORE --json | jq .steps
"""
_FIGURES = ("min", "max", "mean", "std", "median")
_MAX_COLUMNS_SHOWN = 64


def main(argv: list[str]) -> int:
    parser = data_parser("inspect", "Show what a store or source holds.", _EXAMPLES)
    add = parser.add_argument
    add("--stats", action="store_true", help="add min, max, mean, std and median; count texts")
    add("--keys", **NAMES, default=[], metavar="KEY", help="keys, subtrees or patterns")
    add(
        "--unique",
        action="extend",
        type=names,
        default=[],
        metavar="KEY",
        help="list the values of an array, of instruction or split, or of an entry of the metadata",
    )
    add("--first", type=int, metavar="N", help="read, and so download, only the first N episodes")
    add("--json", action="store_true", help="print JSON, for scripts")
    args = parser.parse_args(argv)
    if args.first is not None and args.first < 1:
        parser.error("--first takes a number of episodes, 1 or more")

    from trackpolicy.tools.inspect import inspect

    data = open_data(args)
    if args.first:
        data = data.without({*data.ids[args.first :]})
    found = inspect(data, keys=args.keys, stats=args.stats, unique=args.unique)
    print(json.dumps(found, indent=2) if args.json else "\n".join(_lines(found, args.stats)))
    return 0 if found["episodes"] or not found["unreadable"] else 2


def _lines(found: dict[str, Any], stats: bool) -> Iterator[str]:
    yield printable(found["path"])
    yield from table(list(_facts(found)), indent="  ")
    if found["keys"]:
        header = ["key", "shape", "dtype", *(_FIGURES if stats else ()), ""]
        yield ""
        yield from table([header, *_key_rows(found, stats)], right=range(3, len(header) - 1))
    if "topics" in found:
        yield from _topic_lines(found)
    for key, values in found["unique"].items():
        yield f"\n{printable(key)}: {counted(len(values), 'value')}"
        unit = "steps" if values and "steps" in values[0] else "episodes"
        rows = [[f"{v[unit]:,}", json.dumps(v["value"], ensure_ascii=False)] for v in values]
        yield from table([[unit, "value"], *rows], right=[0], indent="  ")
    if damaged := found["unreadable"]:
        yield "\nUnreadable (trackpolicy check lists all):"
        yield from (printable(f"  {one['episode']}: {one['message']}") for one in damaged[:5])


def _topic_lines(found: dict[str, Any]) -> Iterator[str]:
    header = ["topic", "type", "messages", "Hz", "longest gap, s", "skew, s"]
    figures = ("messages", "rate", "longest_gap", "skew")
    rows = [
        [name, facts["type"], *(_number(facts.get(each)) for each in figures)]
        for name, facts in found["topics"].items()
    ]
    yield ""
    yield from table([header, *rows], right=range(2, len(header)))
    yield "\nA mapping to begin with, for a task file:\n"
    yield from yaml.safe_dump({"mapping": found["mapping"]}, sort_keys=False).splitlines()


def _facts(found: dict[str, Any]) -> Iterator[list[str]]:
    def shares(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items())

    yield ["format", found["format"]]
    splits = f" ({shares(found['splits'])})" if found["splits"] else ""
    yield ["episodes", f"{found['episodes']:,}{splits}"]
    spread = ""
    if found["episodes"] > 1:
        low, median, high = found["length"].values()
        spread = f"{low:,}" if low == high else f"{low:,} to {high:,}, median {median:g}"
        spread = f" (episodes of {spread})"
    yield ["steps", f"{found['steps']:,}{spread}"]
    rates = some([f"{rate:g}" for rate in found["rates"]])
    yield ["rate", f"{rates} Hz" if rates else "unknown"]
    sets = found["track_sets"].items()
    unopened = sum(one["key"] is None for one in found["unreadable"])
    optional = {
        "instructions": found["instructions"] and f"{found['instructions']:,} different",
        "tracks": ", ".join(f"{name} ({counted(count, 'episode')})" for name, count in sets),
        "metadata": some(found["metadata"], 8),
        "skipped": shares(Counter(found["skipped"].values())),
        "excluded": found["excluded"] and counted(len(found["excluded"]), "episode"),
        "unreadable": unopened and counted(unopened, "episode"),
    }
    yield from ([name, text] for name, text in optional.items() if text)


def _key_rows(found: dict[str, Any], stats: bool) -> Iterator[list[str]]:
    """A tree by the slashes in the keys. Dotted names stay whole, as users must type them."""
    above: list[str] = []
    for key in sorted(found["keys"], key=lambda key: key.split("/")):
        *groups, leaf = path = key.split("/")
        for depth, group in enumerate(groups):
            if above[: depth + 1] != groups[: depth + 1]:
                yield [f"{'  ' * depth}{group}/", ""]
        above, indent = path, "  " * len(groups)
        for form in [found["keys"][key], *found["keys"][key].get("other_forms", [])]:
            row = [indent + leaf, str(tuple(form["shape"])), form["dtype"]]
            figures = form.get("stats", {})
            if stats:
                row += [_number(figures.get("overall", {}).get(name)) for name in _FIGURES]
            yield [*row, _notes(form, found["episodes"])]
            for label, column in _by_column(form) if "overall" in figures else []:
                yield [f"{indent}  [{label}]", "", "", *map(_number, column), ""]


def _by_column(form: dict[str, Any]) -> list[tuple[str, list[Any]]]:
    shape = [3] if form["kind"] == "camera" else form["shape"]
    if not 1 < math.prod(shape) <= _MAX_COLUMNS_SHOWN:
        return []
    labels = [", ".join(map(str, index)) for index in np.ndindex(*shape)]
    named = list("RGB") if form["kind"] == "camera" else form.get("columns", [])
    figures = np.array([form["stats"][name] for name in _FIGURES], object).reshape(5, -1)
    return list(zip(named if len(named) == len(labels) else labels, figures.T, strict=True))


def _notes(form: dict[str, Any], episodes: int) -> str:
    stats = form.get("stats", {})
    notes = [
        form["kind"] == "camera" and "camera",
        form["episodes"] < episodes and f"in {form['episodes']:,} of {episodes:,} episodes",
        "unique" in stats and f"{stats['unique']:,} unique",
        stats.get("not_finite") and f"{stats['not_finite']:,} NaN or infinite, left out",
        not stats and some(form.get("columns", []), 8),
    ]
    return "; ".join(note for note in notes if note)


def _number(value: float | str | None) -> str:
    return f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
