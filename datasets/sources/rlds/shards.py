"""Which files hold an RLDS data set's episodes, as `dataset_info.json` tells it."""

import itertools
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.datasets import guards
from trackpolicy.datasets.sources.mirror import fetched, file_version
from trackpolicy.datasets.sources.rlds.tfrecord import FRAMING_BYTES, RecordFile

log = logging.getLogger(__name__)

INFO = "dataset_info.json"
FEATURES = "features.json"

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MAX_EPISODES = 10_000_000
_MAX_ENTRIES = 200  # looked at in each folder, so that detecting another format stays cheap


@dataclass(frozen=True)
class ShardFile:
    path: Path
    first: int  # the number of its first episode within the split
    episodes: int


def find_versions(path: Path, depth: int = 2) -> list[Path]:
    """The folders at or below `path` that hold a data set: <name>/<config>/<version> at most."""
    try:
        with os.scandir(path) as listing:
            entries = list(itertools.islice(listing, _MAX_ENTRIES))
    except OSError:
        return []
    entries = [entry for entry in entries if not entry.name.startswith(".")]
    described = (path / INFO).exists() and (path / FEATURES).exists()
    if described or any(is_shard(entry.name) for entry in entries):
        return [path]
    folders = sorted(Path(entry.path) for entry in entries if depth and entry.is_dir())
    return [found for folder in folders for found in find_versions(folder, depth - 1)]


def is_shard(name: str) -> bool:
    return re.search(r"\.tfrecord-\d+", name) is not None


def read_splits(folder: Path) -> dict[str, list[ShardFile]]:
    """Each split's shards. None is opened, unless their sizes contradict the declared counts."""
    info = guards.read_json(fetched(folder / INFO))
    try:
        if (kind := info.get("fileFormat") or "tfrecord") != "tfrecord":
            raise InputError(
                f"{folder} is stored as {kind}, and only tfrecord is read. "
                "Convert it with `tfds convert_format`."
            )
        splits = {str(split["name"]): _shards(folder, info, split) for split in info["splits"]}
        if len(splits) != len(info["splits"]):
            raise ValueError("two splits have the same name")
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{folder / INFO} does not describe a data set's splits and shards: {cause}. "
            "Download or copy it again."
        ) from error
    return splits


def _shards(folder: Path, info: dict[str, Any], split: dict[str, Any]) -> list[ShardFile]:
    declared = split["shardLengths"]
    if not isinstance(declared, list) or not all(str(n).isdecimal() for n in declared):
        raise ValueError(f"shardLengths of {split['name']!r} is not a list of whole numbers")
    lengths = [int(length) for length in declared]
    if sum(lengths) > _MAX_EPISODES:
        raise ValueError(f"{sum(lengths):,} episodes are more than the {_MAX_EPISODES:,} allowed")
    paths = [
        guards.path_within(folder, _file_name(info, split, index, len(lengths)))
        for index in range(len(lengths))
    ]
    if str(split.get("numBytes")).isdecimal() and all(path.is_file() for path in paths):
        # numBytes counts payloads, so what the files have beyond it tells the number of records.
        framing = sum(file_version(path)[0] for path in paths) - int(split["numBytes"])
        if framing > 0 and framing != FRAMING_BYTES * sum(lengths):
            lengths = _recounted(paths, lengths)
    firsts = itertools.accumulate(lengths, initial=0)
    return [ShardFile(*fields) for fields in zip(paths, firsts, lengths, strict=False)]


def _file_name(info: dict[str, Any], split: dict[str, Any], index: int, shards: int) -> str:
    digits = max(5, len(str(shards)))
    number, total = f"{index:0{digits}}", f"{shards:0{digits}}"
    fields = {
        "DATASET": info["name"],
        "SPLIT": split["name"],
        "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": number,
        "NUM_SHARDS": total,
        "SHARD_X_OF_Y": f"{number}-of-{total}",
    }
    # Not str.format, which would let the template reach into Python objects.
    template = split.get("filepathTemplate") or _TEMPLATE
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)


def _recounted(paths: list[Path], declared: list[int]) -> list[int]:
    def count(path: Path, otherwise: int) -> int:
        try:
            return RecordFile(path).count() or otherwise
        except (InputError, OSError):  # its episodes fail when they are loaded
            return otherwise

    lengths = list(map(count, paths, declared))
    if lengths != declared:
        log.warning(
            f"The shardLengths of {paths[0].name} and its fellows are wrong: {INFO} declares "
            f"{sum(declared)} episodes. The {sum(lengths)} that they hold are read."
        )
    return lengths
