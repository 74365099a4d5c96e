"""`trackpolicy compare`"""

import argparse
from pathlib import Path

from trackpolicy.evaluation.compare import comparison, group_runs, plot_comparison


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "trackpolicy compare",
        description="Print and plot the results of several runs, with the settings in which they "
        "differ. Runs that differ only in their seed are averaged.",
    )
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs")
    add(
        "--out",
        type=Path,
        default=Path("compare.png"),
        metavar="FILE",
        help="where to save the plot (default: compare.png)",
    )
    args = parser.parse_args(argv)
    compare([run.expanduser() for run in args.runs], args.out.expanduser())
    return 0


def compare(runs: list[Path], plot: Path) -> None:
    print(comparison(groups := group_runs(runs)))
    plot_comparison(groups, plot)
    print(f"Plot: {plot}")
