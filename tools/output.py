"""Output folders that appear complete or not at all."""

import glob
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trackpolicy.common.drafts import is_abandoned, owner_mark
from trackpolicy.common.errors import InputError
from trackpolicy.common.files import commit_folder


def check_output(out: str | Path, data: Path, overwrite: bool) -> Path:
    """The absolute path of `out`, unless writing there would harm `data` or anything unasked."""
    folder, data = Path(out).expanduser().resolve(), data.resolve()
    if folder.is_relative_to(data) or data.is_relative_to(folder):
        raise InputError(
            f"--out {out} overlaps {data}, which is only read. Give a folder beside it."
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {out} is a file. Give a folder.")
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        raise InputError(f"{out} already exists. Give another --out, or --overwrite to replace it.")
    if any(place.resolve().is_relative_to(folder) for place in (Path.cwd(), Path.home())):
        raise InputError(
            f"--out {out} holds your working or home folder, and would be replaced as a whole. "
            "Give a new folder."
        )
    return folder


@contextmanager
def output_folder(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a draft to fill, which becomes `folder` if the block succeeds."""
    for left in folder.parent.glob(f".{glob.escape(folder.name)}.+*+*+*.partial"):
        with suppress(FileNotFoundError):  # its owner has just finished
            if is_abandoned(left):
                shutil.rmtree(left, ignore_errors=True)
    draft = folder.with_name(f".{folder.name}.{owner_mark()}{uuid.uuid4().hex[:8]}.partial")
    old = draft.with_suffix(".replaced")
    draft.mkdir(parents=True)
    try:
        yield draft
        if overwrite and folder.exists():
            folder.rename(old)
        if not commit_folder(draft, folder):
            raise InputError(
                f"Something else has written to {folder} meanwhile. Give another --out."
            )
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if old.exists() and not folder.exists():
            old.rename(folder)
