"""Whoever has a store open holds a shared lock, so that `gc` pulls no file from under them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from trackpolicy.common.errors import InputError

_awaited: dict[Path, ExitStack] = {}  # stores that `holding` has yet to lock, and its exits


class StoreLock:
    """It ends with a `with` block, with the object, or with the process."""

    def __init__(self, store: Path, alone: bool = False) -> None:
        self._store, self._file = store, -1
        try:
            self._file = os.open(store / "parts/zarr.json", os.O_RDWR if alone else os.O_RDONLY)
            fcntl.flock(self._file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            who = "Another job has" if alone else "`trackpolicy gc` has"
            raise InputError(f"{who} the store {store} open. Wait until it has ended.") from None
        except OSError as error:  # then `gc` cannot lock it either, so readers need not
            if alone:
                raise InputError(
                    f"Cannot tell whether a job is using {store} ({error}). Copy it to a disk "
                    "with file locks, or prepare a new store."
                ) from error
        else:
            if exits := _awaited.pop(store.resolve(), None):
                exits.callback(os.close, os.dup(self._file))  # a lock lasts while any copy is open

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreLock, (self._store,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object, close: Any = os.close) -> None:  # `os` is gone at exit
        if self._file >= 0:
            close(self._file)
            self._file = -1

    __del__ = __exit__


@contextmanager
def holding(store: Path) -> Iterator[None]:
    """Keep `gc` out of a store. One that the block creates is held from when it is first opened."""
    store = store.resolve()
    with ExitStack() as exits:
        _awaited[store] = exits
        exits.callback(_awaited.pop, store, None)
        with StoreLock(store):
            yield
