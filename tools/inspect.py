"""What a store or source holds."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.common.terminal import as_json, with_progress
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources.bags.topics import COMMAND
from trackpolicy.datasets.sources.remote_source import RemoteSource
from trackpolicy.tools.keys import as_names, select, selects
from trackpolicy.tools.recordings import Recordings, Unreadable
from trackpolicy.tools.summaries import ArraySummary, FrameSummary, TextSummary

_FACTS = ("instruction", "split")
_CAMERA_ENDING = re.compile(r"(/(color|rgb|image\w*|compressed\w*|ffmpeg|video))+$")
_UNCOMMON = re.compile(r"/(velocity|effort)$")  # as inputs of a policy
_SUMMARIES: dict[str, type[FrameSummary | TextSummary]] = {
    "camera": FrameSummary,
    "text": TextSummary,
}


def inspect(
    data: str | PathLike[str] | Recordings,
    *,
    keys: Iterable[str] = (),
    stats: bool = False,
    unique: Iterable[str] = (),
) -> dict[str, Any]:
    """Describe a store or source in JSON values, reading one episode at a time.

    `keys` narrows it to cameras, arrays or subtrees. `unique` counts the values of arrays, of
    "instruction" or "split", or of entries of the episodes' metadata.
    """
    data = data if isinstance(data, Recordings) else Recordings(data)
    description = _Description(as_names(keys), stats, as_names(unique), data.format == "bags")
    for episode in with_progress(data, len(data), "Reading"):
        description.add(episode)
    source = None if data.store is not None else data.source
    path = source.url if isinstance(source, RemoteSource) else str(data.path)
    head = {"path": path, "format": data.format}
    return as_json(
        head | description.result() | {"excluded": data.excluded, "skipped": data.skipped}
    )


def _proposal(keys: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A mapping for a bag, guessed from the names of its topics."""
    cameras = [key for key, facts in keys.items() if facts["kind"] == "camera"]
    short = [_CAMERA_ENDING.sub("", key).rpartition("/")[2] for key in cameras]
    vectors = [k for k, facts in keys.items() if "columns" in facts and not _UNCOMMON.search(k)]
    commands = [key for key in vectors if COMMAND.search(key)]
    arrays = {"state": [key for key in vectors if key not in commands], "action": commands}
    return {
        "cameras": dict(
            zip(short if len({*short}) == len(short) else cameras, cameras, strict=True)
        ),
        "arrays": {name: own if len(own) > 1 else own[0] for name, own in arrays.items() if own},
    } | ({} if commands else {"next_pose": "state"})


@dataclass
class _Form:
    """A key in one shape and type. Episodes may differ in both."""

    facts: dict[str, Any]
    summary: ArraySummary | FrameSummary | TextSummary


