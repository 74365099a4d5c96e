"""`trackpolicy export`"""

from typing import Any

from trackpolicy.cli.data_arguments import NAMES, data_parser, open_data
from trackpolicy.common.files import folder_size
from trackpolicy.common.terminal import counted, in_bytes

_DESCRIPTION = """\
Convert a data set to another format, together with its point tracks. The output folder appears
only when it is complete. Episodes dropped with `trackpolicy clean` are left out."""

_EXAMPLES = """\
trackpolicy export my_store --format lerobot --out my_lerobot
trackpolicy export pusht.zarr --format lerobot --out pusht_lerobot --fps 10 --lossless
trackpolicy export my_store --format replay-buffer --out my.zarr --keys wrist action --tracks none
trackpolicy export my_store --format hf --out my_hf --push my-lab/towels --license cc-by-4.0"""


def main(argv: list[str]) -> int:
    parser = data_parser("export", _DESCRIPTION, _EXAMPLES)
    several: dict[str, Any] = NAMES | {"metavar": "NAME"}
    add = parser.add_argument
    add(
        "--format",
        required=True,
        choices=["lerobot", "hf", "replay-buffer", "npz"],
        help="the format to write",
    )
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add("--overwrite", action="store_true", help="replace an earlier export, also on the Hub")
    add = parser.add_argument_group("contents").add_argument
    add("--keys", **several, help="export only these cameras, arrays or groups of keys")
    add("--without", **several, help="leave out these cameras, arrays or groups of keys")
    add("--tracks", **several, help="export only these track sets, or `none`")
    add("--state", **several, help="the arrays to join into the state column of lerobot and hf")
    add("--fps", type=float, help="the frame rate to declare; nothing is resampled")
    add(
        "--lossless",
        action="store_true",
        help="with --format lerobot, write PNG frames instead of video",
    )
    add = parser.add_argument_group("Hugging Face Hub").add_argument
    add(
        "--push",
        metavar="OWNER/NAME",
        help="also upload the export to this repository, which is private",
    )
    add("--public", action="store_true", help="make the repository public")
    add(
        "--push-metadata",
        action="store_true",
        help="also upload text metadata, which may hold local paths and people's names",
    )
    add("--description", metavar="TEXT", help="the description on the data set's card")
    add("--license", "--licence", metavar="ID", help="the licence on the card, such as cc-by-4.0")
    args = parser.parse_args(argv)
    if args.tracks == ["none"]:
        args.tracks = []

    from trackpolicy.tools.export import export

    # Every flag but those that open the data is an argument of `export`.
    options = {k: v for k, v in vars(args).items() if k not in ("path", "reader", "with_excluded")}
    result = export(open_data(args), **options)
    amount = f"{counted(result.episodes, 'episode')} and {counted(result.steps, 'step')}"
    print(f"Wrote {amount} to {result.folder} ({in_bytes(folder_size(result.folder))}).")
    if result.url:
        print(f"Pushed to {result.url}, which is {'public' if args.public else 'private'}.")
    return 0
