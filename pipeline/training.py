"""The training stage, on every rank: fit or resume, then export and evaluate on the first."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.coordinator import Coordinator, TcpCoordinator, join_ranks
from trackpolicy.common.files import atomic_file, write_json
from trackpolicy.common.ranks import usable_cores
from trackpolicy.datasets.loading.datamodule import WindowDataModule
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.pipeline.assembly import assemble
from trackpolicy.pipeline.checkpoints import Checkpoints, RunRecord
from trackpolicy.pipeline.config import plain
from trackpolicy.pipeline.evaluation import evaluate_trained
from trackpolicy.pipeline.exporting import export_policy
from trackpolicy.pipeline.guidance import judge_predictor, require_guide
from trackpolicy.pipeline.loggers import RunLog, open_log
from trackpolicy.pipeline.monitor import Monitor
from trackpolicy.pipeline.results import keep_result
from trackpolicy.pipeline.resuming import (
    checkpoint_to_resume,
    fixed_settings,
    require_same_episodes,
)
from trackpolicy.pipeline.trainer import build_trainer, local_ranks, on_gpu
from trackpolicy.policy.features.language import WordEncoder
from trackpolicy.policy.module import Optimization, PolicyModule

log = logging.getLogger(__name__)

_MAX_WORKERS = 8


def fit(cfg: DictConfig, all_ranks_wait: bool) -> dict[str, Any]:
    """Returns the evaluation, which other ranks than the first get only if they wait for it."""
    run_dir, ranks = Path(cfg.run_dir), join_ranks()
    checkpoint = checkpoint_to_resume(cfg)
    step = checkpoint["global_step"] if checkpoint else 0
    begun = RunRecord.of(checkpoint) if checkpoint else None
    data, untrained = assemble(cfg, begun)
    if begun and step >= cfg.trainer.max_steps:
        require_same_episodes(cfg, data)
    track_sets = [item.tracks.name if item.tracks else None for item in data.mix]
    digests = [each.digest for each in data.train[0].records]
    record = RunRecord(
        settings=fixed_settings(cfg),
        spec=data.spec,
        splits=data.splits,
        track_sets=track_sets,
        content=data.content(),
        trained_on=digests,
        reads_words=isinstance(untrained.text, WordEncoder),
        kept=begun.kept if begun else {},
    )
    weights = {"tracks": cfg.policy.track_weight}
    module = PolicyModule(untrained.network, Optimization(**plain(cfg.optimizer)), weights)
    if checkpoint:
        log.info("Resuming %s from step %d", run_dir, step)
        module.load_state_dict(checkpoint["state_dict"])
    elif untrained.predictor:
        guide, picture = untrained.predictor.network, run_dir / "predictions.png"
        join_ranks().finish_with(lambda: require_guide(guide, data, cfg.tracks.name, picture))

    run_log = RunLog()
    if ranks.rank == 0:
        with atomic_file(run_dir / "config.yaml") as draft:
            OmegaConf.save(cfg, draft, resolve=True)
        write_json(run_dir / "statistics.json", [each.statistics for each in data.spec.embodiments])
        run_log = open_log(cfg, step)

    def export_and_evaluate() -> dict[str, Any]:
        export_policy(run_dir / "policy", untrained._replace(network=module.ema), data)
        if data.spec.has_actions:
            return evaluate_trained(cfg, record, data.mix[0].store, run_log, step)
        judge_predictor(module.ema, data, track_sets[0], run_dir / "predictions.png")
        log.info("Track predictor: %s", run_dir / "policy")
        return {}

    metrics = None
    try:
        if step < cfg.trainer.max_steps:
            if ranks.rank == 0 and keep_result(run_dir):  # it describes older weights
                (run_dir / "eval.json").unlink()
            with _process_group(cfg, ranks):
                step = _train(cfg, module, data, record, run_log, resume=checkpoint is not None)
        if all_ranks_wait:
            metrics = ranks.finish_with(export_and_evaluate)
        else:
            metrics = export_and_evaluate() if ranks.rank == 0 else {}
        return metrics
    finally:
        run_log.close(failed=metrics is None)


@contextmanager
def _process_group(cfg: DictConfig, ranks: Coordinator) -> Iterator[None]:
    """It ends with the training, so that no rollout can outlast its timeout."""
    if not isinstance(ranks, TcpCoordinator):
        yield
        return
    ranks.start_process_group("nccl" if on_gpu(cfg) else "gloo")
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def _train(
    cfg: DictConfig,
    module: PolicyModule,
    data: TrainingData,
    record: RunRecord,
    run_log: RunLog,
    resume: bool,
) -> int:
    """Returns the step reached."""
    run_dir, gpu = Path(cfg.run_dir), on_gpu(cfg)
    spare_cores = min(_MAX_WORKERS, usable_cores() // local_ranks(cfg) - 1) if gpu else 0
    workers = max(0, spare_cores) if cfg.data.workers is None else cfg.data.workers
    on_device = gpu if cfg.data.augment_on_device is None else cfg.data.augment_on_device
    datamodule = WindowDataModule(data, cfg.seed, workers, on_device)
    checkpoints = Checkpoints(run_dir, cfg.checkpoint.every_n_steps, record)
    monitor = Monitor(cfg.trainer.log_every_n_steps, run_log.log_image, checkpoints.save_if_best)
    trainer = build_trainer(cfg, run_log, [monitor, checkpoints], val=datamodule.val_batches > 0)
    if cfg.trainer.compile:
        module.network.compile()
    trainer.fit(module, datamodule=datamodule, ckpt_path=run_dir / "last.ckpt" if resume else None)
    if checkpoints.interrupted:
        log.info("Saved %s at step %d", run_dir / "last.ckpt", trainer.global_step)
        raise KeyboardInterrupt
    return trainer.global_step
