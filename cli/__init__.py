"""The `trackpolicy` command. This package only wires the others together."""

import sys
from importlib import import_module

# Each verb is a module of this package with `main(argv) -> exit code`, imported when used.
VERBS = {
    "train": "train a policy on recordings, then export and evaluate it",
    "preprocess": "copy recordings into a store and track points, without training",
    "eval": "evaluate a trained policy in a simulator or on held-out episodes",
    "compare": "show how runs differ in their settings and results",
    "serve": "serve a policy to a robot over a websocket",
    "onnx": "convert a policy to one ONNX file",
    "inspect": "show the episodes, keys and statistics of a data set",
    "replay": "print an episode's steps, or save its frames as PNGs or a video",
    "check": "look for problems in a data set, such as a frozen camera",
    "clean": "exclude episodes from training, without deleting them",
    "gc": "show a store's disk usage, and delete what it no longer needs",
    "annotate": "click the points that a policy should read, in a browser",
    "report": "write a web page for browsing a data set",
    "export": "convert a data set to LeRobot, Hugging Face, a replay buffer or NPZ",
    "completion": "print the line that sets up Tab completion in bash",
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
        "train, preprocess and eval take Hydra overrides, such as source=PATH recipe=arm.\n"
        "Every command has --help. The manual begins at docs/index.md."
    )
