"""A remote folder's copy in the user's cache, which fills as its files are needed.

Every remote file is there from the start, as an empty placeholder, so readers find their way as
in any folder. They pass a path through `fetched` or `peek` before opening it. One that does not
meets an empty file, and never part of one.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import user_cache
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.ranks import current_ranks
from trackpolicy.common.terminal import counted, in_bytes
from trackpolicy.datasets.guards import path_within
from trackpolicy.datasets.sources.remote_folder import RemoteError, RemoteFile, RemoteFolder

_REQUEST_BYTES = 32 * 2**20  # the most that a break loses
_PEEK_BYTES, _PEEKS_KEPT = 2**16, 2048

_mirrors: dict[Path, "Mirror"] = {}  # those that this process has opened


def fetched(path: Path) -> Path:
    """`path`, with its content downloaded if it was a placeholder."""
    if (mirror := _holder(path)) and not mirror.has(path):
        mirror.fetch(path)
    return path


def peek(path: Path) -> Any:
    """A binary file that reads a placeholder's content in small ranges. None for other paths."""
    mirror = _holder(path)
    return _RangeReader(mirror, path) if mirror and not mirror.has(path) else None


def file_version(path: Path) -> tuple[int, int]:
    """A file's size and time of writing. Fetching it changes neither."""
    if mirror := _holder(path):
        return _version(mirror.files[path])
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def open_mirror(url: str) -> "Mirror":
    """The mirror of `url`, up to date with what is there now."""
    remote = RemoteFolder(url)
    folder = user_cache() / "remote" / stable_hash(remote.url)
    is_new = folder not in _mirrors
    mirror = _mirrors.get(folder) or Mirror(folder, remote)
    mirror.update(remote)
    _mirrors[folder] = mirror
    if is_new and current_ranks().is_first:
        size = in_bytes(sum(file.size for file in mirror.files.values()))
        files = counted(len(mirror.files), "file")
        note = f"{remote.url} has {files}, {size}. Those that are needed go to {mirror.root}"
        tqdm.write(note, sys.stderr)  # the log's information goes to stdout, as does --json
    return mirror


class Mirror:
    """Any number of processes may share its folder."""

    def __init__(self, folder: Path, remote: RemoteFolder) -> None:
        self.root = path_within(folder / "files", remote.url.rpartition("/")[2])
        self.files: dict[Path, RemoteFile] = {}
        self._folder, self._remote = folder, remote
        self._failure: RemoteError | None = None
        self.block = lru_cache(_PEEKS_KEPT)(self._block)

    def update(self, remote: RemoteFolder) -> None:
        """Remove what has gone, and put placeholders for what is new or has changed."""
        files = {path_within(self.root, name): file for name, file in remote.files().items()}
        folders = {folder for path in files for folder in path.parents}
        for path in folders & files.keys():  # some tools mark a folder with an empty file
            if (file := files.pop(path)).size:
                raise InputError(f"{file.key} is both a file and a folder. Rename one of them.")
        self.files, self._remote, self._failure = files, remote, None
        with self._lock("listing"):
            for path in sorted((self._folder / "files").rglob("*"), reverse=True):
                if path.is_dir():
                    if path not in folders:
                        path.rmdir()
                elif path not in files or (path.stat().st_size and not self.has(path)):
                    path.unlink()
            for path in (path for path in files if not path.exists()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()

    def has(self, path: Path) -> bool:
        status, file = path.stat(), self.files[path]
        return not file.size or (status.st_size, status.st_mtime_ns) == _version(file)

    def fetch(self, path: Path) -> None:
        """Only a whole file gets its name. The draft of one that was cut off is continued."""
        file = self.files[path]
        name = stable_hash(file.key)
        draft = self._folder / "drafts" / f"{name}.{file.tag}"
        with self._lock(name[:2]), self._noting_failure():  # few locks serve many files
            if self.has(path):  # another rank got there first
                return
            draft.parent.mkdir(exist_ok=True)
            for outdated in {*draft.parent.glob(f"{name}.*")} - {draft}:
                outdated.unlink()
            self._download(file, draft, path.name)
            os.utime(draft, ns=(_version(file)[1],) * 2)
            draft.replace(path)

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Raise if a request has failed, even where a reader took that for a damaged file."""
        try:
            yield
        finally:
            if self._failure:
                raise self._failure from None

    def _download(self, file: RemoteFile, draft: Path, label: str) -> None:
        style: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
        with (
            draft.open("ab") as out,
            tqdm(desc=f"Fetching {label}", total=file.size, initial=out.tell(), **style) as bar,
        ):
            for start in range(out.tell(), file.size, _REQUEST_BYTES):
                bar.update(out.write(self._remote.read(file, start, start + _REQUEST_BYTES)))
                out.flush()
                os.fsync(out.fileno())
        if file.size > _REQUEST_BYTES and not self._remote.is_current(file):
            draft.unlink()  # its ranges may be of different versions
            raise self._remote.changed_error(file)

    def _block(self, file: RemoteFile, number: int) -> bytes:
        with self._noting_failure():
            return self._remote.read(file, number * _PEEK_BYTES, (number + 1) * _PEEK_BYTES)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        if self._failure:  # each further request would wait through its library's retries
            raise self._failure
        try:
            yield
        except RemoteError as error:
            self._failure = error
            raise

    def _lock(self, name: str) -> FileLock:
        (self._folder / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / "locks" / name)


class _RangeReader(io.RawIOBase):
    def __init__(self, mirror: Mirror, path: Path) -> None:
        self._mirror, self._path, self._file, self._at = mirror, path, mirror.files[path], 0

    def __repr__(self) -> str:
        return str(self._path)  # h5py names a file by this

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._file.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        view, done = memoryview(buffer).cast("B"), 0
        while done < len(view) and self._at < self._file.size:
            number, start = divmod(self._at, _PEEK_BYTES)
            piece = self._mirror.block(self._file, number)[start : start + len(view) - done]
            view[done : done + len(piece)] = piece
            done, self._at = done + len(piece), self._at + len(piece)
        return done


def _holder(path: Path) -> Mirror | None:
    return next((mirror for mirror in _mirrors.values() if path in mirror.files), None)


def _version(file: RemoteFile) -> tuple[int, int]:
    """The copy's time of writing says which content it has, in whole seconds for any disk."""
    return file.size, int(file.tag, 16) % 2**30 * 10**9
