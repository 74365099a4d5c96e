"""The public stages. Each settles a copy of its config, and hands down typed sections of it.

They import torch only once they must, so that a command's first lines come at once.
"""

import copy
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.coordinator import join_ranks
from trackpolicy.common.ranks import current_ranks
from trackpolicy.datasets.store.lock import holding
from trackpolicy.pipeline.config.checks import check_training_config
from trackpolicy.pipeline.config.chunks import settle_chunks
from trackpolicy.pipeline.config.compose import explained
from trackpolicy.pipeline.config.locations import run_folder, settle_data, settle_run
from trackpolicy.pipeline.config.records import fixed_settings, log_config
from trackpolicy.pipeline.config.replay import settle_replay
from trackpolicy.pipeline.config.sections import (
    environments,
    network_config,
    overridden,
    plain,
    read,
)
from trackpolicy.pipeline.launch import launch
from trackpolicy.pipeline.preparation import PrepareConfig, Prepared, prepare_store
from trackpolicy.pipeline.run_folder import check_run_folder, owning
from trackpolicy.pipeline.source import DataSource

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
        return prepare_store(_prepare_config(cfg), ingester)


@explained()
def train(cfg: DictConfig, *, all_ranks_wait: bool = True) -> Run:
    """Prepare the source if there is one, train or resume, export and evaluate."""
    cfg = copy.deepcopy(cfg)
    swept = [word for key, word in overridden(cfg).items() if key in cfg.command.get("swept", ())]
    log.info("Task: %s", " ".join([cfg.task.name, *swept]))
    check_training_config(cfg)
    folder = settle_run(cfg)
    settle_replay(cfg)
    ingester = settle_data(cfg, adds_tracks=False)
    check_run_folder(folder, cfg.source)
    with _holding(entry.store for entry in read(DataSource, cfg).stores), ExitStack() as held:
        if ingester or cfg.points or cfg.dry_run:  # before any process group, as it may take hours
            prepare_store(_prepare_config(cfg), ingester, adds_tracks=False)
        if cfg.dry_run:
            return Run(folder, {})
        settle_chunks(cfg)
        join_ranks().run_on_first(lambda: held.enter_context(owning(folder)))
        return Run(folder, _fit(cfg, all_ranks_wait))


@explained()
def evaluate(cfg: DictConfig) -> Run:
    """Score a run's policy, in its own environment and store unless `cfg` names others."""
    from trackpolicy.pipeline.config.trained_run import TrainedRun

    cfg = copy.deepcopy(cfg)
    cfg.run_dir = str(folder := run_folder(cfg))
    run = TrainedRun(cfg)
    with _holding(run.stores()):
        return Run(folder, join_ranks().run_on_first(run.evaluate))


def _prepare_config(cfg: DictConfig) -> PrepareConfig:
    return read(PrepareConfig, cfg, log=log_config(cfg) if cfg.preprocess.wandb else None)


def _fit(cfg: DictConfig, all_ranks_wait: bool) -> dict[str, Any]:
    """On the ranks that exist, or on some that it starts."""
    from trackpolicy.pipeline.assembly import ModelConfig
    from trackpolicy.pipeline.devices import local_ranks
    from trackpolicy.pipeline.evaluation import EvaluationConfig
    from trackpolicy.pipeline.training import TrainConfig, fit

    started, local = current_ranks(), local_ranks(plain(cfg.trainer))
    config = read(
        TrainConfig,
        cfg,
        model=read(ModelConfig, cfg, network=network_config(cfg)),
        evaluation=read(EvaluationConfig, cfg, environments=environments(cfg)),
        log=log_config(cfg),
        fixed=fixed_settings(cfg, started.size if started.launcher else local),
        as_yaml=OmegaConf.to_yaml(cfg, resolve=True),
    )
    if local == 1 or started.launcher:
        return fit(config, all_ranks_wait)
    return launch(partial(fit, config, all_ranks_wait=False), local)


@contextmanager
def _holding(stores: Iterable[Path]) -> Iterator[None]:
    """Also between a stage's steps, when no rank has them open."""
    with ExitStack() as held:
        for store in stores:
            held.enter_context(holding(store))
        yield
