"""eval.json is a run's latest result. Earlier ones are kept in `evaluations/`, by number."""

import json
import shutil
from pathlib import Path
from typing import Any

from trackpolicy.common.files import atomic_file, write_json

_MEDIA = ("rollouts", "open_loop")


def keep_result(run_dir: Path) -> Path | None:
    """Copy eval.json with its videos and plots, before anything replaces them. Returns where to."""
    if not (file := run_dir / "eval.json").exists():
        return None
    taken = [int(each.name) for each in run_dir.glob("evaluations/*") if each.name.isdecimal()]
    text = file.read_bytes()
    for folder in (run_dir / "evaluations" / str(number) for number in sorted(taken)[-1:]):
        if (kept := folder / "eval.json").exists() and kept.read_bytes() == _moved(text, folder):
            return folder
    folder = run_dir / "evaluations" / str(max(taken, default=0) + 1)
    for name in (name for name in _MEDIA if (run_dir / name).is_dir()):
        shutil.copytree(run_dir / name, folder / name, symlinks=True)
    with atomic_file(folder / "eval.json") as draft:
        draft.write_bytes(_moved(text, folder))
    return folder


def write_result(run_dir: Path, result: dict[str, Any], kept: Path | None) -> None:
    """`kept` is from `keep_result`. A result that has only been repeated needs no copy."""
    file = run_dir / "eval.json"
    before = file.read_bytes() if kept else None
    write_json(file, result)
    if kept and file.read_bytes() == before:
        shutil.rmtree(kept)


def _moved(result: bytes, folder: Path) -> bytes:
    """With the paths of its videos and plots in `folder`."""
    for name in _MEDIA:
        old, new = (json.dumps(f"{each / name}/")[:-1] for each in (folder.parents[1], folder))
        result = result.replace(old.encode(), new.encode())
    return result
