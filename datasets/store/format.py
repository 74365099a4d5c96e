"""Whether a folder is a store that this release can open, and what it was made from."""

from pathlib import Path
from typing import Any

from trackpolicy.common.checks import count, typed
from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import check_version
from trackpolicy.datasets.marker import is_store
from trackpolicy.datasets.store.metadata import attributes_of
from trackpolicy.migrations import STORE_VERSION


def recorded_ingest(path: Path) -> dict[str, Any] | None:
    """The `settings` and `source` that the store at `path` was made with, if there is one."""
    if not (path / "ingest").is_dir():
        return None
    with attributes_of(path / "ingest") as recorded:
        typed("source", recorded["source"], str)
        typed("format", recorded["settings"]["format"], str)
        return recorded


def require_store(path: Path) -> None:
    """Raise InputError unless this version can open `path`."""
    if not is_store(path):
        cause = "is not a trackpolicy store" if path.exists() else "does not exist"
        raise InputError(
            f"{path} {cause}. Check the path, or make a store with "
            "`trackpolicy preprocess task=custom source=PATH store=DIR`."
        )
    with attributes_of(path) as attributes:
        version = count("format_version", attributes["format_version"], 1)
    check_version(f"The store {path}", version, STORE_VERSION)
