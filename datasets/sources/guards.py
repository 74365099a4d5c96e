"""Checks that every reader makes on files that somebody else wrote."""

import difflib
import fnmatch
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from trackpolicy.datasets.errors import InputError

MAX_STEPS = 10_000_000  # of one episode: more than two days at 50 Hz
MAX_FRAME_PIXELS = 8192 * 8192
MAX_ARRAY_BYTES = 4 * 2**30  # read in one piece

_LFS_HEADER = b"version https://git-lfs"


def inside(root: Path, relative: str | Path, start: Path | None = None) -> Path:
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


def check_length(steps: Any, where: object) -> int:
    """A declared number of steps, as an int."""
    try:
        plausible = not isinstance(steps, bool) and int(steps) == steps and 0 <= steps <= MAX_STEPS
    except (TypeError, ValueError, OverflowError):
        plausible = False
    if not plausible:
        raise InputError(
            f"{where} declares {steps} steps, but an episode has a whole number from 0 to "
            f"{MAX_STEPS:,}. Repair the file or copy it again."
        )
    return int(steps)


def episode_bounds(ends: np.ndarray, where: object) -> list[int]:
    """The first row of each episode and the end of the last, from the row after each one's last."""
    bounds = np.concatenate([[0], ends if ends.dtype.kind in "iuf" else [np.nan]])
    if not (np.isfinite(bounds).all() and (np.diff(bounds) >= 0).all() and (bounds % 1 == 0).all()):
        raise InputError(
            f"{where} must hold rising whole numbers: the row after each episode's last."
        )
    return [int(bound) for bound in bounds]


def check_frame_size(height: int, width: int, where: object) -> None:
    if min(height, width) < 1 or int(height) * int(width) > MAX_FRAME_PIXELS:
        raise InputError(
            f"{where} declares frames of {height}x{width} pixels, but the most that is read is "
            "the area of 8192x8192. Repair the file or copy it again."
        )


def check_array_size(shape: Sequence[int], itemsize: int, where: object) -> None:
    size = math.prod(int(side) for side in shape) * itemsize
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{where} declares the shape {tuple(shape)}, which takes {size / 2**30:,.1f} GiB; "
            f"the limit is {MAX_ARRAY_BYTES // 2**30} GiB. Repair the file, or leave this out."
        )


def natural_key(name: object) -> tuple[list[list[Any]], str]:
    """A sort key that puts demo_2 before demo_10, folder by folder."""
    parts = [re.split(r"([0-9]+)", part.casefold()) for part in str(name).split("/")]
    return [[int(x) if i % 2 else x for i, x in enumerate(part)] for part in parts], str(name)


def walk_files(
    root: Path, suffixes: Iterable[str], prune: Callable[[Path], bool] = lambda folder: False
) -> Iterator[Path]:
    """Files below `root` with one of `suffixes` in any case, lazily and in natural order.

    Links are followed, but no folder is entered twice, and a folder that really is below `root`
    goes by its own name. Hidden entries are left out, as are stores and what `prune` accepts.
    """
    endings = tuple(suffix.lower() for suffix in suffixes)
    real_root = root.resolve()
    seen = {real_root}

    def is_listed_elsewhere(real: Path) -> bool:
        if real.is_relative_to(real_root):
            return not any(_is_hidden(part) for part in real.relative_to(real_root).parts)
        return real_root.is_relative_to(real)  # a way back up

    def visit(folder: Path) -> Iterator[Path]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: natural_key(entry.name))
        except OSError as error:
            raise InputError(f"{folder} cannot be listed: {error.strerror}.") from error
        for entry in entries:
            path = Path(entry.path)
            if _is_hidden(entry.name):
                continue
            if not (path.is_dir() if entry.is_symlink() else entry.is_dir()):
                if entry.name.lower().endswith(endings):
                    yield path
                continue
            real = path.resolve()
            if real in seen or (entry.is_symlink() and is_listed_elsewhere(real)) or prune(path):
                continue
            seen.add(real)
            if not is_store(path):  # whose previews would pass for demonstrations
                yield from visit(path)

    return visit(root)


def find_files(root: Path, suffixes: Iterable[str]) -> list[Path]:
    """All that `walk_files` finds; or `root` itself, if it is such a file."""
    if root.is_dir():
        return list(walk_files(root, suffixes))
    return [root] if root.name.lower().endswith(tuple(s.lower() for s in suffixes)) else []


def is_store(folder: Path) -> bool:
    try:
        root = json.loads((folder / "zarr.json").read_bytes())
        return bool(root["attributes"]["format"] == "trackpolicy")
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "lost+found")


def read_json(path: Path) -> Any:
    return _parse(_read_text(path), path)


def read_jsonl(path: Path) -> list[Any]:
    """One value for each line that is not blank."""
    # Not splitlines(), which would also break at a U+2028 inside a string.
    lines = enumerate(re.split(r"\r\n?|\n", _read_text(path)), 1)
    return [_parse(line, f"Line {n} of {path}") for n, line in lines if line.strip()]


def _read_text(path: Path) -> str:
    content = check_file(path).read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def _parse(text: str, where: object) -> Any:
    try:
        return json.loads(text.lstrip("\ufeff"), object_pairs_hook=_without_conflicts)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}. Repair or restore it.") from error


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content and content[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values")
        content[key] = value
    return content


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence or two that lead from a wrong name to the right one."""
    names = list(known)
    if not names:
        return "There are none."
    leaf = re.split(r"[/.]", str(name))[-1].casefold()
    close = [other for other in names if re.split(r"[/.]", other)[-1].casefold() == leaf]
    close = close[:3] or difflib.get_close_matches(str(name), names, n=3)
    listing = ", ".join(names[:30]) + (f" and {len(names) - 30} more" if len(names) > 30 else "")
    guess = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return f"{guess}Available: {listing}."


def as_patterns(value: Any) -> list[str]:
    """One name or shell pattern from a config, or a list of them."""
    values = [] if value is None else [value] if isinstance(value, str | int) else value
    if not isinstance(values, Sequence) or not all(type(item) in (str, int) for item in values):
        raise InputError(f"{value!r} is not a name or a list of names.")
    return [str(item) for item in values]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
