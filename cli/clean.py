"""`trackpolicy clean`"""

import argparse
import sys
from pathlib import Path

from trackpolicy.cli.data_arguments import NAMES, data_parser, names, open_data
from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import counted, table
from trackpolicy.tools.clean import Exclusions, clean, find_episode
from trackpolicy.tools.review import review
from trackpolicy.tools.trash import own_files, trash_folder

_DESCRIPTION = """Exclude episodes from training. Dropping an episode adds it to a list that
    preprocess and train read, and deletes nothing. With no flags, it shows each episode with the
    findings of `trackpolicy check`, and asks whether to keep it."""
_EXAMPLES = """
    trackpolicy clean STORE --flagged
    trackpolicy clean data/demos --drop episode_3.hdf5 episode_17.hdf5 --trash
    trackpolicy clean STORE --drop-finding black_video,split_leak --dry-run
    trackpolicy clean STORE --restore
"""


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    exclusions = Exclusions(args.path, args.exclusions)
    by_flags = any(flag is not None for flag in (args.drop, args.drop_file, args.drop_finding))
    modes = [by_flags, args.restore is not None, args.list, args.flagged]
    if sum(modes) > 1 or ((args.trash or args.dry_run) and any(modes[1:3])):
        raise InputError("Dropping, --flagged, --restore and --list do not combine. Run one.")
    if args.dry_run and not by_flags:
        raise InputError("--dry-run goes with --drop, --drop-file or --drop-finding.")
    if args.list:
        _show(exclusions.read())
    elif args.restore is not None:
        restored = exclusions.restore(_dropped_ids(args, exclusions) or None)
        print(f"Restored {counted(len(restored), 'episode')}.")
    elif by_flags:
        _drop(args, exclusions)
    else:
        _review(args, exclusions)
    if args.trash and not args.dry_run:
        print(f"The files of dropped episodes are in {trash_folder(exclusions.path)}.")
    if listed := exclusions.read():
        use = f" Give exclude={exclusions.file} to preprocess and train." if args.exclusions else ""
        print(
            f"{exclusions.file} lists {counted(len(listed), 'episode')}; --restore undoes it.{use}"
        )
    elif args.list:
        print("No episode is dropped.")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = data_parser("clean", _DESCRIPTION, _EXAMPLES, hides_excluded=False)
    add = parser.add_argument
    add("--flagged", action="store_true", help="ask only about episodes that have findings")
    add(
        "--drop",
        nargs="+",
        action="extend",
        metavar="ID",
        help="drop these episodes, by id or by position (dropped ones count too)",
    )
    add(
        "--drop-file",
        metavar="FILE",
        help="drop the episodes in this text file, with one id on each line",
    )
    add(
        "--drop-finding",
        **NAMES,
        metavar="KIND",
        help="drop episodes with this kind of finding, or with any `error` or `warning`",
    )
    add("--dry-run", action="store_true", help="say what would be dropped, and change nothing")
    add("--trash", action="store_true", help="also move dropped episodes' files to PATH.trash")
    add(
        "--restore",
        nargs="*",
        action="extend",
        metavar="ID",
        help="bring back these episodes, or all if no id is given",
    )
    add("--list", action="store_true", help="show the dropped episodes and the reasons")
    add(
        "--exclusions",
        metavar="FILE",
        help="keep the list in this file, for data in a read-only folder",
    )
    return parser


def _drop(args: argparse.Namespace, exclusions: Exclusions) -> None:
    data = open_data(args)
    ids = _split(args.drop or [], {*data.listed, *exclusions.read()})
    dropped = clean(
        data,
        drop=ids + (_read_ids(Path(args.drop_file)) if args.drop_file else []),
        findings=args.drop_finding or (),
        to_trash=args.trash,
        file=args.exclusions,
        dry_run=args.dry_run,
    )
    _show(dropped)
    kept = len(set(data.listed) - {*dropped, *exclusions.read()})
    verb = "Would drop" if args.dry_run else "Dropped"
    print(f"{verb} {counted(len(dropped), 'episode')}, which leaves {kept:,}.")


def _review(args: argparse.Namespace, exclusions: Exclusions) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(
            "There is no terminal to ask at. Say what to drop with --drop ID, --drop-file FILE or "
            "--drop-finding KIND (such as black_video, or error for every error)."
        )
    data = open_data(args)
    if args.trash:
        own_files(data, data.listed[:1])  # refuses before the questions rather than after them
    dropped = review(data, exclusions, args.flagged)
    print(f"\nDropped {counted(len(dropped), 'episode')}.")
    if args.trash:
        clean(data, to_trash=True, file=args.exclusions)


def _dropped_ids(args: argparse.Namespace, exclusions: Exclusions) -> list[str]:
    """The ids that --restore names. Like --drop, it takes positions too."""
    listed = exclusions.read()
    ids = _split(args.restore, set(listed))
    if args.restore and not ids:
        raise InputError("--restore was given an empty id. Give ids, or nothing to restore all.")
    if trash_folder(exclusions.path).exists() or all(i in listed or not i.isdecimal() for i in ids):
        return ids  # positions shift when files leave, so then only ids will do
    data = open_data(args)
    return [episode if episode in listed else find_episode(data, episode) for episode in ids]


def _split(values: list[str], ids: set[str]) -> list[str]:
    """Commas separate episodes, unless they are part of an id."""
    return [name for value in values for name in ([value] if value in ids else names(value))]


def _read_ids(file: Path) -> list[str]:
    try:
        lines = file.expanduser().read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {file}: {error}. Give a text file of ids.") from error
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def _show(reasons: dict[str, str]) -> None:
    for line in table(list(reasons.items()), indent="  "):
        print(line)
