"""Builds a run's training data from its config."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import some
from trackpolicy.configs.schema import PolicyConfig
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.loading.training_data import TrainingData, WeightedStore
from trackpolicy.datasets.recording import only_track_set
from trackpolicy.datasets.spec.augmentation import Augmentation
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION
from trackpolicy.datasets.spec.image_points import ImagePoints
from trackpolicy.datasets.spec.normalization import Normalization
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows.future_tracks import FutureTracks
from trackpolicy.pipeline.run_record import RunRecord
from trackpolicy.pipeline.source import DataSource
from trackpolicy.points.track_set import is_point_set
from trackpolicy.preprocess.manifest import departed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingDataConfig:
    run_dir: str
    data_source: DataSource
    inputs: list[str] | str | None
    augment: Augmentation
    normalize: Normalization
    policy: PolicyConfig


class Needs(NamedTuple):
    """What the network asks of its data."""

    frames: bool
    language: bool
    tracks: bool  # whether it can learn from them
    found_points: dict[str, ImagePoints]
    point_sets: list[str | None]  # the track set that holds those, in each store


def training_data(config: TrainingDataConfig, run: RunRecord | None, needs: Needs) -> TrainingData:
    """`run` is the checkpoint's record, when the run resumes."""
    source, data = config.data_source, config.data_source.data
    if video_only := config.policy.predicts == "tracks":
        # A window is one frame, whatever the task sets for its policies.
        data = replace(data, n_obs_steps=1, horizon=1, n_latency_steps=0)
    settings = DataSettings(
        **vars(data),
        inputs=[config.inputs] if isinstance(config.inputs, str) else config.inputs,
        labels=[] if video_only else config.policy.detect,
        found_points=needs.found_points,
        reads_frames=needs.frames,
        uses_language=needs.language,
        video_only=video_only,
        normalization=config.normalize,
        augmentation=config.augment,
    )
    if run and _identity(run.spec.found_points) != _identity(needs.found_points):
        raise InputError(
            f"{config.run_dir} was trained on other points. Restore points= and its file to "
            "resume, or give a new run_dir."
        )
    mix = []
    for number, entry in enumerate(source.stores):
        store, use = EpisodeStore(entry.store), "targets" if video_only else config.policy.tracks
        name = run.track_sets[number] if run else _track_set(store, entry.tracks, use, needs)
        if (name or (use == "auto" and needs.tracks)) and entry.tracks not in (None, name):
            raise InputError(
                f"{config.run_dir} was trained on the track set {name!r}, not {entry.tracks!r}. "
                "Restore tracks.name to resume, or give a new run_dir."
            )
        tracks = FutureTracks(name=name, **vars(settings.tracks)) if name else None
        gone, points = departed(store.path), needs.point_sets[number]
        mix.append(WeightedStore(store, entry.weight, entry.aliases, tracks, gone, points))
    excluded = source.excluded()
    if run:
        _compare_episodes(config.run_dir, run, mix[0].store, excluded)
    result = TrainingData(mix, settings, excluded, (run.spec, run.splits) if run else None)
    if run and run.content != result.content():
        raise InputError(
            f"{config.run_dir} was trained on episodes with these ids but other contents. "
            "Resume with the store that it had, or give a new run_dir."
        )
    _describe(result, read_only=not source.has_source)
    return result


def plain_instruction(text: str | None) -> str:
    """Whatever its case and its final stop."""
    return (text or "").casefold().strip(" .")


def instructions(source: DataSource) -> set[str]:
    """Of the episodes with actions."""
    texts, excluded = set(), source.excluded()
    for entry in source.stores:
        store, action = EpisodeStore(entry.store), entry.aliases.get(ACTION, ACTION)
        unused = {*excluded, *departed(store.path)}
        texts |= {
            plain_instruction(record.instruction)
            for record in store.records
            if record.id not in unused and action in store.part(record.part).schema.arrays
        }
    return texts - {""}


def _identity(found: dict[str, ImagePoints]) -> dict[str, object]:
    return {key: (points.track_set, points.names) for key, points in found.items()}


def _compare_episodes(
    run_dir: str, run: RunRecord, store: EpisodeStore, excluded: set[str]
) -> None:
    used = {name for split in run.splits for name in (*split.train, *split.val)}
    if dropped := sorted(used & excluded):
        raise InputError(
            f"{run_dir} was trained with {len(dropped)} episodes that exclude= now lists, such "
            f"as {dropped[0]}. Give a new run_dir, or take them off the list."
        )
    if others := [r.id for r in store.records if r.id not in used and r.id not in excluded]:
        log.info(
            f"{len(others):,} episodes of the store, such as {others[-1]}, are new or unused. "
            "A run keeps those it began with. To use them, give a new run_dir, and "
            f"policy.init={run_dir}/policy to go on from these weights."
        )


def tracker_sets(store: EpisodeStore) -> list[str]:
    return [name for name, settings in store.track_sets.items() if not is_point_set(settings)]


def _track_set(store: EpisodeStore, name: str | None, use: str, needs: Needs) -> str | None:
    """Under auto there is a `name` only if the user has asked for tracks."""
    if use in ("none", "guided") or (use == "auto" and not (name and needs.tracks)):
        return None
    known = {n for schema in store.index.schemas for n in schema.known_tracks}
    if name and name not in store.track_sets and name not in known:
        raise InputError(
            f"The store {store.path} has no track set {name!r}; it has "
            f"{sorted({*store.track_sets, *known})}. Add it with `trackpolicy preprocess`."
        )
    return name or only_track_set(tracker_sets(store))


def _describe(data: TrainingData, read_only: bool) -> None:
    for item, split, windows in zip(data.mix, data.splits, data.train, strict=True):
        store = item.store
        if read_only or item is not data.mix[0]:
            frames = sum(record.length for record in store.records)
            log.info(f"Store {store.path}: {len(store):,} episodes, {frames:,} frames committed")
        video = f" ({len(split.action_free):,} as video only)" if split.action_free else ""
        log.info(
            f"Episodes: {len(split.train):,} for training{video}, {len(split.val):,} for "
            f"validation; {len(windows):,} windows"
        )
        if windows.marks:
            steps = sum(int(marks.sum()) for marks in windows.marks.values())
            log.info(f"Corrections: {steps:,} steps of a person in {len(windows.marks):,} rollouts")
    if held := data.splits[0].val:
        log.info(f"Held out: {some(held, 6)}")
    sizes = {name: f" {h}x{w}" for name, (h, w) in data.spec.fields.cameras.items()}
    inputs = data.spec.inputs + [INSTRUCTION] * data.spec.uses_language
    log.info("Inputs: %s", ", ".join(key + sizes.get(key, "") for key in inputs))
    _describe_left_out(data)
    if labels := data.settings.labels:
        log.info("Training labels: %s", ", ".join(labels))
    names = [item.tracks.name for item in data.mix if item.tracks and item.tracks.name]
    log.info("Track targets: %s", ", ".join(names) if data.spec.track_horizon else "none")


def _describe_left_out(data: TrainingData) -> None:
    spec = data.spec
    if data.settings.inputs or not spec.has_actions:
        return
    by_reason = defaultdict(list)
    for key, reason in data.left_out.items():
        by_reason[reason].append(key)
    for reason, keys in by_reason.items():
        log.info(f"Left out of the inputs: {some(keys, 8)} ({reason})")
    if not (spec.fields.cameras or spec.found_points or any("object" in k for k in spec.inputs)):
        log.warning(
            "The policy reads no camera. Unless its state shows the objects too, it sees nothing "
            "of the scene. Name what it should read with inputs=[...]."
        )
