"""A source seen through a mapping: keys chosen and joined, frames resized, steps thinned."""

import logging
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from trackpolicy.datasets.errors import InputError, SkipEpisode
from trackpolicy.datasets.hashing import stable_hash
from trackpolicy.datasets.sources.actions import column_labels, flatten, is_numeric
from trackpolicy.datasets.sources.base import EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.sources.episode_filter import EpisodeFilter
from trackpolicy.datasets.sources.guards import suggest
from trackpolicy.datasets.sources.mapping_spec import (
    ArrayRule,
    CameraRule,
    MappingError,
    MappingSpec,
    Part,
    parse_mapping,
)
from trackpolicy.datasets.sources.striding import strided

log = logging.getLogger(__name__)

_WITNESSES = 16  # episodes consulted before a mapping is declared wrong


class _Misfit(Exception):
    """A rule does not fit one episode. Whether the rule or the episode is at fault is open."""


def apply_mapping(source: Source, /, **mapping: Any) -> Source:
    """`source` as the `mapping:` section of a config describes it. An empty one keeps everything.

    A rule that fits none of a sample of episodes raises MappingError from `load`. If it fits
    some, the others fail one by one, with InputError.
    """
    return MappedSource(
        source, parse_mapping(mapping), EpisodeFilter.parse(mapping.get("episodes"))
    )


class MappedSource(Source):
    def __init__(self, source: Source, spec: MappingSpec, wanted: EpisodeFilter) -> None:
        self.source, self.format = source, source.format
        self._spec, self._wanted = spec, wanted
        self._verdicts: dict[str, bool] = {}

    def settings(self) -> dict[str, Any]:
        content = asdict(self._spec, dict_factory=_without_defaults)
        return self.source.settings() | ({"mapping": content} if content else {})

    def episodes(self) -> list[EpisodeRef]:
        self._listing = self.source.episodes()
        self.__dict__.pop("_leading", None)
        filters = asdict(self._wanted, dict_factory=_without_defaults)
        for key in ("first", "include", "exclude"):  # judged here, so others keep their stamps
            filters.pop(key, None)
        refs = []
        for ref in self._listing:
            reasons = self._unwanted(ref.id) or filters
            stamp = stable_hash(ref.stamp, reasons) if reasons else ref.stamp
            length = ref.length and len(range(0, ref.length, self._spec.stride))
            refs.append(EpisodeRef(ref.id, stamp, length))
        return refs

    def load(self, episode_id: str) -> SourceEpisode:
        if reason := self._unwanted(episode_id):
            raise SkipEpisode(reason)
        episode = self.source.load(episode_id)
        self._wanted.check(episode)
        spec = self._spec
        result = replace(
            episode,
            cameras={},
            tracks={},
            fps=spec.fps or episode.fps,
            instruction=episode.instruction or spec.instruction,
        )
        if spec.arrays is not None:
            result.arrays, result.columns = {}, {}
        cameras = spec.cameras
        if cameras is None:
            cameras = {name: CameraRule(name) for name in episode.cameras}
        for name, rule in [*cameras.items(), *(spec.arrays or {}).items()]:
            if rule.optional and not all(_has(episode, key) for key in rule.keys):
                self._note_absence(name, rule)
                continue
            try:
                self._apply(name, rule, episode, result)
            except _Misfit as misfit:
                raise self._blame(name, rule, misfit) from None
        if both := result.cameras.keys() & result.arrays.keys():
            raise MappingError(
                f"The mapping makes {min(both)!r} a camera and an array. Rename one."
            )
        return strided(result, spec.stride)

    def _apply(
        self, name: str, rule: ArrayRule | CameraRule, episode: SourceEpisode, result: SourceEpisode
    ) -> None:
        if isinstance(rule, ArrayRule):
            result.arrays[name], names = _build_array(rule, episode)
            if names:
                result.columns[name] = names
            return
        if rule.key not in episode.cameras:
            if rule.key in episode.arrays:
                raise _Misfit(f"{rule.key!r} is an array, not a camera. List it under `arrays`.")
            raise _Misfit(
                f"there is no camera {rule.key!r} with frames. {suggest(rule.key, episode.cameras)}"
            )
        camera = episode.cameras[rule.key]
        transform = replace(camera.transform, **self._spec.transform | rule.transform)
        result.cameras[name] = replace(camera, transform=transform)
        for track_set, by_camera in episode.tracks.items():
            if rule.key in by_camera:
                result.tracks.setdefault(track_set, {})[name] = by_camera[rule.key]

    @cached_property
    def _listing(self) -> list[EpisodeRef]:
        return self.source.episodes()

    @cached_property
    def _leading(self) -> set[str]:
        return {ref.id for ref in self._listing[: self._wanted.first]}

    def _unwanted(self, episode_id: str) -> str | None:
        if self._wanted.first and episode_id not in self._leading:
            return "beyond episodes.first"
        return self._wanted.reason_against(episode_id)

    def _fits_somewhere(self, name: str, rule: ArrayRule | CameraRule) -> bool:
        """Whether `rule` fits any of a sample of episodes. Every process draws the same one."""
        if (label := _label(name, rule)) not in self._verdicts:
            ids = [ref.id for ref in self._listing if not self._unwanted(ref.id)]
            positions = np.linspace(0, len(ids) - 1, min(len(ids), _WITNESSES), dtype=int)
            self._verdicts[label] = any(self._fits(name, rule, ids[at]) for at in positions)
        return self._verdicts[label]

    def _fits(self, name: str, rule: ArrayRule | CameraRule, episode_id: str) -> bool:
        try:
            self._apply(name, rule, self.source.load(episode_id), SourceEpisode(0))
        except (_Misfit, InputError, SkipEpisode):
            return False
        return True

    def _blame(self, name: str, rule: ArrayRule | CameraRule, misfit: _Misfit) -> InputError:
        if not self._fits_somewhere(name, rule):
            return MappingError(f"{_label(name, rule)}: {misfit}")
        return InputError(
            f"{_label(name, rule)} fits other episodes, but in this one {misfit} To keep episodes "
            "that lack a key, add `optional: true`; to skip them, use mapping.episodes.having."
        )

    def _note_absence(self, name: str, rule: ArrayRule | CameraRule) -> None:
        if _label(name, rule) not in self._verdicts and not self._fits_somewhere(name, rule):
            log.warning(f"{_label(name, rule)} is optional, and no sampled episode has it.")


