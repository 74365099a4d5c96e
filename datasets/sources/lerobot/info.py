"""Finding a LeRobot data set, and reading its `meta/info.json`."""

import logging
import os
import re
import string
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import natural_key
from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import as_rate
from trackpolicy.datasets.sources.mirror import fetched

log = logging.getLogger(__name__)

_LANDMARKS = ("meta/info.json", "meta/episodes.jsonl", "meta/tasks.jsonl", "meta/tasks.parquet")
_FOLDERS_SEARCHED = 100  # at each level below a parent folder
_FIELDS = ("episode_index", "episode_chunk", "episode_file", "chunk_index", "file_index")
_USUAL_TEMPLATES = {
    2: {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/"
        "episode_{episode_index:06d}.mp4",
    },
    3: {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    },
}


def find_roots(path: Path) -> list[Path]:
    """`path` if it is a data set, or else those just below it, as in a Hugging Face cache."""
    level = [path]
    for _ in range(3):
        # os.path, since Path's methods raise for a folder without access.
        roots = [at for at in level if any(os.path.lexists(at / mark) for mark in _LANDMARKS)]
        if roots:
            return sorted(roots, key=natural_key)
        below = (
            child
            for folder in level
            if os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()
            for child in folder.iterdir()
            if not child.name.startswith(".") and child.is_dir()
        )
        level = list(islice(below, _FOLDERS_SEARCHED))
    return []


def whole_number(value: Any, where: str) -> int:
    """A count or an index, which a spreadsheet or a script may have saved as 3.0 or "3"."""
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", value):
        return int(value)
    if type(value) in (int, float) and 0 <= value < 2**63 and value == int(value):
        return int(value)
    shown = "missing" if value is None else repr(value)
    raise InputError(f"{where} is {shown}. It must be a whole number, 0 or more; repair the file.")


class PathTemplate:
    """A path with fields such as {file_index:03d}. Nothing but known numbers and a camera fit."""

    def __init__(self, root: Path, text: Any, where: str) -> None:
        try:
            parts = list(string.Formatter().parse(text))
        except (TypeError, ValueError) as error:
            raise InputError(f"{where} is {text!r}, which is no path. Repair it.") from error
        for _, name, spec, conversion in parts:
            allowed = "" if name == "video_key" else r"(0?[0-9]{1,2})?d?"
            known = name in (*_FIELDS, "video_key") and re.fullmatch(allowed, spec or "")
            if name is not None and (conversion or not known):
                raise InputError(
                    f"{where} is {text!r}. Its fields may be {{video_key}} and, with a width "
                    f"such as :03d, {', '.join(_FIELDS)}. Repair it."
                )
        self._root, self._text = root, text
        self.per_episode = any(name == "episode_index" for _, name, _, _ in parts)
        self._pieces = [(literal.replace("\\", "/"), name) for literal, name, _, _ in parts]
        self.path(0, 0, 0, "camera")  # refuses a template that leaves the folder

    def path(self, episode: int, chunk: int, file: int, camera: str = "") -> Path:
        numbers = dict(zip(_FIELDS, (episode, chunk, file, chunk, file), strict=True))
        return guards.path_within(self._root, self._text.format(video_key=camera, **numbers))

    def existing(self, camera: str = "") -> Iterator[tuple[Path, tuple[int, int, int]]]:
        """The files that fit, each with its episode, chunk and file number (0 where unsaid)."""
        self.path(0, 0, 0, camera)
        wildcards, expression, names = "", "", []
        for literal, name in self._pieces:
            fixed = literal + (camera if name == "video_key" else "")
            wildcards += re.sub(r"[*?[]", r"[\g<0>]", fixed)
            expression += re.escape(fixed)
            if name in _FIELDS:
                wildcards, expression = wildcards + "[0-9]*", expression + "([0-9]+)"
                names.append(name)
        for file in self._root.glob(wildcards):
            if match := re.search(f"{expression.removeprefix(re.escape('./'))}$", file.as_posix()):
                given = dict(zip(names, map(int, match.groups()), strict=True))
                chunk = given.get("chunk_index", given.get("episode_chunk", 0))
                number = given.get("file_index", given.get("episode_file", 0))
                yield file, (given.get("episode_index", 0), chunk, number)


