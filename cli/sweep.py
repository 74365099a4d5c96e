"""A sweep's jobs may run on other machines, so each leaves its outcome in the sweep's folder."""

import json
import sys
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from trackpolicy.common.files import write_json

_NOTE = "trackpolicy-outcome.json"  # a name that no file of the user's has


class Sweep(Callback):
    folder: ClassVar[Path | None] = None  # Hydra builds the callback, and keeps it to itself

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        Sweep.folder = Path(config.hydra.sweep.dir).absolute()


def with_callback(argv: list[str]) -> list[str]:
    Sweep.folder = None
    first = next((n for n, word in enumerate(argv) if "=" in word and word[0] != "-"), 0)
    return [*argv[:first], f"+hydra.callbacks.sweep._target_={__name__}.Sweep", *argv[first:]]


def leave_note(job: Path, code: int, error: str | None, run_dir: Path | None) -> None:
    write_json(job / _NOTE, {"code": code, "error": error, "run_dir": run_dir and str(run_dir)})


def conclude() -> int:
    """Say what failed, compare what finished, and return the exit code."""
    notes = []
    for file in sorted(Sweep.folder.glob(f"*/{_NOTE}")) if Sweep.folder else ():
        notes.append(json.loads(file.read_bytes()))
        file.unlink()  # the folder may serve another sweep
        if notes[-1]["error"]:
            print(f"error: job {file.parent.name}: {notes[-1]['error']}", file=sys.stderr)
    if Sweep.folder and (runs := [Path(note["run_dir"]) for note in notes if note["run_dir"]]):
        from trackpolicy.cli.compare import compare

        compare(runs, Sweep.folder / "compare.png")
    return max((note["code"] for note in notes), default=0)
