"""What the commands that take an exported policy share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trackpolicy.policy import Policy


def policy_parser(verb: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"trackpolicy {verb}", description=description)
    add = parser.add_argument
    add("policy", metavar="POLICY", help="RUN_DIR/policy")
    add("--robot", type=int, default=0, metavar="N", help="which store of a mix, from 0")
    add(
        "--allow-targets",
        nargs="+",
        default=[],
        metavar="CLASS",
        help="your own, that it may import",
    )
    return parser


def open_policy(args: argparse.Namespace, device: str = "cpu") -> "Policy":
    from trackpolicy.policy import load_policy

    return load_policy(args.policy, device, robot=args.robot, allow_targets=args.allow_targets)
