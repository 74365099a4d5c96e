"""Output folders that appear complete or not at all.

Each lists the files that were written into it, and is replaced only while it holds no others.
"""

import glob
import json
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trackpolicy.common.drafts import is_abandoned, owner_mark
from trackpolicy.common.errors import InputError
from trackpolicy.common.files import commit_folder, write_json
from trackpolicy.common.hashing import file_sha256
from trackpolicy.common.terminal import some

CONTENTS = ".trackpolicy-contents.json"  # the SHA-256 of each file, by its path in the folder


def check_output(out: str | Path, data: Path, overwrite: bool) -> Path:
    """The absolute path of `out`, unless writing there would harm `data` or anything unasked."""
    folder, data = Path(out).expanduser().resolve(), data.resolve()
    if folder.is_relative_to(data) or data.is_relative_to(folder):
        raise InputError(
            f"--out {out} overlaps {data}, which is only read. Give a folder beside it."
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {out} is a file. Give a folder.")
    if any(place.resolve().is_relative_to(folder) for place in (Path.cwd(), Path.home())):
        raise InputError(
            f"--out {out} holds your working or home folder, and would be replaced as a whole. "
            "Give a new folder."
        )
    _check_contents(folder)
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        raise InputError(f"{out} already exists. Give another --out, or --overwrite to replace it.")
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
        write_json(draft / CONTENTS, {name: file_sha256(draft / name) for name in _files_in(draft)})
        if overwrite and folder.exists():
            _check_contents(folder)  # again, since the work can take hours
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


def foreign_files(
    names: Iterable[str], contents: Path | None, digest: Callable[[str], str | None]
) -> list[str]:
    """Those of `names` that the list in the file `contents` lacks, or that have changed since."""
    try:
        written = dict(json.loads(contents.read_bytes())) if contents else {}
    except (OSError, TypeError, ValueError):  # without a list, nothing is known to be ours
        written = {}
    others = sorted({*names} - {CONTENTS})
    return [name for name in others if name not in written or digest(name) != written[name]]


def _check_contents(folder: Path) -> None:
    def digest(name: str) -> str | None:
        return None if (folder / name).is_symlink() else file_sha256(folder / name)

    if theirs := foreign_files(_files_in(folder), folder / CONTENTS, digest):
        raise InputError(
            f"{folder} holds files that trackpolicy has no record of writing, or that were changed "
            f"since: {some(theirs, 3)}. Not even --overwrite deletes them. Give another --out, or "
            "move them away."
        )


def _files_in(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in files)
