"""`trackpolicy preprocess`"""

from trackpolicy.cli.overrides import run_stage
from trackpolicy.pipeline import prepare


def main(argv: list[str]) -> int:
    return run_stage(prepare, "preprocess", argv)
