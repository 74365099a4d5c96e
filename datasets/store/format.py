"""The store's format version, and what its older records mean today."""

from pathlib import Path
from typing import Any

from trackpolicy.common.checks import count, typed
from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import check_version
from trackpolicy.datasets.marker import is_store
from trackpolicy.datasets.store.metadata import attributes_of

FORMAT_VERSION = 2  # it adds video, compact tracks and shared copies, so version 1 reads as it is


def upgrade(track_settings: dict[str, Any]) -> dict[str, Any]:
    """A track set's settings as this version would record them. New settings use `added`."""
    tracker = track_settings.get("tracker")
    if isinstance(tracker, dict) and str(tracker.get("model")).startswith("cotracker3_"):
        # 0.1.0 also described its one way of cutting long episodes, in a sentence.
        tracker = {key: value for key, value in tracker.items() if key != "long_episodes"}
        return track_settings | {"tracker": tracker}
    return track_settings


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
    check_version(f"The store {path}", version, FORMAT_VERSION)
