"""A source seen through a mapping: keys chosen and joined, frames resized, steps thinned."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.names import matches, suggest
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.sources.base import EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.sources.mapping.array_rules import RuleMismatch, build_array
from trackpolicy.datasets.sources.mapping.episode_filter import EpisodeFilter
from trackpolicy.datasets.sources.mapping.shape_meta import parse_shape_meta, shape_rule
from trackpolicy.datasets.sources.mapping.spec import (
    ArrayPart,
    ArrayRule,
    CameraRule,
    MappingError,
    MappingSpec,
    parse_mapping,
)
from trackpolicy.datasets.sources.mapping.striding import sliced
from trackpolicy.datasets.sources.motion import Motion

log = logging.getLogger(__name__)

Rule = CameraRule | ArrayRule

_SAMPLED_EPISODES = 16  # episodes consulted before a mapping is declared wrong


def apply_mapping(source: Source, /, **mapping: Any) -> Source:
    """`source` as the `mapping:` section of a config describes it. An empty one keeps everything.

    A rule that fits none of a sample of episodes raises MappingError from `load`. If it fits
    some, the others fail one by one, with InputError.
    """
    spec = parse_mapping(mapping)
    if mapping.get("shape_meta") is not None:
        spec = replace(spec, shape_meta=parse_shape_meta(mapping["shape_meta"]))
    return MappedSource(source, spec, EpisodeFilter.parse(mapping.get("episodes")))


class MappedSource(Source):
    def __init__(self, source: Source, spec: MappingSpec, wanted: EpisodeFilter) -> None:
        self.source, self.format = source, source.format
        self._spec, self._wanted = spec, wanted
        self._rule_fits: dict[str, bool] = {}

    def settings(self) -> dict[str, Any]:
        spec = replace(self._spec, shift_actions=self._shift or None)
        content = asdict(spec, dict_factory=_without_defaults)
        return self.source.settings() | ({"mapping": content} if content else {})

    def episodes(self) -> list[EpisodeRef]:
        self._positions = _positions(listing := self.source.episodes())
        self._wanted.require_known(self._positions)
        filters = asdict(self._wanted, dict_factory=_without_defaults)
        # These are judged here, so that other episodes keep their stamps.
        for key in ("first", "include", "exclude", "unquoted"):
            filters.pop(key, None)
        refs = []
        for ref in listing:
            reasons = self._skip_reason(ref.id) or filters
            stamp = stable_hash(ref.stamp, reasons) if reasons else ref.stamp
            length = ref.length and len(range(0, ref.length, self._spec.stride))
            refs.append(EpisodeRef(ref.id, stamp, length))
        return refs

    def load(self, episode_id: str) -> SourceEpisode:
        if reason := self._skip_reason(episode_id):
            raise SkipEpisode(reason)
        episode = self.source.load(episode_id)
        self._wanted.check(episode)
        spec = self._spec
        result = replace(
            episode,
            cameras={},
            arrays={},
            columns={},
            tracks={},
            fps=spec.fps or episode.fps,
            instruction=episode.instruction or spec.instruction,
        )
        for name, rule in self._rules(episode):
            if rule.optional and not all(_has(episode, key) for key in rule.keys):
                self._note_absence(name, rule)
                continue
            try:
                self._apply(name, rule, episode, result)
            except RuleMismatch as mismatch:
                raise self._mismatch_error(name, rule, mismatch) from None
        if both := result.cameras.keys() & result.arrays.keys():
            raise MappingError(
                f"The mapping makes {min(both)!r} a camera and an array. Rename one."
            )
        if result.arrays.get("action") is not episode.arrays.get("action"):
            result.metadata = {k: v for k, v in episode.metadata.items() if k != "action_parts"}
        result = self._paired(episode_id, result)
        if spec.trim_idle and (idle := Motion(result.arrays).idle_start()[1]):
            result = sliced(result, range(idle, result.length))
        if spec.stride > 1:
            result = sliced(result, range(0, result.length, spec.stride))
        return _with_next_pose(result, spec.next_pose) if spec.next_pose else result

    @cached_property
    def _shift(self) -> int:
        given = self._spec.shift_actions
        return self.source.action_shift() if given is None else given

    def _paired(self, episode_id: str, episode: SourceEpisode) -> SourceEpisode:
        """With each observation beside the action that was taken on it."""
        if self._spec.shift_actions is None:
            if "action" not in episode.arrays:
                return episode
            if (own := self.source.action_shift(episode_id)) != self._shift:
                raise InputError(
                    f"The episode needs mapping.shift_actions={own}, but the source's first needs "
                    f"{self._shift}. Give each kind of file a folder and a store of its own."
                )
        return _shifted(episode, self._shift) if self._shift else episode

    def _rules(self, episode: SourceEpisode) -> list[tuple[str, Rule]]:
        """One rule for each camera and array that `episode` is to have."""
        spec = self._spec
        cameras = {key: CameraRule(key) for key in episode.cameras}
        arrays = {key: ArrayRule([ArrayPart(key)]) for key in episode.arrays}
        if spec.shape_meta is not None:
            cameras, arrays = {}, {}
            for name, entry in spec.shape_meta.items():
                rule = shape_rule(name, entry, episode)
                if isinstance(rule, ArrayRule):
                    arrays[name] = rule
                else:  # mapping.fit and the like outrank a shape_meta, and a camera's own do too
                    own = (spec.cameras or {}).get(name, replace(rule, transform={}))
                    key = rule.key if own.key == name else own.key
                    transform = rule.transform | spec.transform | own.transform
                    cameras[name] = replace(own, key=key, transform=transform)
            cameras = _expanded(spec.cameras or {}, episode.cameras) | cameras
            arrays |= _expanded(spec.arrays or {}, episode.arrays)
        else:
            cameras = cameras if spec.cameras is None else _expanded(spec.cameras, episode.cameras)
            arrays = arrays if spec.arrays is None else _expanded(spec.arrays, episode.arrays)
        return [*cameras.items(), *arrays.items()]

    def _apply(self, name: str, rule: Rule, episode: SourceEpisode, result: SourceEpisode) -> None:
        if isinstance(rule, ArrayRule):
            result.arrays[name], names = build_array(rule, episode)
            if names:
                result.columns[name] = names
            return
        if rule.key in episode.arrays and rule.key not in episode.cameras:
            raise RuleMismatch(f"{rule.key!r} is an array, not a camera. List it under `arrays`.")
        if rule.key not in episode.cameras:
            hint = suggest(rule.key, episode.cameras)
            raise RuleMismatch(f"there is no camera {rule.key!r} with frames. {hint}")
        camera = episode.cameras[rule.key]
        transform = replace(camera.transform, **self._spec.transform | rule.transform)
        result.cameras[name] = replace(camera, transform=transform)
        for track_set, by_camera in episode.tracks.items():
            if rule.key in by_camera:
                result.tracks.setdefault(track_set, {})[name] = by_camera[rule.key]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return _positions(self.source.episodes())

    def _skip_reason(self, episode_id: str) -> str | None:
        if self._wanted.first and self._positions.get(episode_id, 0) >= self._wanted.first:
            return "beyond episodes.first"
        return self._wanted.skip_reason(episode_id)

    def _fits_somewhere(self, label: str) -> bool:
        """Whether a rule fits any of a sample of episodes. Every process draws the same one."""
        if label not in self._rule_fits:
            ids = [name for name in self._positions if not self._skip_reason(name)]
            positions = np.linspace(0, len(ids) - 1, min(len(ids), _SAMPLED_EPISODES), dtype=int)
            self._rule_fits[label] = any(self._fits(label, ids[at]) for at in positions)
        return self._rule_fits[label]

    def _fits(self, label: str, episode_id: str) -> bool:
        try:
            episode = self.source.load(episode_id)
            for name, rule in self._rules(episode):  # a pattern that matches is not among them
                if _label(name, rule) == label:
                    self._apply(name, rule, episode, SourceEpisode(0))
        except (RuleMismatch, InputError, SkipEpisode):
            return False
        return True

    def _mismatch_error(self, name: str, rule: Rule, mismatch: RuleMismatch) -> InputError:
        if not self._fits_somewhere(label := _label(name, rule)):
            return MappingError(f"{label}: {mismatch}")
        return InputError(
            f"{label} fits other episodes, but in this one {mismatch} To keep episodes that lack a "
            "key, add `optional: true`; to skip them, use mapping.episodes.having."
        )

    def _note_absence(self, name: str, rule: Rule) -> None:
        if (label := _label(name, rule)) not in self._rule_fits and not self._fits_somewhere(label):
            log.warning(f"{label} is optional, and no sampled episode has it.")


def _shifted(episode: SourceEpisode, steps: int) -> SourceEpisode:
    if "action" not in episode.arrays or episode.length <= steps:
        raise InputError(f"mapping.shift_actions={steps} needs more actions than this episode has.")
    earlier = sliced(episode, range(episode.length - steps))
    return replace(earlier, arrays=earlier.arrays | {"action": episode.arrays["action"][steps:]})


def _with_next_pose(episode: SourceEpisode, key: str) -> SourceEpisode:
    """At the last step, the action is to stay."""
    if key not in episode.arrays:
        hint = suggest(key, episode.arrays)
        raise MappingError(f"mapping.next_pose: there is no array {key!r}. {hint}")
    if "action" in episode.arrays:
        raise MappingError(
            "mapping.next_pose would replace the recorded action. Leave that out of mapping.arrays."
        )
    poses, names = episode.arrays[key], episode.columns.get(key)
    arrays = episode.arrays | {"action": np.concatenate([poses[1:], poses[-1:]])}
    return replace(
        episode, arrays=arrays, columns=episode.columns | ({"action": names} if names else {})
    )


def _expanded(rules: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """`rules` with each pattern replaced by the keys it matches that no other rule uses."""
    used = {key for name, rule in rules.items() for key in (name, *rule.keys)}
    expanded: dict[str, Any] = {}
    for name, rule in rules.items():
        matched = [key for key in keys if matches(key, [name])] if "*" in name else []
        if not matched:
            expanded[name] = rule
        for key in (key for key in matched if key not in used):
            is_camera = isinstance(rule, CameraRule)
            origin = {"key": key} if is_camera else {"parts": [replace(rule.parts[0], key=key)]}
            expanded.setdefault(key, replace(rule, **origin))
    return expanded


def _positions(listing: list[EpisodeRef]) -> dict[str, int]:
    return {ref.id: position for position, ref in enumerate(listing)}


def _label(name: str, rule: Rule) -> str:
    return f"mapping.{'arrays' if isinstance(rule, ArrayRule) else 'cameras'}.{name}"


def _has(episode: SourceEpisode, key: str) -> bool:
    return key in episode.cameras or key in episode.arrays


def _without_defaults(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """So that a setting added in a later version leaves existing stores valid."""
    defaults = {"transform": {}, "metadata": {}, "stride": 1, "optional": False}
    return {key: value for key, value in fields if value != defaults.get(key)}
