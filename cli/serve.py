"""`trackpolicy serve`"""

import argparse
import os
import pkgutil
import threading
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from trackpolicy.cli.policy_arguments import open_policy, policy_parser
from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import usable_gpus
from trackpolicy.datasets.spec.fields import INSTRUCTION

if TYPE_CHECKING:
    from trackpolicy.policy import Policy

_DESCRIPTION = """Serve a policy to a robot over a websocket, in openpi's protocol. If the
    environment variable TRACKPOLICY_API_KEY is set, clients must send that key."""


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    if odd := [pair for pair in args.rename if "=" not in pair]:
        raise InputError(f"--rename {odd[0]}: write the client's key, =, and the policy's input.")
    if min(args.max_connections, args.max_megabytes) <= 0:
        raise InputError("--max-connections and --max-megabytes must be above 0.")

    from trackpolicy.evaluation.verdict import verdict_lines
    from trackpolicy.policy.remote.server import KEY_VARIABLE, open_server
    from trackpolicy.policy.remote.session import Session

    policy, key = open_policy(args, args.device or "cpu"), os.environ.get(KEY_VARIABLE)
    if not args.device and _wants_gpu(policy):
        policy = open_policy(args, "cuda")
    policy.limits.observations = args.observations or policy.limits.observations
    new_session = partial(
        Session, policy, dict(pair.split("=", 1) for pair in args.rename), args.client
    )
    inputs = new_session().metadata["inputs"]
    rate = _steps_a_second(policy)
    options = (args.host, args.port, key, args.max_megabytes, args.max_connections)
    with open_server(new_session, *options) as server, suppress(KeyboardInterrupt):
        # Closing a server that has not begun would wait for ever, as after an early Ctrl-C.
        (serving := threading.Thread(target=server.serve_forever, daemon=True)).start()
        host, port = server.socket.getsockname()[:2]
        print(*verdict_lines(policy.verdict), sep="\n")
        if policy.fps and rate < policy.fps:
            print(
                f"Too slow: it takes {rate:.2g} steps a second here, and needs {policy.fps:g}. The "
                "robot would stall. Serve it from a quicker machine, or with --device cuda."
            )
        if policy.n_obs_steps > 1 or policy.follows_points:
            print(
                "This policy remembers earlier steps, which ControlLoop takes care of. A client of "
                "your own must give a session_id for each episode, and send every step."
            )
        shapes = (f"{k} {'(text)' if k == INSTRUCTION else tuple(s)}" for k, s in inputs.items())
        print("Inputs:", ", ".join(shapes))
        print(f"Serving on ws://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        serving.join()
    return 0


def _wants_gpu(policy: "Policy") -> bool:
    finders = (pkgutil.resolve_name(model.finder) for model in policy.point_models.values())
    return any(finder.uses_gpu for finder in finders) and bool(usable_gpus())


def _steps_a_second(policy: "Policy") -> float:
    """It also warms the policy up, since the first call is the slowest."""
    policy, steps = policy.clone(), policy.steps_between_plans
    policy.limits.observations = "ignore"
    policy.act(step := {key: values[:, 0] for key, values in policy.example().items()})
    start = time.perf_counter()
    for _ in range(steps):
        policy.act(step)
    return steps / (time.perf_counter() - start)


def _parser() -> argparse.ArgumentParser:
    parser = policy_parser("serve", _DESCRIPTION)
    add = parser.add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on (default: 127.0.0.1); one that other machines can reach "
        "needs TRACKPOLICY_API_KEY",
    )
    add(
        "--port",
        type=int,
        default=8000,
        metavar="N",
        help="the port, or 0 for a free one (default: 8000)",
    )
    add("--device", help="such as cuda (default: the CPU, unless the point finder needs a GPU)")
    add(
        "--client",
        choices=("aloha", "droid", "libero", "none"),
        help="adapt to this example program of openpi",
    )
    add(
        "--rename",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=INPUT",
        help="read the policy's input INPUT from the client's key KEY",
    )
    add(
        "--observations",
        choices=("warn", "error", "ignore"),
        help="what to do about an observation that is unlike the training data (default: as "
        "the policy was exported)",
    )
    add(
        "--max-connections",
        type=int,
        default=8,
        metavar="N",
        help="how many clients may connect at once (default: 8)",
    )
    add(
        "--max-megabytes",
        type=float,
        default=64,
        metavar="N",
        help="the size limit of one message (default: 64)",
    )
    return parser
