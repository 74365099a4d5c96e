"""Builds a run's training data from its config."""

import logging
from collections import defaultdict
from typing import Any

from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.settings import DataConfig, DataSettings
from trackpolicy.datasets.loading.training_data import TrainingData, WeightedStore
from trackpolicy.datasets.recording import only_track_set
from trackpolicy.datasets.spec.augmentation import Augmentation
from trackpolicy.datasets.spec.data_spec import FoundPoints
from trackpolicy.datasets.spec.fields import ACTION, INSTRUCTION
from trackpolicy.datasets.spec.normalization import Normalization
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows.future_tracks import FutureTracks
from trackpolicy.pipeline.checkpoints import RunRecord
from trackpolicy.pipeline.config import as_path, plain, section
from trackpolicy.pipeline.source import excluded_by_config, has_source
from trackpolicy.preprocess.manifest import departed

log = logging.getLogger(__name__)


def training_data(
    cfg: DictConfig,
    run: RunRecord | None,
    uses_language: bool,
    learns_tracks: bool,
    found: FoundPoints | None,
) -> TrainingData:
    """`run` is the checkpoint's record, when the run resumes."""
    data, inputs = plain(cfg.data), plain(cfg.inputs)
    video_only = cfg.policy.predicts == "tracks"
    if video_only:  # a window is one frame, whatever the task sets for its policies
        data |= {"n_obs_steps": 1, "horizon": 1, "n_latency_steps": 0}
    settings = DataSettings(
        **vars(section(DataConfig, data)),
        inputs=[inputs] if isinstance(inputs, str) else inputs,
        labels=[] if video_only else plain(cfg.policy.detect),
        found_points=found,
        reads_frames=bool(
            cfg.network.get("encoder", True) or cfg.policy.detect or cfg.policy.predictor
        ),
        uses_language=uses_language,
        video_only=video_only,
        normalization=section(Normalization, plain(cfg.normalize)),
        augmentation=section(Augmentation, plain(cfg.augment)),
    )
    if run and run.spec.found_points != found:
        raise InputError(
            f"{cfg.run_dir} was trained on other points. Restore points= and its file to resume, "
            "or give a new run_dir."
        )
    mix = []
    for number, entry in enumerate(_entries(cfg)):
        store = EpisodeStore(as_path(entry["store"]))
        wanted = entry.get("tracks")
        name = run.track_sets[number] if run else _track_set(cfg, store, wanted, learns_tracks)
        if name and wanted and name != wanted:
            raise InputError(
                f"{cfg.run_dir} was trained on the track set {name!r}, not {wanted!r}. "
                "Restore tracks.name to resume, or give a new run_dir."
            )
        tracks = FutureTracks(name=name, **vars(settings.tracks)) if name else None
        weight, aliases = entry.get("weight", 1.0), entry.get("aliases", {})
        mix.append(WeightedStore(store, weight, aliases, tracks, departed(store.path)))
    excluded = excluded_by_config(cfg)
    if run:
        _compare_episodes(cfg, run, mix[0].store, excluded)
    result = TrainingData(mix, settings, excluded, (run.spec, run.splits) if run else None)
    if run and run.content != result.content():
        raise InputError(
            f"{cfg.run_dir} was trained on episodes with these ids but other contents. "
            "Resume with the store that it had, or give a new run_dir."
        )
    _describe(result, read_only=not has_source(cfg))
    return result


def instructions(cfg: DictConfig) -> set[str]:
    """Of the episodes with actions, whatever their case and their final stop."""
    texts, excluded = set(), excluded_by_config(cfg)
    for entry in _entries(cfg):
        store, action = EpisodeStore(as_path(entry["store"])), entry.get("aliases", {}).get(ACTION)
        unused = {*excluded, *departed(store.path)}
        texts |= {
            (record.instruction or "").casefold().strip(" .")
            for record in store.records
            if record.id not in unused
            and (action or ACTION) in store.part(record.part).schema.arrays
        }
    return texts - {""}


def _entries(cfg: DictConfig) -> list[dict[str, Any]]:
    """The run's own store, and those of its mix."""
    own = {"store": cfg.store, "aliases": plain(cfg.data.aliases), "tracks": cfg.tracks.name}
    for entry in (mix := plain(cfg.data.mix)):
        if "store" not in entry or entry.keys() - {"store", "weight", "aliases", "tracks"}:
            raise InputError(f"data.mix takes store, weight, aliases and tracks, not {entry}.")
    return [own, *mix]


def _compare_episodes(
    cfg: DictConfig, run: RunRecord, store: EpisodeStore, excluded: set[str]
) -> None:
    used = {name for split in run.splits for name in (*split.train, *split.val)}
    if dropped := sorted(used & excluded):
        raise InputError(
            f"{cfg.run_dir} was trained with {len(dropped)} episodes that exclude= now lists, such "
            f"as {dropped[0]}. Give a new run_dir, or take them off the list."
        )
    if others := [r.id for r in store.records if r.id not in used and r.id not in excluded]:
        log.info(
            f"{len(others):,} episodes of the store, such as {others[-1]}, are new or unused. "
            "A run keeps those it began with. To use them, give a new run_dir, and "
            f"policy.init={cfg.run_dir}/policy to go on from these weights."
        )


def tracker_sets(store: EpisodeStore) -> list[str]:
    """Not those of `points=`, which are inputs and no targets."""
    return [name for name, settings in store.track_sets.items() if "looks" not in settings]


def _track_set(cfg: DictConfig, store: EpisodeStore, name: str | None, learns: bool) -> str | None:
    made = tracker_sets(store)
    use = cfg.policy.tracks if cfg.policy.predicts == "actions" else "targets"
    if use == "auxiliary" and not learns:
        raise InputError(f"{cfg.network._target_} has no auxiliary loss. Set policy.tracks=none.")
    if use in ("none", "guided") or (use == "auto" and not (learns and (name or made))):
        return None
    known = {n for schema in store.index.schemas for n in schema.known_tracks}
    if name and name not in store.track_sets and name not in known:
        raise InputError(
            f"The store {store.path} has no track set {name!r}; it has "
            f"{sorted({*store.track_sets, *known})}. Add it with `trackpolicy preprocess`."
        )
    return name or only_track_set(made)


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
    if held := data.splits[0].val:
        log.info(f"Held out: {', '.join(held[:6])}{', ...' * (len(held) > 6)}")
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
        log.info(
            f"Left out of the inputs: {', '.join(keys[:8])}{', ...' * (len(keys) > 8)} ({reason})"
        )
    if not (spec.fields.cameras or spec.found_points or any("object" in k for k in spec.inputs)):
        log.warning(
            "The policy reads no camera. Unless its state shows the objects too, it sees nothing "
            "of the scene. Name what it should read with inputs=[...]."
        )
