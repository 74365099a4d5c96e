"""`trackpolicy check`"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from trackpolicy.cli.data_arguments import NAMES, data_parser, reader_options
from trackpolicy.common.terminal import counted, table
from trackpolicy.tools.check import ERROR, Finding, check
from trackpolicy.tools.check.audit import open_to_check
from trackpolicy.tools.check.findings import KINDS, known_kinds
from trackpolicy.tools.check.tracks import track_quality

FOUND_ERRORS = 1

_EXAMPLES = """
    trackpolicy check data/my_lerobot_set
    trackpolicy check STORE --all --ignore idle_start,constant_column
    trackpolicy check demos.hdf5 --json | jq '.findings[] | select(.severity == "error")'
"""
_SHOWN = 5  # findings of each kind and key


def main(argv: list[str]) -> int:
    description = f"""Look for problems in a data set. An error is broken data, and makes the
        exit code 1. A warning is unusual data, which may be intended. The kinds of finding
        are {", ".join(KINDS)}."""
    parser = data_parser("check", description, _EXAMPLES)
    add = parser.add_argument
    add(
        "--all",
        action="store_true",
        help=f"print every finding (default: {_SHOWN} for each kind and key)",
    )
    add(
        "--ignore", **NAMES, default=[], metavar="KIND", help="do not report these kinds of finding"
    )
    add("--strict", action="store_true", help="exit with 1 on warnings too")
    add("--no-video", action="store_true", help="skip the checks on frames, which is faster")
    add("--json", action="store_true", help='print {"findings": [...]}, for scripts')
    args = parser.parse_args(argv)

    ignored = known_kinds(args.ignore)
    data = open_to_check(args.path, with_excluded=args.with_excluded, **reader_options(args))
    if isinstance(data, Finding):
        findings, episodes = [data], 0
    else:
        findings, episodes = check(data, ignore=ignored, video=not args.no_video), len(data)
    errors = sum(finding.severity == ERROR for finding in findings)
    totals = {"episodes": episodes, "errors": errors, "warnings": len(findings) - errors}
    if args.json:
        print(json.dumps({"findings": [asdict(one) for one in findings]} | totals, indent=2))
    else:
        lines = [*_lines(findings, None if args.all else _SHOWN)]
        if not isinstance(data, Finding) and data.store is not None:
            lines += track_quality(data.store, {*data.ids})
        counts = f"{counted(errors, 'error')} and {counted(totals['warnings'], 'warning')}"
        print(*lines, f"Checked {counted(episodes, 'episode')}: {counts}.", sep="\n")
        if any(finding.episode for finding in findings):
            print("`trackpolicy clean` goes through these episodes, or drops them by finding.")
    return FOUND_ERRORS if errors or (args.strict and findings) else 0


def _lines(findings: list[Finding], most: int | None) -> Iterator[str]:
    groups: dict[tuple[str, str], dict[str | None, list[Finding]]] = {}
    for one in sorted(findings, key=lambda one: (one.severity != ERROR, KINDS.index(one.kind))):
        groups.setdefault((one.severity, one.kind), defaultdict(list))[one.key].append(one)
    for (severity, kind), by_key in groups.items():
        yield f"{severity}: {kind} ({sum(map(len, by_key.values())):,})"
        for key, group in by_key.items():
            rows = [
                [one.episode or "all episodes", *([key] if key else []), one.message]
                for one in group[:most]
            ]
            yield from table(rows, indent="  ")
            if len(rows) < len(group):
                yield f"  and {len(group) - len(rows):,} more (--all lists them)"
        yield ""
