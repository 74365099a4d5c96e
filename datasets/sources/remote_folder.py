"""The files at a URL, through fsspec, with each service's errors put in the user's terms."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from trackpolicy.common.errors import InputError, describe, import_extra
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.urls import refuse_credentials, without_credentials


class _Service(NamedTuple):
    file_system: str
    extra: str
    form: str  # of its URLs
    pattern: str  # for what follows the scheme
    login: str
    endpoint: str  # the variable that names another server
    read_options: Mapping[str, Any] = {}


_BUCKET = r"[\w.-]+(/.*)?"
_SERVICES = {
    "hf": _Service(
        "huggingface_hub.HfFileSystem",
        "hub",
        "hf://datasets/OWNER/NAME",
        r"datasets/[\w.-]+/[\w.-]+([@/].*)?",
        "If it is private or gated, run `hf auth login` or set HF_TOKEN.",
        "HF_ENDPOINT",
        {"cache_type": "none"},  # or it reads megabytes beyond each range
    ),
    "s3": _Service(
        "s3fs.S3FileSystem",
        "s3",
        "s3://BUCKET/PATH",
        _BUCKET,
        "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a public bucket, "
        "set FSSPEC_S3_ANON=true.",
        "AWS_ENDPOINT_URL",
    ),
    "gs": _Service(
        "gcsfs.core.GCSFileSystem",
        "gs",
        "gs://BUCKET/PATH",
        _BUCKET,
        "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
        "STORAGE_EMULATOR_HOST",
    ),
}
_CONTENT_TAGS = ("blob_id", "ETag", "generation")  # of the Hub, S3 and Google Cloud Storage
_DENIED = re.compile(r"\b40[13]\b|forbidden|credentials", re.IGNORECASE)


class RemoteError(InputError):
    """The server failed or refused. That says nothing about an episode, so it stops the work."""


class RemoteFile(NamedTuple):
    key: str  # as its file system names it
    size: int
    tag: str  # hex digits that change with the content


class RemoteFolder:
    """It may also be a single file. Credentials are left to the service's own library."""

    def __init__(self, url: str) -> None:
        refuse_credentials(url)
        scheme, _, self._key = url.rstrip("/").partition("://")
        if scheme not in _SERVICES or not re.fullmatch(_SERVICES[scheme].pattern, self._key):
            forms = ", ".join(service.form for service in _SERVICES.values())
            raise InputError(
                f"{url} is a URL that cannot be read. Give one of {forms}. Download or mount any "
                "other data, and give its folder."
            )
        self.url, self._service = url.rstrip("/"), _SERVICES[scheme]
        module, _, name = self._service.file_system.rpartition(".")
        with self._explained():
            file_system = getattr(import_extra(module, self._service.extra), name)
            self._files = file_system(skip_instance_cache=True)  # which would keep old listings

    def files(self) -> dict[str, RemoteFile]:
        """By their paths below the URL. A single file has the path ""."""
        with self._explained():
            found = self._files.find(self._key, detail=True)
        files = {
            key.removeprefix(self._key).removeprefix("/"): _described(key, info)
            for key, info in found.items()
            if info["type"] == "file" and not key.endswith("/")  # a console's mark for a folder
        }
        if not files:
            raise RemoteError(f"There are no files at {self.url}. Check its spelling.")
        return files

    def read(self, file: RemoteFile, start: int, stop: int) -> bytes:
        """Exactly the bytes from `start` to `stop`, or to the file's end."""
        stop = min(stop, file.size)
        # Without a range, a file that has grown since the listing shows by its size.
        span = {} if (start, stop) == (0, file.size) else {"start": start, "end": stop}
        with self._explained():
            content: bytes = self._files.cat_file(file.key, **span, **self._service.read_options)
        if len(content) != stop - start:
            raise self.changed_error(file)
        return content

    def is_current(self, file: RemoteFile) -> bool:
        with self._explained():
            self._files.invalidate_cache(file.key)
            return _described(file.key, self._files.info(file.key)) == file

    def changed_error(self, file: RemoteFile) -> RemoteError:
        return RemoteError(
            f"{self.url}{file.key.removeprefix(self._key)} was changed or cut off while it was "
            "being fetched. Run the same command again."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each library, and each HTTP client below it, has its own
            cause = without_credentials(" ".join(describe(error).split())).rstrip(".")
            login, endpoint = self._service.login, self._service.endpoint
            if isinstance(error, FileNotFoundError):
                message = f"{self.url} was not found ({cause}). Check its spelling. {login}"
            elif isinstance(error, PermissionError) or _DENIED.search(cause):
                message = f"Access to {self.url} was denied ({cause}). {login}"
            else:
                message = (
                    f"The server of {self.url} could not be reached ({cause}). Check the network, "
                    f"and {endpoint} if you set it. The same command resumes."
                )
            raise RemoteError(message) from None  # a traceback would show the original


def _described(key: str, info: dict[str, Any]) -> RemoteFile:
    tags = [str(info[name]).strip('"') for name in _CONTENT_TAGS if info.get(name)]
    return RemoteFile(key, info["size"], stable_hash(info["size"], tags or info["LastModified"]))