def _label(name: str, rule: ArrayRule | CameraRule) -> str:
    return f"mapping.{'arrays' if isinstance(rule, ArrayRule) else 'cameras'}.{name}"


def _has(episode: SourceEpisode, key: str) -> bool:
    return key in episode.cameras or key in episode.arrays


def _without_defaults(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """So that a setting added in a later version leaves existing stores valid."""
    defaults = {"transform": {}, "metadata": {}, "stride": 1, "optional": False}
    return {key: value for key, value in fields if value != defaults.get(key)}


def _build_array(rule: ArrayRule, episode: SourceEpisode) -> tuple[np.ndarray, list[str] | None]:
    if len(rule.parts) == 1:
        array, names = _read_part(rule.parts[0], episode)
    else:
        arrays = [_read_part(part, episode)[0] for part in rule.parts]
        if not all(map(is_numeric, arrays)):
            raise _Misfit(f"only numbers can be joined, and one of {rule.keys} holds text.")
        array = np.concatenate([flatten(array) for array in arrays], axis=1)
        names = [label for part in rule.parts for label in _part_labels(part, episode)]
    array, names = _pick(array, names, rule.columns)
    if rule.names is not None:
        width = array.shape[-1] if array.ndim > 1 else 1
        if len(rule.names) != width:
            raise _Misfit(f"there are {len(rule.names)} names for {width} columns.")
        array, names = (array if array.ndim > 1 else array[:, None]), rule.names
    return array, names


def _read_part(part: Part, episode: SourceEpisode) -> tuple[np.ndarray, list[str] | None]:
    if part.key in episode.cameras:
        raise _Misfit(f"{part.key!r} is a camera, not an array. List it under `cameras`.")
    if part.key not in episode.arrays:
        raise _Misfit(f"there is no array {part.key!r}. {suggest(part.key, episode.arrays)}")
    return _pick(episode.arrays[part.key], episode.columns.get(part.key), part.columns)


def _part_labels(part: Part, episode: SourceEpisode) -> list[str]:
    labels = np.reshape(column_labels(episode, part.key), (1, *episode.arrays[part.key].shape[1:]))
    return _pick(labels, episode.columns.get(part.key), part.columns)[0].ravel().tolist()


def _pick(
    array: np.ndarray, names: list[str] | None, columns: list[int | str] | None
) -> tuple[np.ndarray, list[str] | None]:
    """Choose along the last axis, by position or name."""
    if columns is None:
        return array, names
    array = array if array.ndim > 1 else array[:, None]
    width = array.shape[-1]
    names = names if names and len(names) == width else None
    positions = []
    for column in columns:
        if isinstance(column, str):
            if not names:
                raise _Misfit(f"the columns have no names, so give {column!r} by its position.")
            if column not in names:
                raise _Misfit(f"there is no column {column!r}. {suggest(column, names)}")
            column = names.index(column)
        if not -width <= column < width:
            raise _Misfit(f"there is no column {column}; they run from 0 to {width - 1}.")
        positions.append(column)
    return array[..., positions], names and [names[position] for position in positions]
