"""`trackpolicy export`"""

from typing import Any

from trackpolicy.cli.data_arguments import NAMES, data_parser, open_data
from trackpolicy.common.files import folder_size
from trackpolicy.common.terminal import counted, in_bytes

_DESCRIPTION = """\
Write a store or a source in another format, with its tracks. The folder appears only when it is
complete. Episodes dropped with `trackpolicy clean` are left out."""

_EXAMPLES = """\
trackpolicy export my_store --format lerobot --out my_lerobot
trackpolicy export pusht.zarr --format lerobot --out pusht_lerobot --fps 10 --lossless
trackpolicy export my_store --format replay-buffer --out my.zarr --keys wrist action --tracks none
trackpolicy export my_store --format hf --out my_hf --push my-lab/towels --license cc-by-4.0"""


def main(argv: list[str]) -> int:
    parser = data_parser("export", _DESCRIPTION, _EXAMPLES)
    several: dict[str, Any] = NAMES | {"metavar": "NAME"}
    add = parser.add_argument
    add("--format", required=True, choices=["lerobot", "hf", "replay-buffer", "npz"])
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add("--overwrite", action="store_true", help="replace an earlier export, also on the Hub")
    add = parser.add_argument_group("contents").add_argument
    add("--keys", **several, help="only these cameras, arrays or subtrees")
    add("--without", **several, help="leave these cameras, arrays or subtrees out")
    add("--tracks", **several, help="only these track sets, or none")
    add("--state", **several, help="the arrays to join into the state column of lerobot and hf")
    add("--fps", type=float, help="the rate to state; nothing is resampled")
    add("--lossless", action="store_true", help="for lerobot: PNG frames in place of video")
    add = parser.add_argument_group("Hugging Face Hub").add_argument
    add("--push", metavar="OWNER/NAME", help="also upload, to a private repository")
    add("--public", action="store_true", help="let everyone see the repository")
    add("--push-metadata", action="store_true", help="keep text, which may hold paths and names")
    add("--description", metavar="TEXT", help="for the data set's card")
    add("--license", "--licence", metavar="ID", help="for the card, such as cc-by-4.0")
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
