"""`trackpolicy report`"""

from trackpolicy.cli.data_arguments import NAMES, data_parser, open_data
from trackpolicy.common.terminal import in_bytes

_DESCRIPTION = """\
Write a web page about a data set, with the findings of `trackpolicy check`, a video player,
histograms and a table of episodes. The page is one file, and needs no server or network."""

_EXAMPLES = """\
trackpolicy report outputs/stores/demo --out report
trackpolicy report my_data --out report --sample 30 --overwrite
trackpolicy report my_data --out report --episodes 17 episode_000204 --sample 0"""


def main(argv: list[str]) -> int:
    parser = data_parser("report", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the folder to write index.html into")
    add(
        "--sample",
        type=int,
        default=12,
        metavar="N",
        help="how many episodes the player shows (default: 12)",
    )
    add(
        "--episodes", **NAMES, metavar="ID", help="always show these episodes, by id or by position"
    )
    add("--overwrite", action="store_true", help="replace an earlier report")
    args = parser.parse_args(argv)

    from trackpolicy.tools.report import report

    data, episodes = open_data(args), args.episodes or ()
    page = report(data, args.out, sample=args.sample, episodes=episodes, overwrite=args.overwrite)
    print(f"Wrote {page} ({in_bytes(page.stat().st_size)}). Open it in a browser, or send it.")
    return 0
