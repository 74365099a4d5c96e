"""RLDS, as in DROID and Open X-Embodiment: one TFRecord record for each episode."""

import bisect
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.names import as_patterns, matches, suggest
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.guards import as_input_error, check_file, text_array
from trackpolicy.datasets.limits import MAX_METADATA_VALUES, check_length
from trackpolicy.datasets.sources import image_files
from trackpolicy.datasets.sources.actions import name_action
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource, only_one
from trackpolicy.datasets.sources.pixels import pixel_layout
from trackpolicy.datasets.sources.rlds.features import (
    Column,
    Example,
    Leaf,
    RaggedFeature,
    read_leaves,
)
from trackpolicy.datasets.sources.rlds.shards import (
    FEATURES,
    INFO,
    ShardFile,
    find_versions,
    is_shard,
    read_splits,
)
from trackpolicy.datasets.sources.rlds.tfrecord import RecordFile

log = logging.getLogger(__name__)

_INSTRUCTIONS = ("language_instruction", "natural_language_instruction", "instruction")


class RLDSSource(FileSource):
    """A version folder such as `1.0.0/`. Episode 7 of the split `train` is `train/000007`.

    `splits` lists the splits to read, by name or pattern.
    """

    format = "rlds"

    def __init__(
        self, path: Path, splits: Sequence[str] | None = None, ignore: Sequence[str] = ()
    ) -> None:
        super().__init__(_version_folder(Path(path)), ignore)
        self._splits = _chosen(read_splits(self.path), splits)
        self._require_shards()
        names = _names(read_leaves(self.path / FEATURES))
        self._names = {leaf: name for leaf, name in names.items() if not self._is_ignored(name)}
        self._record_files: dict[Path, RecordFile] = {}
        self._warnings = WarnOnce(f"{self.path}: ")

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return _is_dataset_file(path) or bool(find_versions(path))

    def episodes(self) -> list[EpisodeRef]:
        self._record_files.clear()  # a shard may have been replaced since its records were located
        schema = file_stamp(self.path / FEATURES)
        refs = []
        for split, shards in self._splits.items():
            for shard in shards:
                stamp = stable_hash(schema, file_stamp(shard.path), shard.first)
                numbers = range(shard.first, shard.first + shard.episodes)
                refs += [EpisodeRef(f"{split}/{number:06d}", stamp) for number in numbers]
        return refs

    def load(self, episode_id: str) -> SourceEpisode:
        split, shard, record = self._locate(episode_id)
        where = f"Record {record} of {shard.path}"
        payload = self._read(shard, record)
        fix = "Repair or exclude the episode."
        with as_input_error(ValueError, f"{where} does not fit {FEATURES}", fix):
            episode = self._episode(Example(payload), where)
        episode.split = split
        episode.instruction = _instruction(episode)
        return name_action(episode)

    def _require_shards(self) -> None:
        shards = [shard for split in self._splits.values() for shard in split if shard.episodes]
        absent = [shard for shard in shards if not shard.path.exists()]
        if not shards:
            raise InputError(f"{self.path / INFO} lists no episodes. Copy the data set again.")
        if len(absent) == len(shards):
            raise InputError(
                f"{self.path} has none of the shards that {INFO} lists, such as "
                f"{absent[0].path.name}. Download them, or correct `name` in that file."
            )
        if absent:
            log.warning(
                f"{self.path} lacks {len(absent)} of its {len(shards)} shards, such as "
                f"{absent[0].path.name}. Their {sum(shard.episodes for shard in absent)} episodes "
                "will be listed as failed."
            )

    def _locate(self, episode_id: str) -> tuple[str, ShardFile, int]:
        split, _, digits = episode_id.rpartition("/")
        if (shards := self._splits.get(split)) and digits.isdecimal():
            number = int(digits)
            shard = shards[bisect.bisect_right(shards, number, key=lambda one: one.first) - 1]
            if number < shard.first + shard.episodes:
                return split, shard, number - shard.first
        raise self._no_episode(episode_id)

    def _read(self, shard: ShardFile, record: int) -> bytes:
        file = self._record_files.setdefault(shard.path, RecordFile(shard.path))
        try:
            payload = file.read(record)
        except (InputError, OSError) as error:
            check_file(shard.path)  # names the commonest causes
            if isinstance(error, OSError):
                raise InputError(f"{shard.path} cannot be read: {error.strerror}.") from error
            raise
        if record == shard.episodes - 1 and not file.ends_after(record):
            raise InputError(
                f"{shard.path} goes on after this episode, which is the last that is listed, so "
                f"the rest would be lost. Correct shardLengths in {INFO}."
            )
        return payload

    def _episode(self, example: Example, where: str) -> SourceEpisode:
        steps: dict[Leaf, Column] = {}
        metadata = {}
        for leaf, name in self._names.items():
            if (column := self._column(example, leaf)) is None:
                continue
            if leaf.per_step:
                steps[leaf] = column
            elif (value := _json_value(leaf, column)) is not None:
                metadata[name] = value
            else:
                self._warnings.warn(f"{leaf.key} is too large to keep as an episode's metadata.")
        if not steps:
            raise InputError(f"{where} has no steps. Exclude the episode.")
        ((length, _),) = Counter(map(len, steps.values())).most_common(1)
        episode = SourceEpisode(check_length(length, where), metadata=metadata)
        for leaf, column in steps.items():
            if len(column) != length:
                raise ValueError(f"{leaf.key} has {len(column)} entries for {length} steps")
            value = _content(leaf, column, f"{where}, {leaf.key}")
            if isinstance(value, Camera):
                episode.cameras[self._names[leaf]] = value
                if leaf.shape[-1:] == (4,):
                    self._warnings.warn(f"{leaf.key} has four channels. The first three are kept.")
            else:
                episode.arrays[self._names[leaf]] = value
        return episode

    def _column(self, example: Example, leaf: Leaf) -> Column | None:
        try:
            column = example.column(leaf)
        except RaggedFeature:
            self._warnings.warn(f"{leaf.key} is left out where it is not an array of one shape.")
            return None
        except InputError:
            raise
        except ValueError as error:
            raise ValueError(f"{leaf.key}: {error}") from error
        if column is None:
            self._warnings.warn(f"{leaf.key} is declared, but some episodes lack it.")
        elif isinstance(column, np.ndarray) and leaf.encoding == "none":
            if (typed := _as_declared(column, leaf.dtype)) is not None:
                return typed
            self._warnings.warn(
                f"{leaf.key} is declared {leaf.dtype} but is read as it is: {column.dtype}."
            )
        return column


