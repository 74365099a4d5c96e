"""`trackpolicy onnx`"""

from pathlib import Path

from trackpolicy.cli.policy_arguments import open_policy, policy_parser
from trackpolicy.common.errors import import_extra
from trackpolicy.common.files import check_replaceable

_DESCRIPTION = """Convert a policy to one ONNX file, which runs without PyTorch. The graph computes
    `predict`, including resizing, normalization, sampling and the limits on actions."""


def main(argv: list[str]) -> int:
    parser = policy_parser("onnx", _DESCRIPTION)
    add = parser.add_argument
    add(
        "--out",
        required=True,
        type=Path,
        metavar="FILE",
        help="the file to write, such as policy.onnx",
    )
    add(
        "--instruction",
        metavar="TEXT",
        help="the instruction to build into the graph, if the policy reads language",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--act",
        action="store_true",
        help="convert `act` instead, which cross-fades consecutive action chunks",
    )
    add(
        "--previous-action",
        action="store_true",
        help="add the input previous_action, which the chunk continues from",
    )
    args = parser.parse_args(argv)

    from trackpolicy.policy.deploy.onnx import write_onnx

    check_replaceable(out := args.out.expanduser(), _is_our_graph)
    policy = open_policy(args)
    difference = write_onnx(policy, out, args.instruction, args.previous_action, args.act)
    print(f"Wrote {out}. On a test input its actions are within {difference:.1e} of PyTorch's.")
    print("The checks on inputs and for NaN are not in the graph.")
    if not args.act:
        print("It gives each chunk by itself. With --act it joins them, as an evaluation does.")
    return 0


def _is_our_graph(file: Path) -> bool:
    onnx = import_extra("onnx", "onnx")
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError:
        return False
    return any(each.key == "trackpolicy" for each in model.metadata_props)
