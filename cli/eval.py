"""`trackpolicy eval`"""

from trackpolicy.cli.overrides import run_stage
from trackpolicy.pipeline import evaluate


def main(argv: list[str]) -> int:
    return run_stage(evaluate, "eval", argv)
