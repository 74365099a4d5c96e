"""The episodes that `ControlLoop` has recorded, one to a file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.checks import MALFORMED
from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import check_version
from trackpolicy.common.messages import unpack_all
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.guards import as_input_error, check_file
from trackpolicy.datasets.limits import check_length
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION, INTERVENTIONS
from trackpolicy.datasets.spec.rollout_file import SUFFIX, VERSION


class RolloutSource(FileSource):
    """An episode's id is its file's path in the folder, less the suffix."""

    format = "rollouts"
    suffixes = (SUFFIX,)

    def episodes(self) -> list[EpisodeRef]:
        names = (file.relative_to(self._root).with_suffix("") for file in self._files())
        return [EpisodeRef(name.as_posix(), file_stamp(self._file(str(name)))) for name in names]

    def load(self, episode_id: str) -> SourceEpisode:
        if not (file := self._file(episode_id)).exists():
            raise self._no_episode(episode_id)
        with as_input_error(MALFORMED, f"{file} is damaged", "Restore it, or exclude it."):
            return self._read(fetched(file))

    def _file(self, episode_id: str) -> Path:
        return self._root / f"{episode_id}{SUFFIX}"

    def _read(self, file: Path) -> SourceEpisode:
        records = _records(file)
        header, steps = next(records, None), list[dict[str, Any]]()
        facts: dict[str, Any] = {"ended": "cut off"}
        if header:
            check_version(f"The recording {file}", header["version"], VERSION)
        for record in records:
            facts |= record.get("facts", {})
            if seen := record.get("observation"):  # frames are read again when they are wanted
                kept = {key: None if isinstance(v, bytes) else v for key, v in seen.items()}
                steps.append(record | {"observation": kept})
        if not (header and steps):
            raise SkipEpisode("cut off before its first step", file.name)
        episode = SourceEpisode(check_length(len(steps), file), fps=header["fps"], metadata=facts)
        for key, first in steps[0]["observation"].items():
            if key == INSTRUCTION:
                episode.instruction = str(first)
            elif first is None and not self._is_ignored(key):
                episode.cameras[key] = Camera(partial(_frames, file, key))
            elif not self._is_ignored(key):
                episode.arrays[key] = np.stack([step["observation"][key] for step in steps])
        episode.arrays[ACTION] = np.stack([step[ACTION] for step in steps])
        episode.columns = {k: v for k, v in header["columns"].items() if k in episode.arrays}
        facts["seconds"] = steps[-1]["time"] - steps[0]["time"]
        if header["has_policy"]:
            episode.arrays[INTERVENTIONS[0]] = np.array([step["intervention"] for step in steps])
            faults = {
                text: n for n, step in [*enumerate(steps)][::-1] for text in step["faults"].values()
            }
            facts |= {"faults": faults, "points": header["points"]}
        for camera, names in header["points"].items():
            rows = [step["points"].get(camera, np.zeros((len(names), 4))) for step in steps]
            episode.arrays[f"points/{camera}"] = np.array(rows, np.float32)
        return episode


def _records(file: Path) -> Iterator[dict[str, Any]]:
    """A record that a crash has cut off is left out."""
    try:
        if not file.stat().st_size:
            return
        with check_file(file).open("rb") as stream:
            yield from unpack_all(stream)
    except OSError as error:
        raise InputError(f"{file} cannot be read ({error}).") from error


def _frames(file: Path, camera: str) -> Iterator[bytes]:
    with as_input_error(MALFORMED, f"{file} is damaged", "Restore it, or exclude it."):
        yield from (each["observation"][camera] for each in _records(file) if "observation" in each)
