"""Public data sets, downloaded once into the user's cache."""

import http.client
import shutil
import stat
import tempfile
import urllib.parse
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.files import commit_folder, user_cache
from trackpolicy.datasets.hashing import stable_hash
from trackpolicy.datasets.sources.guards import inside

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
            archive, draft = Path(scratch, "archive.zip"), Path(scratch, "unpacked")
            _download(url, archive)
            _unpack(archive, draft, url)
            if not inside(draft, member).exists():
                raise InputError(f"The archive at {url} holds no {member}. {_BY_HAND}")
            commit_folder(draft, folder)  # a process that got there first has the same files
    if not (path := inside(folder, member)).exists():
        raise InputError(f"{folder} holds no {member}. Delete that folder to download it again.")
    return path


def _download(url: str, target: Path) -> None:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            total = response.length
            bar = tqdm(desc=f"Downloading {url}", total=total, unit="B", unit_scale=True)
            with bar, target.open("wb") as file:
                while block := response.read(2**18):
                    bar.update(file.write(block))
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"{url} could not be downloaded: {error}. {_BY_HAND}") from error
    if total is not None and (size := target.stat().st_size) != total:
        raise InputError(f"The download of {url} broke off at {size} of {total} bytes. {_BY_HAND}")


def _unpack(archive: Path, folder: Path, url: str) -> None:
    try:
        with zipfile.ZipFile(archive) as content:
            for entry in content.infolist():
                name = PurePosixPath(entry.filename.replace("\\", "/"))
                if (
                    name.is_absolute()
                    or ".." in name.parts
                    or stat.S_ISLNK(entry.external_attr >> 16)
                ):
                    raise InputError(
                        f"The archive at {url} is not unpacked, since its entry "
                        f"{entry.filename!r} is a link or leaves its folder."
                    )
            size = sum(entry.file_size for entry in content.infolist())
            if size > shutil.disk_usage(archive).free:
                raise InputError(
                    f"The archive at {url} unpacks to {size / 1e9:.1f} GB, more than is free in "
                    f"{user_cache()}. Point XDG_CACHE_HOME at a larger disk."
                )
            content.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{url} did not give a sound zip file: {error}. {_BY_HAND}") from error
