"""`trackpolicy train`"""

from functools import partial

from trackpolicy.cli.overrides import run_stage
from trackpolicy.pipeline import train


def main(argv: list[str]) -> int:
    # A command has no use for the result, so the other ranks free their devices at once.
    return run_stage(partial(train, all_ranks_wait=False), "train", argv)
