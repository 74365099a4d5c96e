"""`trackpolicy compare`, which also ends a sweep."""

import argparse
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from trackpolicy.evaluation.compare import comparison, group_runs

_LINK = "run_dir.txt"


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
    print(comparison(group_runs([run.expanduser() for run in args.runs]), args.out.expanduser()))
    return 0


class AfterSweep(Callback):
    """Jobs may run on other machines, so each leaves a note in the sweep's folder."""

    @staticmethod
    def note(job_folder: Path, run_dir: Path) -> None:
        (job_folder / _LINK).write_text(str(run_dir), "utf-8")

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        sweep = Path(config.hydra.sweep.dir)
        if runs := [Path(link.read_text("utf-8")) for link in sorted(sweep.glob(f"*/{_LINK}"))]:
            print(comparison(group_runs(runs), sweep / "compare.png"))
