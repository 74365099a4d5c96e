"""Public data sets, downloaded once into the user's cache."""

import tempfile
import urllib.parse
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import pooch

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import commit_folder, user_cache
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.guards import as_input_error, path_within

_FAILURES = (OSError, zipfile.BadZipFile, zlib.error, EOFError)  # those of HTTP are OSErrors
_BY_HAND = "Try again, or download and unpack it yourself and give source=PATH."


def fetch_archive(url: str, member: str) -> Path:
    """The path of `member` in the zip at `url`, which is downloaded and unpacked only once."""
    address = urllib.parse.urlsplit(url)
    if address.scheme not in ("http", "https"):
        raise InputError(f"{url} is not an http(s) address. For local data, give source=PATH.")
    folder = user_cache() / "downloads" / f"{PurePosixPath(address.path).stem}-{stable_hash(url)}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        problem = f"{url} could not be downloaded and unpacked in {user_cache()}"
        with (
            tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch,
            as_input_error(_FAILURES, problem, _BY_HAND),
        ):
            archive, draft = Path(scratch, "archive.zip"), Path(scratch, "unpacked")
            pooch.HTTPDownloader(progressbar=True, chunk_size=2**16)(url, str(archive), None)
            with zipfile.ZipFile(archive) as file:
                file.extractall(draft)  # it makes no link, and writes nothing outside
            if not path_within(draft, member).exists():
                raise InputError(f"The archive at {url} holds no {member}. {_BY_HAND}")
            commit_folder(draft, folder)  # a process that got there first has the same files
    if not (path := path_within(folder, member)).exists():
        raise InputError(f"{folder} holds no {member}. Delete that folder to download it again.")
    return path
