"""The preparation stage, from a config: on the ranks that exist, or on some that it starts."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2

from trackpolicy.common.coordinator import join_ranks
from trackpolicy.common.errors import InputError
from trackpolicy.common.process import let_every_rank_warn
from trackpolicy.common.ranks import current_ranks, usable_gpus
from trackpolicy.configs.schema import PreprocessConfig
from trackpolicy.datasets.exclusions import exclusion_file
from trackpolicy.datasets.images import same_aspect
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.format import recorded_ingest
from trackpolicy.pipeline.launch import launch
from trackpolicy.pipeline.points import PointsConfig, learn_points, point_set
from trackpolicy.pipeline.privacy import LogConfig
from trackpolicy.pipeline.source import DataSource, MixEntry
from trackpolicy.pipeline.targets import Target, build
from trackpolicy.preprocess.dry_run import dry_run
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.manifest import manifest_path
from trackpolicy.preprocess.plan import Plan, Shard
from trackpolicy.preprocess.prepare import Preparation, preview_folder
from trackpolicy.preprocess.tracking import EpisodeTracker

log = logging.getLogger(__name__)

_ROUND_TRIP = 6  # steps


class EpisodesFailed(InputError):
    """Preparation finished, but not for every episode."""


@dataclass(frozen=True)
class Prepared:
    store: Path
    track_set: str | None
    failed: int  # episodes, which only preprocess.allow_failed=true lets pass


@dataclass(frozen=True)
class PrepareConfig:
    data_source: DataSource
    tracker: Target
    queries: Target
    finding: PointsConfig
    preprocess: PreprocessConfig
    shard: Any
    log: LogConfig | None


def prepare_store(
    config: PrepareConfig, ingester: Ingester | None, adds_tracks: bool = True
) -> Prepared:
    """Ingest and track, and then find the points if there are any."""
    source, points = config.data_source, config.finding
    preparation, failed = _preparation(config, ingester), 0
    if points.points and config.shard is not None:
        raise InputError("points= needs all episodes. Add it once every shard has finished.")
    if source.dry_run:
        if ingester is None:
            raise InputError("dry_run=true describes a source. Add source=PATH.")
        if current_ranks().is_first:
            excluded = preparation.ignored() | preparation.dropped_entries.keys()
            log.info(dry_run(ingester, source.mapping, excluded))
        return Prepared(preparation.store, preparation.track_set, 0)
    if ingester:
        _require_same_pairing(source, ingester)
    if ingester or adds_tracks:
        failed = _complete(config, preparation, partial(_reopened, config), uses_gpu=True)
    if current_ranks().is_first:
        _name_odd_aspects(EpisodeStore(preparation.store))
    if points.points:
        name = join_ranks().run_on_first(partial(learn_points, points))
        for entry in source.stores:
            make = partial(_point_finding, config, name, entry)
            failed = max(failed, _complete(config, make(), make, points.build_finder().uses_gpu))
    return Prepared(preparation.store, preparation.track_set, failed)


def previews(source: DataSource) -> list[Path]:
    return sorted(preview_folder(Path(source.store), source.tracks.name or "").glob("*.mp4"))


def _complete(
    config: PrepareConfig,
    preparation: Preparation,
    remake: Callable[[], Preparation],
    uses_gpu: bool,
) -> int:
    """Do the work here, or on new ranks, each of which calls `remake` for its own."""
    if (devices := config.preprocess.devices) is not None and devices < 1:
        raise InputError(f"preprocess.devices={devices} is not a number of ranks. Use 1 or more.")
    plan = None if current_ranks().launcher else preparation.plan()
    # Counting GPUs imports PyTorch, which a lone job that only copies can do without.
    uses_gpu &= bool(preparation.tracker or (plan and len(plan.jobs) > 1))
    if plan and plan.jobs and (ranks := _ranks_to_start(devices, uses_gpu)):
        failed = launch(partial(_run_rank, config, remake, plan), ranks)
    else:
        failed = _run(config, preparation, plan)
    if failed and not config.preprocess.allow_failed:
        raise EpisodesFailed(
            f"{failed} episodes failed; {manifest_path(preparation.store)} lists them. Repair "
            "them, drop them with `trackpolicy clean`, or go on without them with "
            "preprocess.allow_failed=true."
        )
    return failed


def _run_rank(config: PrepareConfig, remake: Callable[[], Preparation], plan: Plan) -> int:
    return _run(config, remake(), plan)


def _reopened(config: PrepareConfig) -> Preparation:
    return _preparation(config, config.data_source.open())


def _point_finding(config: PrepareConfig, name: str, entry: MixEntry) -> Preparation:
    name, finder = point_set(config.finding, name, entry)
    shown, ignored = config.preprocess.previews, cache(config.data_source.excluded)
    return Preparation(entry.store, None, finder, name, previews=shown, ignored=ignored)


def _run(config: PrepareConfig, preparation: Preparation, plan: Plan | None) -> int:
    """Returns the number of failures."""
    if threads := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]:
        cv2.setNumThreads(int(threads))  # it ignores the variable, and would crowd other ranks
    let_every_rank_warn()
    failed = preparation.run(join_ranks(), plan)
    if config.log and current_ranks().is_first:
        from trackpolicy.pipeline.loggers import log_preparation

        counts = preparation.manifest["counts"] + preparation.manifest["counts_by_reason"]
        manifest = manifest_path(preparation.store)
        log_preparation(config.log, manifest, counts, previews(config.data_source))
    return failed


def _preparation(config: PrepareConfig, ingester: Ingester | None) -> Preparation:
    source, tracks, tracker = config.data_source, config.data_source.tracks, None
    if config.tracker["_target_"]:
        parts = build(config.tracker), build(config.queries)
        tracker = EpisodeTracker(*parts, tracks.cameras, tracks.seed, _ROUND_TRIP)
    return Preparation(
        store=Path(source.store),
        ingester=ingester,
        tracker=tracker,
        track_set=tracks.name if tracker else None,
        compact=tracks.compact,
        shard=Shard.parse(config.shard),
        previews=config.preprocess.previews,
        dropped=exclusion_file(source.local_source) if source.local_source else None,
        ignored=cache(source.excluded),
    )


def _name_odd_aspects(store: EpisodeStore) -> None:
    """Training refuses such a camera as an input. Tracks and exports can do with it."""
    cameras: dict[str, dict[float, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record in store.records:
        schema = store.index.schemas[store.index.parts[record.part][0] or 0]
        for name, camera in schema.cameras.items():
            cameras[name][camera.transform.aspect_ratio(camera.source_size)].append(record.id)
    for name, ids in cameras.items():
        usual, _ = max(ids.items(), key=lambda item: len(item[1]))
        if odd := [each for ratio in ids if not same_aspect(ratio, usual) for each in ids[ratio]]:
            log.warning(
                f"Camera {name!r} cannot be trained on, since {len(odd)} episodes have another "
                f"aspect ratio than the rest: {', '.join(odd[:10])}. Crop all alike with "
                "'mapping.size=[H,W]' mapping.fit=cover, or drop them with `trackpolicy clean`."
            )


def _require_same_pairing(source: DataSource, ingester: Ingester) -> None:
    """The store would refuse the other pairing too, but could not say how to go on."""
    made = recorded_ingest(Path(source.store))
    if not made or source.mapping.get("shift_actions") is not None:
        return
    stored, wanted = (
        settings.get("mapping", {}).get("shift_actions", 0)
        for settings in (made["settings"], ingester.settings())
    )
    if wanted and not stored:
        raise InputError(
            f"The store {source.store} pairs each action with the observation after it, as the "
            "source does, and no policy sees that when it acts. Give a new store=, or go on with "
            "this one by adding mapping.shift_actions=0."
        )


def _ranks_to_start(devices: int | None, uses_gpu: bool) -> int:
    """Zero to work in this process. One GPU still gets a rank, which then frees its memory."""
    if devices is not None and devices > 1:
        return devices
    gpus = usable_gpus() if uses_gpu else 0
    return min(gpus, devices or gpus)
