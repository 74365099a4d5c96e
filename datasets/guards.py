"""Checks that every reader makes on files that somebody else wrote."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError

_LFS_HEADER = b"version https://git-lfs"


@contextmanager
def as_input_error(
    kinds: type[Exception] | tuple[type[Exception], ...], problem: str, fix: str = "Copy it again."
) -> Iterator[None]:
    """Report these `kinds` of error in the block as "problem: the error's own words. fix"."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(f"{problem}: {str(error).strip()}. {fix}") from error


def path_within(root: Path, relative: str | Path, start: Path | None = None) -> Path:
    """The file that metadata names, from `start` (by default `root`), which must lie in `root`.

    The name is judged as written. Links that are really on disk are followed wherever they
    lead, since that is how a Hugging Face cache or git-annex holds its files.
    """
    name = str(relative).replace("\\", "/")
    above = (start or root).relative_to(root).as_posix()
    below = PurePosixPath(os.path.normpath(PurePosixPath(above, name)))
    if below.is_absolute() or ".." in below.parts or "\0" in name or re.match(r"\w+:/", name):
        raise InputError(
            f"The data set names {name!r}, which is outside its folder {root}. "
            "Move that file inside and name it by a relative path."
        )
    return root / below


def check_file(path: Path) -> Path:
    """Refuse a file that is absent, empty or a Git LFS pointer."""
    if not path.is_file():
        state = "is a link to a missing file" if path.is_symlink() else "is missing"
        raise InputError(f"{path} {state}. Copy or download it again.")
    try:
        with path.open("rb") as file:
            head = file.read(len(_LFS_HEADER))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if not head:
        raise InputError(f"{path} is empty. Copy or download it again.")
    check_not_pointer(head, path)
    return path


def check_not_pointer(content: bytes, where: object) -> None:
    if content.startswith(_LFS_HEADER):
        raise InputError(
            f"{where} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
        )


def same_number_id(number: int, meant: str, ids: Iterable[str]) -> str | None:
    """An id other than `meant` that is written as `number`, such as 003 for 3 or 010 for 8.

    YAML reads a number with a leading zero as octal.
    """
    spellings = re.compile(f"0*{number}|0+{number:o}")
    return next((name for name in ids if name != meant and spellings.fullmatch(name)), None)


def as_text(value: str | bytes) -> str:
    """Every reader's rule for text: it is UTF-8, and any other byte is kept as an escape, \\xNN."""
    # h5py gives such bytes as surrogates.
    raw = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
    return raw.decode(errors="backslashreplace")


def text_array(values: np.ndarray | list[bytes]) -> np.ndarray:
    """`as_text` of each value, in the same shape."""
    items = np.asarray(values, object)
    return np.array([as_text(item) for item in items.flat], str).reshape(items.shape)


def read_json(path: Path) -> Any:
    return _parse(check_file(path).read_bytes(), path)


def read_jsonl(path: Path) -> list[Any]:
    """One value for each line that is not blank."""
    with as_input_error(UnicodeDecodeError, f"{path} is not UTF-8 text", "Save it as UTF-8."):
        text = check_file(path).read_text("utf-8-sig")
    lines = enumerate(text.split("\n"), 1)  # splitlines() would also break at a U+2028 in a string
    return [_parse(line, f"Line {n} of {path}") for n, line in lines if line.strip()]


def _parse(content: str | bytes, where: object) -> Any:
    fix = "Repair it, and save it as UTF-8."
    with as_input_error((ValueError, RecursionError), f"{where} is not valid JSON", fix):
        return json.loads(content, object_pairs_hook=_without_conflicts)


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content and content[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values")
        content[key] = value
    return content