class InfoFile:
    """What a data set declares. Where the files say otherwise, they are believed."""

    def __init__(self, root: Path) -> None:
        self.root, self.file = root, root / "meta" / "info.json"
        self.declared = guards.read_json(fetched(self.file))
        features = self.declared.get("features") if isinstance(self.declared, dict) else None
        if not isinstance(features, dict) or not all(
            isinstance(feature, dict) and isinstance(feature.get("dtype"), str)
            for feature in features.values()
        ):
            raise InputError(
                f"{self.file} needs `features`, each with a `dtype`. Repair it; or, if the data "
                "set is older than v2.0, convert it with LeRobot's own script."
            )
        if (storage := self.declared.get("storage_format")) not in (None, "parquet", "lerobot"):
            raise InputError(
                f"{self.file} has storage_format {storage!r}, which is not read. Convert the data "
                "set to LeRobot's Parquet and MP4 files."
            )
        self.features: dict[str, dict[str, Any]] = features
        self.fps = as_rate(self.declared.get("fps"), f"fps in {self.file}")
        usual = _USUAL_TEMPLATES[self._major_version()]
        self.data, self.video = (
            PathTemplate(root, self.declared.get(key) or usual[key], f"{key} in {self.file}")
            for key in ("data_path", "video_path")
        )
        self._splits = self._read_splits()

    def video_features(self) -> list[str]:
        """The features that have video files, even if their type is declared wrongly."""
        tabular = re.compile(r"u?int|float|bool|str")
        keys = (key for key in self.features if not tabular.match(self.dtype(key) or ""))
        return [key for key in keys if any(self.video.existing(key))]

    def dtype(self, key: str) -> str | None:
        return self.features[key]["dtype"].strip().lower() if key in self.features else None

    def split_of(self, episode: int) -> str | None:
        """The narrowest split with this episode, since `train` is often left at "all"."""
        holding = [name for name, episodes in self._splits.items() if episode in episodes]
        return min(holding, key=lambda name: len(self._splits[name]), default=None)

    def column_names(self, key: str, width: int) -> list[str] | None:
        """From a list, a list of one list, {"motors": [...]} or {name: position}."""
        names = self.features.get(key, {}).get("names")
        if isinstance(names, dict):
            by_position = all(isinstance(value, int) for value in names.values())
            names = sorted(names, key=names.__getitem__) if by_position else list(names.values())
        if not isinstance(names, list):
            return None
        flat = [name for item in names for name in (item if isinstance(item, list) else [item])]
        return [str(name) for name in flat] if len(flat) == width else None

    def _major_version(self) -> int:
        version = self.declared.get("codebase_version")
        if version is None:
            return 2 if (self.root / "meta" / "episodes.jsonl").exists() else 3
        if match := re.match(r"\s*v?([23])(?![0-9])", str(version), re.IGNORECASE):
            return int(match[1])
        raise InputError(
            f"{self.file} gives codebase_version {version!r}, but only v2.0, v2.1 and v3.0 are "
            "read. Convert the data set with LeRobot's own scripts."
        )

    def _read_splits(self) -> dict[str, range]:
        splits = self.declared.get("splits") or {}
        ranges = {}
        for name, text in splits.items() if isinstance(splits, dict) else [("", None)]:
            match = re.fullmatch(r"\s*([0-9]{0,18})\s*:\s*([0-9]{0,18})\s*", str(text))
            if not match:
                example = '{"train": "0:50"}'
                if name and splits.keys() != {"train"}:  # held-out episodes would be trained on
                    raise InputError(
                        f"The split {name!r} in {self.file} is {text!r}, so its episodes are "
                        f"unknown. Write the splits in the form {example}, or remove them."
                    )
                log.warning(f"splits in {self.file} is not of the form {example}: not used.")
                return {}
            ranges[name] = range(int(match[1] or 0), int(match[2] or 2**62))
        return ranges
