"""From a path to the reader that understands it."""

import importlib
import inspect
import os
from functools import partial
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import natural_key, suggest
from trackpolicy.common.urls import is_url
from trackpolicy.datasets.guards import check_file
from trackpolicy.datasets.marker import is_store
from trackpolicy.datasets.sources.base import Source
from trackpolicy.datasets.sources.exported import restored
from trackpolicy.datasets.sources.remote_source import RemoteSource

# Format -> module and class. The first to recognise a path reads it, so layouts that contain
# others (a LeRobot data set holds videos) come before them.
READERS = {
    "lerobot": "lerobot.source.LeRobotSource",
    "rlds": "rlds.source.RLDSSource",
    "real_robot": "replay_buffer.real_robot.RealRobotSource",
    "replay_buffer": "replay_buffer.source.ReplayBufferSource",
    "hdf5": "hdf5.source.HDF5Source",
    "rollouts": "rollouts.RolloutSource",
    "bags": "bags.source.BagSource",
    "npz": "npz.source.NPZSource",
    "tables": "tables.source.TableSource",
    "videos": "videos.VideoSource",
    "pictures": "pictures.PictureSource",
}


def open_source(path: str | Path, format: str = "auto", **options: Any) -> Source:
    """Open the data set at a path or URL. `options` go to the reader of its format."""
    if is_url(path):
        return RemoteSource(str(path), partial(open_source, format=format, **options))
    location = _locate(path)
    if format == "auto":
        format = _detect(location)
    elif format not in READERS:
        raise InputError(f"format={format} is unknown. {suggest(format, ['auto', *READERS])}")
    reader = _reader(format)
    _, *known = inspect.signature(reader).parameters
    for name in options:
        if name not in known:
            raise InputError(f"The {format} reader has no option {name!r}. {suggest(name, known)}")
    return restored(reader(location, **options))


def _reader(format: str) -> Any:
    module, name = READERS[format].rsplit(".", 1)
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def _locate(path: str | Path) -> Path:
    if path is None or not str(path).strip():
        raise InputError("No source is given. Add source=PATH, naming a file or a folder.")
    # Not resolve(): the target of a link in a Hugging Face cache has lost its name.
    location = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
    if not os.path.exists(location):  # noqa: PTH110 (Path.exists raises on some names)
        raise InputError(f"The source {location} does not exist. {_nearby(location)}")
    if not os.access(location, os.R_OK):
        raise InputError(f"The source {location} cannot be read. Check its permissions.")
    if not location.is_dir():
        return check_file(location)
    if is_store(location):
        raise InputError(f"{location} is a trackpolicy store. Give it as store=, not source=.")
    return location


def _nearby(missing: Path) -> str:
    if os.access(missing.parent, os.R_OK) and missing.parent.is_dir():
        names = _visible(missing.parent)
        if guess := suggest(missing.name, names).rpartition(" Available: ")[0]:
            return guess
    return "Check the path, and that its disk is mounted."


def _visible(folder: Path) -> list[str]:
    names = (entry.name for entry in folder.iterdir())
    return sorted((name for name in names if not name.startswith(".")), key=natural_key)


def _detect(path: Path) -> str:
    for format in READERS:
        if _reader(format).recognises(path):
            return format
    found = ""
    if path.is_dir():
        if not (names := _visible(path)):
            raise InputError(f"The source {path} is an empty folder. Give the one with the data.")
        found = f" It holds {', '.join(names[:5])}{', ...' if len(names) > 5 else '.'}"
    raise InputError(
        f"The format of {path} is not recognised.{found} Give the top folder or file of a data "
        f"set in one of these formats: {', '.join(READERS)}."
    )
