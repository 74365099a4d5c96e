"""`trackpolicy annotate`"""

from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from trackpolicy.cli.data_arguments import data_parser, open_data

_DESCRIPTION = """Serve a web page on which you click the points that a policy should read, and see
    where they are found in other episodes. Then train with recipe=points points=FILE."""
_EXAMPLES = """
    trackpolicy annotate data/my_lerobot_set --out points.json
    trackpolicy annotate STORE --out points.json --port 8765
"""


def main(argv: list[str]) -> int:
    parser = data_parser("annotate", _DESCRIPTION, _EXAMPLES)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="the points file to create or edit")
    add(
        "--port",
        type=int,
        default=0,
        metavar="N",
        help="the port on 127.0.0.1 (default: a free one)",
    )
    add(
        "--rigid",
        action="store_true",
        help="treat the points as one rigid object, as rigid_points=true does",
    )
    args = parser.parse_args(argv)

    from trackpolicy.points.finders.detector import DetectorFinder
    from trackpolicy.points.finders.rigid import RigidFinder
    from trackpolicy.tools.annotate.server import AnnotationServer
    from trackpolicy.tools.annotate.session import Annotation

    finder = RigidFinder() if args.rigid else DetectorFinder()
    annotation = Annotation(partial(open_data, args), Path(args.out).expanduser().resolve(), finder)
    with (
        closing(annotation),
        AnnotationServer(annotation, args.port) as server,
        suppress(KeyboardInterrupt),
    ):
        port = server.server_port
        print(f"Open {server.url}")
        print(f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_MACHINE")
        print("The page saves each change. Press Ctrl-C here when you are done.", flush=True)
        server.serve_forever()
    return 0
