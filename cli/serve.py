"""`trackpolicy serve`"""

import argparse
import os
import threading
from contextlib import suppress
from functools import partial

from trackpolicy.cli.policy_arguments import open_policy, policy_parser
from trackpolicy.common.errors import InputError

_DESCRIPTION = """Offer a policy over a websocket, in openpi's protocol. If TRACKPOLICY_API_KEY is
    set, clients must give that key."""


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    if odd := [pair for pair in args.rename if "=" not in pair]:
        raise InputError(f"--rename {odd[0]}: write the client's key, =, and the policy's input.")
    if min(args.max_connections, args.max_megabytes) <= 0:
        raise InputError("--max-connections and --max-megabytes must be above 0.")

    from trackpolicy.evaluation.verdict import verdict_lines
    from trackpolicy.policy.remote.server import KEY_VARIABLE, open_server
    from trackpolicy.policy.remote.session import Session

    policy, key = open_policy(args, args.device), os.environ.get(KEY_VARIABLE)
    policy.limits.observations = args.observations or policy.limits.observations
    new_session = partial(Session, policy, dict(pair.split("=", 1) for pair in args.rename))
    inputs = new_session().metadata["inputs"]
    unchecked = policy.clone()
    unchecked.limits.observations = "ignore"
    unchecked.predict(policy.example())  # the first call is the slowest, and no robot should wait
    options = (args.host, args.port, key, args.max_megabytes, args.max_connections)
    with open_server(new_session, *options) as server, suppress(KeyboardInterrupt):
        # Closing a server that has not begun would wait for ever, as after an early Ctrl-C.
        (serving := threading.Thread(target=server.serve_forever, daemon=True)).start()
        host, port = server.socket.getsockname()[:2]
        print(*verdict_lines(policy.verdict), sep="\n")
        if policy.n_obs_steps > 1 or policy.follows_points:
            print("This policy has a memory, so clients should send the steps between two plans.")
        print("Inputs:", ", ".join(f"{key} {tuple(shape)}" for key, shape in inputs.items()))
        print(f"Serving on ws://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        serving.join()
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = policy_parser("serve", _DESCRIPTION)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="any but this machine's loopback needs the key")
    add("--port", type=int, default=8000, metavar="N", help="by default 8000; 0 takes a free one")
    add("--device", default="cpu", help="such as cuda")
    add(
        "--rename",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=INPUT",
        help="client's keys",
    )
    add(
        "--observations", choices=("warn", "error", "ignore"), help="that are unlike the training's"
    )
    add("--max-connections", type=int, default=8, metavar="N", help="by default 8")
    add("--max-megabytes", type=float, default=64, metavar="N", help="of a message; by default 64")
    return parser
