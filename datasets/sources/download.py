"""Public data sets, downloaded once into the user's cache."""

import http.client
import shutil
import tempfile
import urllib.parse
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import commit_folder, user_cache
from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.guards import inside

_TIMEOUT_SECONDS = 30
_BY_HAND = "Try again, or download and unpack it yourself and give source=PATH."


def fetch_archive(url: str, member: str) -> Path:
    """The path of `member` in the zip at `url`, which is downloaded and unpacked only once."""
    address = urllib.parse.urlsplit(url)
    if address.scheme not in ("http", "https"):
        raise InputError(f"{url} is not an http(s) address. For local data, give source=PATH.")
    folder = user_cache() / "downloads" / f"{PurePosixPath(address.path).stem}-{stable_hash(url)}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            _download(url, draft := Path(scratch, "unpacked"))
            if not inside(draft, member).exists():
                raise InputError(f"The archive at {url} holds no {member}. {_BY_HAND}")
            commit_folder(draft, folder)  # a process that got there first has the same files
    if not (path := inside(folder, member)).exists():
        raise InputError(f"{folder} holds no {member}. Delete that folder to download it again.")
    return path


def _download(url: str, folder: Path) -> None:
    """Unpack the zip into `folder`. zipfile itself makes no link and writes nothing outside."""
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            tqdm.wrapattr(response, "read", response.length, desc=f"Downloading {url}") as body,
            tempfile.TemporaryFile(dir=folder.parent) as archive,
        ):
            shutil.copyfileobj(body, archive)
            zipfile.ZipFile(archive).extractall(folder)
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{url} could not be downloaded and unpacked in {user_cache()}: {error}. {_BY_HAND}"
        ) from error
