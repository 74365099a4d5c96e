"""The public stages. Each works on a copy of its config, and imports torch only once it must."""

import copy
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from trackpolicy.common.coordinator import join_ranks
from trackpolicy.common.errors import InputError
from trackpolicy.common.ranks import current_ranks
from trackpolicy.datasets.store.lease import holding
from trackpolicy.pipeline.chunks import settle_chunks
from trackpolicy.pipeline.config import as_path, explained, is_overridden, overridden, plain
from trackpolicy.pipeline.config_checks import check_training_config
from trackpolicy.pipeline.launch import launch
from trackpolicy.pipeline.locations import run_folder, settle_data, settle_run
from trackpolicy.pipeline.preparation import Prepared, prepare_store
from trackpolicy.pipeline.run_folder import check_run_folder, owning, recorded_config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    run_dir: Path
    metrics: dict[str, Any]  # as in eval.json; empty if nothing was evaluated

    @property
    def policy_path(self) -> Path:
        return self.run_dir / "policy"


@explained()
def prepare(cfg: DictConfig) -> Prepared:
    """Ingest and track whatever the store lacks."""
    cfg = copy.deepcopy(cfg)
    ingester = settle_data(cfg, adds_tracks=True)
    with holding(Path(cfg.store)):
        return prepare_store(cfg, ingester)


@explained()
def train(cfg: DictConfig, *, all_ranks_wait: bool = True) -> Run:
    """Prepare the source if there is one, train or resume, export and evaluate."""
    cfg = copy.deepcopy(cfg)
    check_training_config(cfg)
    if cfg.eval.checkpoint:
        raise InputError(
            "Training evaluates its last weights. Give checkpoint= to `trackpolicy eval`."
        )
    wants_tracks = cfg.policy.predicts == "tracks" or cfg.policy.tracks != "none"
    if not (wants_tracks or is_overridden(cfg, "tracker", "tracks", "queries")):
        cfg.tracker = {"_target_": None}
    settle_run(cfg)
    if (Path(cfg.run_dir) / "last.ckpt").exists():
        from trackpolicy.pipeline.resuming import keep_defaults

        keep_defaults(cfg)
    ingester = settle_data(cfg, adds_tracks=False)
    check_run_folder(cfg)
    swept = [word for key, word in overridden(cfg).items() if key in cfg.command.get("swept", ())]
    log.info("Task: %s", " ".join([cfg.task.name, *swept]))
    folder = Path(cfg.run_dir)
    with _holding_stores(cfg.store, plain(cfg.data.mix)), ExitStack() as held:
        # Before any process group exists, since it may take hours.
        if ingester or cfg.points or cfg.dry_run:
            prepare_store(cfg, ingester, adds_tracks=False)
        if cfg.dry_run:
            return Run(folder, {})
        settle_chunks(cfg)

        from trackpolicy.pipeline.trainer import local_ranks
        from trackpolicy.pipeline.training import fit

        join_ranks().finish_with(lambda: held.enter_context(owning(folder)))
        if (ranks := local_ranks(cfg)) == 1 or current_ranks().launcher:
            return Run(folder, fit(cfg, all_ranks_wait))
        return Run(folder, launch(partial(fit, cfg, all_ranks_wait=False), ranks))


@explained()
def evaluate(cfg: DictConfig) -> Run:
    """Score a run's policy, in its own environment and store unless `cfg` names others."""
    from trackpolicy.pipeline.evaluation import evaluate_again

    cfg = copy.deepcopy(cfg)
    cfg.run_dir = str(folder := run_folder(cfg))
    trained = recorded_config(folder) or {}
    with _holding_stores(cfg.store or trained.get("store"), trained.get("data", {}).get("mix", [])):
        return Run(folder, join_ranks().finish_with(partial(evaluate_again, cfg)))


@contextmanager
def _holding_stores(store: str | None, mix: list[Any]) -> Iterator[None]:
    """Also between a stage's steps, when no rank has them open. Training checks `mix` later."""
    others = [entry.get("store") for entry in mix if isinstance(entry, dict)]
    with ExitStack() as held:
        for path in filter(None, [store, *others]):
            held.enter_context(holding(as_path(path)))
        yield