class _Description:
    def __init__(self, wanted: list[str], stats: bool, unique: list[str], has_topics: bool) -> None:
        self._wanted, self._stats, self._has_topics = wanted, stats, has_topics
        self._values: dict[str, Counter[str]] = {key: Counter() for key in unique}  # as JSON
        self._per_step: set[str] = set()
        self._forms: dict[tuple[str, tuple[int, ...], str], _Form] = {}
        self._names: dict[str, None] = {}  # of every camera and array
        self._metadata: dict[str, None] = {}
        self._lengths: list[int] = []
        self._rates: Counter[float] = Counter()
        self._splits: Counter[str] = Counter()
        self._instructions: set[str] = set()
        self._tracks: Counter[str] = Counter()
        self._unreadable: list[dict[str, str | None]] = []
        self._topics: dict[str, Any] = {}  # of a bag, as its first episode has them

    def add(self, episode: Recording | Unreadable) -> None:
        if isinstance(episode, Unreadable):
            self._note_damage(episode.id, None, episode.message)
            return
        self._lengths.append(len(episode))
        self._rates.update([episode.fps] if episode.fps else [])
        self._splits.update([episode.split] if episode.split else [])
        self._instructions.update([episode.instruction] if episode.instruction else [])
        self._tracks.update(episode.track_sets)
        self._metadata |= dict.fromkeys(episode.metadata)
        if self._has_topics:
            self._topics = episode.metadata.get("topics", {}) | self._topics
        for key in [*episode.cameras, *episode.keys]:
            self._names[key] = None
            try:
                if not self._wanted or any(selects(name, key) for name in self._wanted):
                    (self._add_camera if key in episode.cameras else self._add_array)(episode, key)
                if key in self._values and key in episode.keys:
                    self._per_step.add(key)
                    self._count_rows(key, episode.array(key))
            except InputError as error:
                self._note_damage(episode.id, key, str(error))
        facts = episode.metadata | {name: getattr(episode, name) for name in _FACTS}
        for key in self._values.keys() & facts.keys() - {*episode.keys}:
            self._values[key][json.dumps(as_json(facts[key]), default=str)] += 1

    def result(self) -> dict[str, Any]:
        if self._lengths:
            select(self._wanted, self._names)
            self._check_unique()
        lengths, keys = self._lengths, self._described_keys()
        return {
            "episodes": len(lengths),
            "steps": sum(lengths),
            "length": (
                {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)}
                if lengths
                else None
            ),
            "fps": next(iter(self._rates)) if len(self._rates) == 1 else None,
            "rates": sorted(self._rates),
            "splits": dict(self._splits),
            "instructions": len(self._instructions),
            "track_sets": dict(self._tracks),
            "keys": keys,
            "metadata": list(self._metadata),
            "unique": {key: list(self._counted(key)) for key in self._values},
            "unreadable": self._unreadable,
        } | ({"topics": self._topics, "mapping": _proposal(keys)} if self._topics else {})

    def _add_camera(self, episode: Recording, camera: str) -> None:
        form = self._form(episode, camera, "camera", (*episode.frame_size(camera), 3), "uint8")
        if self._stats:
            for frame in episode.stream(camera):
                form.summary.add(frame)

    def _add_array(self, episode: Recording, key: str) -> None:
        values = episode.array(key)
        if values.dtype.kind == "S":
            values = np.char.decode(values, errors="backslashreplace")
        kind, dtype = ("text", "str") if values.dtype.kind == "U" else ("array", values.dtype.name)
        form = self._form(episode, key, kind, values.shape[1:], dtype)
        if self._stats:
            form.summary.add(values)

    def _form(
        self, episode: Recording, key: str, kind: str, shape: tuple[int, ...], dtype: str
    ) -> _Form:
        if (key, shape, dtype) not in self._forms:
            facts = {"kind": kind, "shape": shape, "dtype": dtype, "episodes": 0}
            if names := episode.columns.get(key):
                facts["columns"] = names
            summary = ArraySummary(shape) if kind == "array" else _SUMMARIES[kind]()
            self._forms[key, shape, dtype] = _Form(facts, summary)
        self._forms[key, shape, dtype].facts["episodes"] += 1
        return self._forms[key, shape, dtype]

    def _described_keys(self) -> dict[str, dict[str, Any]]:
        """The commonest form of each key, with any others under `other_forms`."""
        keys: dict[str, dict[str, Any]] = {}
        forms = sorted(self._forms.items(), key=lambda item: -item[1].facts["episodes"])
        for (key, _, _), form in forms:
            facts = form.facts | ({"stats": form.summary.result()} if self._stats else {})
            if keys.setdefault(key, facts) is not facts:
                keys[key].setdefault("other_forms", []).append(facts)
        return {key: keys[key] for key in self._names if key in keys}

    def _count_rows(self, key: str, values: np.ndarray) -> None:
        rows = values.ravel() if values[0].size == 1 else values
        self._values[key].update(json.dumps(row, default=str) for row in as_json(rows))

    def _counted(self, key: str) -> Iterator[dict[str, Any]]:
        unit = "steps" if key in self._per_step else "episodes"
        for value, count in self._values[key].most_common():
            yield {"value": json.loads(value), unit: count}

    def _check_unique(self) -> None:
        cameras = {key for (key, _, _), f in self._forms.items() if f.facts["kind"] == "camera"}
        known = [key for key in [*self._names, *_FACTS, *self._metadata] if key not in cameras]
        for key, counts in self._values.items():
            if not counts:
                cause = "is a camera" if key in self._names else "is no key"
                raise InputError(f"--unique {key!r} {cause}. {suggest(key, known)}")

    def _note_damage(self, episode: str, key: str | None, message: str) -> None:
        self._unreadable.append({"episode": episode, "key": key, "message": message})
