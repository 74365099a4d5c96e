"""What the commands that take an exported policy share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trackpolicy.policy import Policy


def policy_parser(verb: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"trackpolicy {verb}", description=description)
    add = parser.add_argument
    add("policy", metavar="POLICY", help="an exported policy: the folder RUN_DIR/policy")
    add(
        "--robot",
        type=int,
        default=0,
        metavar="N",
        help="after training with data.mix, the store whose robot to drive (default: 0)",
    )
    add(
        "--allow-targets",
        nargs="+",
        default=[],
        metavar="CLASS",
        help="classes of your own that loading the policy may import",
    )
    return parser


def open_policy(args: argparse.Namespace, device: str = "cpu") -> "Policy":
    from trackpolicy.policy import load_policy

    return load_policy(args.policy, device, robot=args.robot, allow_targets=args.allow_targets)