def _is_dataset_file(path: Path) -> bool:
    return path.is_file() and (is_shard(path.name) or path.name in (INFO, FEATURES))


def _version_folder(path: Path) -> Path:
    if _is_dataset_file(path):
        raise InputError(f"{path} is one file of a data set. Give its folder: {path.parent}")
    found = find_versions(path)
    if not found:
        raise InputError(
            f"{path} holds no RLDS data set. Give the folder that has {INFO}, {FEATURES} and "
            "the .tfrecord shards, such as droid_100/1.0.0."
        )
    if (folder := only_one(found, path, "RLDS data sets or versions")) != path:
        log.warning(f"Reading {folder}, the only RLDS data set in {path}.")
    return folder


def _chosen(
    splits: dict[str, list[ShardFile]], wanted: Sequence[str] | None
) -> dict[str, list[ShardFile]]:
    if wanted is None:
        return splits
    patterns = as_patterns(wanted)
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in splits):
            raise InputError(f"There is no split {pattern!r}. {suggest(pattern, splits)}")
    return {name: shards for name, shards in splits.items() if matches(name, patterns)}


def _names(leaves: list[Leaf]) -> dict[Leaf, str]:
    """Keys less `steps/`, and less `observation/` or `episode_metadata/` where still unique."""
    keys = {leaf.key for leaf in leaves}
    names = {}
    for leaf in leaves:
        top, group = ("steps/", "observation/") if leaf.per_step else ("", "episode_metadata/")
        name = leaf.key.removeprefix(top)
        short = name.removeprefix(group)
        # An observed copy of the action must not be taken for the action.
        taken = top + short in keys or short.split("/")[0] in ("action", "actions")
        names[leaf] = name if taken else short
    return names


def _as_declared(values: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Undo the widening of integers. Floats stay float32, which is all that the file holds."""
    if values.dtype.kind in "fU":
        return values if dtype.kind == ("f" if values.dtype.kind == "f" else "O") else None
    if dtype.kind not in "biu":
        return None
    typed = values.astype(dtype)
    return typed if dtype == np.uint64 or np.array_equal(typed, values) else None


def _content(leaf: Leaf, column: Column, where: str) -> Camera | np.ndarray:
    if isinstance(column, np.ndarray):
        layout = pixel_layout(column.shape, column.dtype, lambda: column[:2], where)
        return Camera(partial(layout.to_rgb, column, where)) if layout else column
    if not leaf.is_image and not image_files.is_image_file(column[0]):
        return text_array(column)
    if leaf.is_image and not _is_photograph(leaf):
        return image_files.measurements(column, leaf.dtype, where)
    return Camera(partial(image_files.frames, column, where))


def _is_photograph(leaf: Leaf) -> bool:
    """Lossless images of one or two channels are depth or masks, whose values must survive."""
    return leaf.dtype == np.uint8 and (leaf.encoding == "jpeg" or leaf.shape[-1] not in (1, 2))


def _json_value(leaf: Leaf, column: Column) -> Any:
    if leaf.is_image or np.size(column) > MAX_METADATA_VALUES:
        return None
    values = text_array(column) if isinstance(column, list) else column
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values.astype(object), values.astype(str))
    rows = values.tolist()
    return rows[0] if len(rows) == 1 else rows


def _instruction(episode: SourceEpisode) -> str | None:
    """The first text that is not blank. `language_instruction_2` comes after its namesake."""
    fields = {**episode.metadata, **episode.arrays}
    for wanted in _INSTRUCTIONS:
        for name, values in fields.items():
            if name.rpartition("/")[2].rstrip("_0123456789") != wanted:
                continue
            rows = np.atleast_1d(values)
            # Language Table spells its text in zero-padded integers.
            if rows.ndim == 2 and rows.dtype == np.int32 and 0 <= rows.min() <= rows.max() < 256:
                rows = text_array([rows[0].astype(np.uint8).tobytes().rstrip(b"\0")])
            if rows.dtype.kind == "U" and (text := next(filter(str.strip, rows.flat), None)):
                return str(text).strip()
    return None
