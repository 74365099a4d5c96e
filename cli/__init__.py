"""The `trackpolicy` command. This package only wires the others together."""

import sys
from importlib import import_module

# Each verb is a module of this package with `main(argv) -> exit code`, imported when used.
VERBS = {
    "train": "prepare what the store lacks, train, export and evaluate",
    "preprocess": "ingest a source into a store and add point tracks",
    "eval": "score a trained policy in an environment, or against held-out actions",
    "compare": "show how runs differ in their settings and results",
    "serve": "offer a policy to a robot, over a websocket",
    "onnx": "write a policy as one graph for ONNX Runtime",
    "inspect": "show the episodes, keys and statistics of a store or source",
    "replay": "print steps, or save their frames as PNGs or a video with tracks",
    "check": "audit a store or source for faults",
    "clean": "keep or drop episodes, without deleting anything",
    "gc": "show what takes a store's space, and free some",
    "annotate": "click the points that a policy should read, in a browser",
    "report": "write a web page for looking through a store or source",
    "export": "convert to LeRobot, Hugging Face, a replay buffer or NPZ",
    "completion": "print the lines that set up Tab completion",
}


def main(argv: list[str] | None = None) -> int:
    verb, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help"):
        print(_usage())
        return 0
    if verb == "--version":
        from importlib.metadata import version

        print("trackpolicy", version("trackpolicy"))
        return 0
    if verb not in VERBS:
        print(f"error: there is no command {verb!r}.\n\n{_usage()}", file=sys.stderr)
        return 2
    from trackpolicy.cli.console import guarded

    return guarded(lambda: import_module(f"trackpolicy.cli.{verb}").main(arguments))


def _usage() -> str:
    verbs = "\n".join(f"  {verb:<12}{purpose}" for verb, purpose in VERBS.items())
    return (
        f"usage: trackpolicy COMMAND [ARGUMENTS]\n\n{verbs}\n\n"
        "train, preprocess and eval take Hydra overrides, such as task=custom source=PATH.\n"
        "Every command has --help."
    )
