"""The preparation stage, from a config: on the ranks that exist, or on some that it starts."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from omegaconf import DictConfig

from trackpolicy.common.coordinator import join_ranks
from trackpolicy.common.errors import InputError
from trackpolicy.common.names import escape
from trackpolicy.common.process import let_every_rank_warn
from trackpolicy.common.ranks import current_ranks
from trackpolicy.datasets.exclusions import exclusion_file
from trackpolicy.datasets.images import same_aspect
from trackpolicy.datasets.points.models import load_models, on_device
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.format import recorded_ingest
from trackpolicy.datasets.store.metadata import read_attributes
from trackpolicy.pipeline.config import as_path, build, plain
from trackpolicy.pipeline.launch import launch
from trackpolicy.pipeline.points import learn_points, tapnext_tracker
from trackpolicy.pipeline.source import excluded_by_config, open_ingester
from trackpolicy.preprocess.dry_run import dry_run
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.preprocess.manifest import manifest_path
from trackpolicy.preprocess.plan import Plan, Shard
from trackpolicy.preprocess.points.tracker import PointTracker, models_path
from trackpolicy.preprocess.prepare import Preparation, preview_folder
from trackpolicy.preprocess.tracking import EpisodeTracker

log = logging.getLogger(__name__)

_GPU_DEVICES = ("nvidiactl", "dxg", "kfd")  # CUDA, CUDA under WSL, ROCm
_ROUND_TRIP = 6  # steps


class EpisodesFailed(InputError):
    """Preparation finished, but not for every episode."""


@dataclass(frozen=True)
class Prepared:
    store: Path
    track_set: str | None
    failed: int  # episodes, which only preprocess.allow_failed=true lets pass


def prepare_store(cfg: DictConfig, ingester: Ingester | None, adds_tracks: bool = True) -> Prepared:
    """Ingest and track, and then find the points if there are any."""
    preparation, failed = _preparation(cfg, ingester), 0
    if cfg.points and cfg.shard is not None:
        raise InputError("points= needs all episodes. Add it once every shard has finished.")
    if cfg.dry_run:
        if ingester is None:
            raise InputError("dry_run=true describes a source. Add source=PATH.")
        if current_ranks().is_first:
            excluded = preparation.ignored() | preparation.dropped_entries.keys()
            log.info(dry_run(ingester, plain(cfg.mapping), excluded))
        return Prepared(preparation.store, preparation.track_set, 0)
    if ingester:
        _require_same_pairing(cfg, ingester)
    if ingester or adds_tracks:
        failed = _complete(cfg, preparation, partial(_reopened, cfg), _ranks_to_start(cfg))
    if current_ranks().is_first:
        _name_odd_aspects(EpisodeStore(preparation.store))
    if cfg.points:
        make = partial(_point_finding, cfg, join_ranks().finish_with(partial(learn_points, cfg)))
        ranks = _ranks_to_start(cfg, uses_gpu=tapnext_tracker(cfg) is not None)
        failed = max(failed, _complete(cfg, make(), make, ranks))
    return Prepared(preparation.store, preparation.track_set, failed)


def previews(cfg: DictConfig) -> list[Path]:
    return sorted(preview_folder(Path(cfg.store), cfg.tracks.name or "").glob("*.mp4"))


def _complete(
    cfg: DictConfig, preparation: Preparation, remake: Callable[[], Preparation], ranks: int
) -> int:
    """Do the work here, or on as many new `ranks`, each of which calls `remake` for its own."""
    plan = preparation.plan() if ranks and not current_ranks().launcher else None
    if plan and plan.jobs:  # with nothing to do, no ranks are started
        failed = launch(partial(_run_rank, cfg, remake, plan), ranks)
    else:
        failed = _run(cfg, preparation, plan)
    if failed and not cfg.preprocess.allow_failed:
        raise EpisodesFailed(
            f"{failed} episodes failed; {manifest_path(preparation.store)} lists them. Repair "
            "them, drop them with `trackpolicy clean`, or go on without them with "
            "preprocess.allow_failed=true."
        )
    return failed


def _run_rank(cfg: DictConfig, remake: Callable[[], Preparation], plan: Plan) -> int:
    return _run(cfg, remake(), plan)


def _reopened(cfg: DictConfig) -> Preparation:
    return _preparation(cfg, open_ingester(cfg))


def _point_finding(cfg: DictConfig, name: str) -> Preparation:
    store = as_path(cfg.store)
    device = cfg.tracker.device if tapnext_tracker(cfg) else None
    tracker = PointTracker(on_device(load_models(models_path(store, name)), device))
    ignored = cache(partial(excluded_by_config, cfg))
    return Preparation(
        store, None, tracker, name, previews=cfg.preprocess.previews, ignored=ignored
    )


def _run(cfg: DictConfig, preparation: Preparation, plan: Plan | None) -> int:
    """Returns the number of failures."""
    if threads := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]:
        import cv2

        cv2.setNumThreads(int(threads))  # it ignores the variable, and would crowd other ranks
    let_every_rank_warn()
    failed = preparation.run(join_ranks(), plan)
    if cfg.preprocess.wandb and current_ranks().is_first:
        from trackpolicy.pipeline.loggers import log_preparation

        counts = preparation.manifest["counts"] + preparation.manifest["counts_by_reason"]
        log_preparation(cfg, manifest_path(preparation.store), counts, previews(cfg))
    return failed


def _preparation(cfg: DictConfig, ingester: Ingester | None) -> Preparation:
    tracker = None
    if cfg.tracker._target_:
        _keep_precision(cfg)
        cameras = plain(cfg.tracks.cameras)
        parts = build(cfg.tracker), build(cfg.queries)
        tracker = EpisodeTracker(*parts, cameras, cfg.tracks.seed, _ROUND_TRIP)
    return Preparation(
        store=as_path(cfg.store),
        ingester=ingester,
        tracker=tracker,
        track_set=cfg.tracks.name if tracker else None,
        compact=cfg.tracks.compact,
        shard=Shard.parse(cfg.shard),
        previews=cfg.preprocess.previews,
        dropped=exclusion_file(as_path(cfg.source)) if cfg.source else None,
        ignored=cache(partial(excluded_by_config, cfg)),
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


def _require_same_pairing(cfg: DictConfig, ingester: Ingester) -> None:
    """The store would refuse the other pairing too, but could not say how to go on."""
    if cfg.mapping.shift_actions is not None or not (made := recorded_ingest(as_path(cfg.store))):
        return
    stored, wanted = (
        settings.get("mapping", {}).get("shift_actions", 0)
        for settings in (made["settings"], ingester.settings())
    )
    if wanted and not stored:
        raise InputError(
            f"The store {cfg.store} pairs each action with the observation after it, as the source "
            "does, and no policy sees that when it acts. Give a new store=, or go on with this "
            "one by adding mapping.shift_actions=0."
        )


def _keep_precision(cfg: DictConfig) -> None:
    """A set goes on in the precision that it began with."""
    group = as_path(cfg.store) / "track_sets" / escape(cfg.tracks.name or "")
    if cfg.tracker.get("precision") == "auto" and (group / "zarr.json").exists():
        cfg.tracker.precision = read_attributes(group).get("tracker", {}).get("precision", "auto")


def _ranks_to_start(cfg: DictConfig, uses_gpu: bool = True) -> int:
    """Zero to work in this process. One GPU still gets a rank, which then frees its memory."""
    ranks = cfg.preprocess.devices
    if ranks is not None and ranks < 1:
        raise InputError(f"preprocess.devices={ranks} is not a number of ranks. Use 1 or more.")
    if ranks is not None and ranks > 1:
        return ranks
    has_gpu = any(Path("/dev", name).exists() for name in _GPU_DEVICES)
    if current_ranks().launcher or not (uses_gpu and has_gpu):
        return 0  # spares the seconds that importing torch takes
    import torch

    return min(torch.cuda.device_count(), ranks or torch.cuda.device_count())
