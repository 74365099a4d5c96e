"""`trackpolicy compare`"""

import argparse
from pathlib import Path

from trackpolicy.evaluation.compare import comparison, group_runs, plot_comparison


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "trackpolicy compare",
        description="Print and plot the settings in which runs differ, and their results. Runs "
        "that differ only in their seed are taken together.",
    )
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run_dir, or a folder of them")
    add("--out", type=Path, default=Path("compare.png"), metavar="FILE", help="the plot, a PNG")
    args = parser.parse_args(argv)
    compare([run.expanduser() for run in args.runs], args.out.expanduser())
    return 0


def compare(runs: list[Path], plot: Path) -> None:
    print(comparison(groups := group_runs(runs)))
    plot_comparison(groups, plot)
    print(f"Plot: {plot}")
