"""Two files that DROID published later: the steps that are not idle, and better instructions."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.guards import read_json
from trackpolicy.datasets.sources.base import SourceEpisode, file_stamp
from trackpolicy.preprocess.droid import names


class Annotations:
    def __init__(self, keep_ranges: str | Path | None, instructions: str | Path | None) -> None:
        self._ranges_file = Path(keep_ranges).expanduser() if keep_ranges else None
        self._texts_file = Path(instructions).expanduser() if instructions else None

    def stamp(self) -> str:
        """Empty without either file. It reads them, so that a bad one stops the run at once."""
        _ = self._ranges, self._texts
        return "".join(file_stamp(file) for file in (self._ranges_file, self._texts_file) if file)

    def steps(self, episode: SourceEpisode) -> np.ndarray:
        """Those to keep. The robot stands still in the others, so the rest join up."""
        steps = np.arange(episode.length)
        if self._ranges is None:
            return steps
        key = "--".join(str(episode.metadata.get(k)) for k in ("recording_folderpath", "file_path"))
        if not (ranges := self._ranges.get(key)):
            raise SkipEpisode("not in keep_ranges", key)
        return np.unique(np.concatenate([steps[start:stop] for start, stop in ranges]))

    def instructions(self, recording: names.RecordingName | None) -> list[str]:
        found = self._texts.get((recording.lab.casefold(), recording.time), []) if recording else []
        return found[0] if len(found) == 1 else []

    @cached_property
    def _ranges(self) -> dict[str, Any] | None:
        return _read(self._ranges_file, list) if self._ranges_file else None

    @cached_property
    def _texts(self) -> dict[tuple[str, Any], list[list[str]]]:
        texts: dict[tuple[str, Any], list[list[str]]] = defaultdict(list)
        for name, entry in _read(self._texts_file, dict).items() if self._texts_file else ():
            if moment := names.from_id(name):
                own = (str(entry[k] or "").strip() for k in sorted(entry) if "instruction" in k)
                texts[moment.lab.casefold(), moment.time].append([*filter(None, own)])
        return texts


def _read(file: Path, kind: type) -> dict[str, Any]:
    content = read_json(file)
    if not (isinstance(content, dict) and all(isinstance(one, kind) for one in content.values())):
        raise InputError(
            f"{file} must give a {kind.__name__} for each episode. Use DROID's own file."
        )
    return content
