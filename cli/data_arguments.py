"""The arguments that every command on a store or source shares."""

import argparse
import json
import re
import textwrap
from typing import TYPE_CHECKING, Any

from trackpolicy.common.errors import InputError

if TYPE_CHECKING:
    from trackpolicy.tools.recordings import Recordings


def data_parser(
    verb: str, description: str, examples: str, *, hides_excluded: bool = True
) -> argparse.ArgumentParser:
    """A parser with PATH, --reader and --with-excluded. `examples` has one command a line."""
    parser = argparse.ArgumentParser(
        prog=f"trackpolicy {verb}",
        description=textwrap.fill(" ".join(description.split()), 88),
        epilog="examples:\n" + textwrap.indent(textwrap.dedent(examples).strip(), "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "path", type=_path, metavar="PATH", help="your recordings (a file or a folder), or a store"
    )
    parser.add_argument(
        "--reader",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a reader option, such as format=hdf5 or ignore=[depth,mask]",
    )
    if hides_excluded:
        parser.add_argument(
            "--with-excluded", action="store_true", help="also read the episodes that clean dropped"
        )
    else:
        parser.set_defaults(with_excluded=True)
    return parser


def open_data(args: argparse.Namespace) -> "Recordings":
    from trackpolicy.tools.recordings import Recordings

    return Recordings(args.path, with_excluded=args.with_excluded, **reader_options(args))


def reader_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {}
    for option in args.reader:
        key, equals, text = option.partition("=")
        if not (key.isidentifier() and equals) or key in ("path", "with_excluded"):
            raise InputError(f"--reader {option} is not a reader's KEY=VALUE, such as format=hdf5.")
        options[key] = _value(text)
    return options


def names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


class _AddNames(argparse.Action):
    def __call__(self, parser: Any, args: argparse.Namespace, values: Any, *_: Any) -> None:  # type: ignore[override]
        setattr(args, self.dest, [*(getattr(args, self.dest) or ()), *names(",".join(values))])


# For a flag that takes names: apart, with commas between them, or by being repeated.
NAMES: dict[str, Any] = {"nargs": "+", "action": _AddNames}


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        is_list = text.startswith("[") and text.endswith("]")
        return [item.strip() for item in text[1:-1].split(",")] if is_list else text


def _path(word: str) -> str:
    """Also as training takes it."""
    return re.sub(r"^(source|store)=", "", word)
