"""Writes that happen completely or not at all, and replace only what trackpolicy wrote."""

import errno
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from trackpolicy.common.errors import InputError

_FLUSHERS = 8
_ROOTED_PATH = re.compile(r"""(?:^|[\s='"`(\[,:])(?:(?:~\w*|\.{0,2})/+|[A-Za-z]:\\)[\w.]""")


def as_path(value: object) -> Path:
    return Path(os.path.expanduser(str(value))).resolve()  # noqa: PTH111 (Path's raises on ~typo)


def user_cache() -> Path:
    """Where downloads and derived figures are kept between runs."""
    return user_cache_path("trackpolicy")


def mentions_path(text: str) -> bool:
    """Whether it holds a path that begins at the root, a drive, a home or the working folder."""
    return bool(_ROOTED_PATH.search(text))


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Raise unless `path` is free, or is a file in which `is_ours` finds trackpolicy's mark."""
    if path.exists() and not (path.is_file() and is_ours(path)):
        raise InputError(
            f"{path} exists, and is not this command's earlier output, so it is not replaced. "
            "Give another name, or move it away."
        )


def is_storage_error(error: BaseException) -> bool:
    """Whether the disk refused a write, which no other episode would fare better with."""
    refusals = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENOLCK)
    return isinstance(error, OSError) and error.errno in refusals


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with atomic_file(path) as draft:
        draft.write_text(json.dumps(content, indent=indent) + "\n")


def commit_folder(draft: Path, path: Path) -> bool:
    """Flush the folder `draft` and rename it to `path`. False if another writer got there first.

    A rename onto a folder that holds anything fails on every POSIX file system, NFS included,
    so this needs no lock.
    """
    entries = [str(draft)]
    for folder, folders, files in os.walk(draft):
        entries += [f"{folder}/{name}" for name in (*folders, *files)]
    # Flushes that wait together share one commit of the file system's journal.
    shares = [entries[first::_FLUSHERS] for first in range(min(_FLUSHERS, len(entries)))]
    with ThreadPoolExecutor(_FLUSHERS) as flushers:
        list(flushers.map(lambda share: _sync(*share), shares))
    try:
        draft.rename(path)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    _sync(path.parent)
    return True


def folder_size(folder: Path) -> int:
    """Bytes."""
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _sync(*paths: str | Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def json_value(value: Any) -> Any:
    """For `json.dumps(default=)`: NumPy's values as lists and numbers, and all else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
