"""Finding a source's files below a folder."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import natural_key
from trackpolicy.datasets.marker import is_store

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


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


def split_of(folders: Sequence[str]) -> str | None:
    """The split that the innermost of a file's `folders` is named for, if any is."""
    return next((SPLITS[name] for name in reversed(folders) if name in SPLITS), None)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "lost+found")
