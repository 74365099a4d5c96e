"""The training stage, on every rank: fit or resume, then export and evaluate on the first."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from trackpolicy.common.coordinator import Coordinator, TcpCoordinator, join_ranks
from trackpolicy.common.files import atomic_file, write_json
from trackpolicy.configs.schema import CheckpointConfig
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.evaluation.verdict import verdict_lines
from trackpolicy.pipeline.assembly import ModelConfig, assemble
from trackpolicy.pipeline.devices import TrainerConfig, on_gpu
from trackpolicy.pipeline.evaluation import EvaluationConfig, RunEpisodes, evaluate_policy
from trackpolicy.pipeline.exporting import export_policy
from trackpolicy.pipeline.guidance import judge_predictor, require_guide
from trackpolicy.pipeline.labelling import LABELS, save_labels
from trackpolicy.pipeline.loggers import RunLog, open_log
from trackpolicy.pipeline.points import report_points
from trackpolicy.pipeline.preparation import previews
from trackpolicy.pipeline.privacy import LogConfig
from trackpolicy.pipeline.results import keep_result
from trackpolicy.pipeline.resuming import checkpoint_to_resume, require_same_episodes
from trackpolicy.pipeline.run_record import RunRecord, load_average, write_untrained
from trackpolicy.pipeline.source import DataSource
from trackpolicy.pipeline.warping import Warping, report_warps
from trackpolicy.policy.deploy.export import Export
from trackpolicy.policy.features.language import WordEncoder
from trackpolicy.policy.networks.replay import ReplayNetwork
from trackpolicy.policy.optimization import Optimization

log = logging.getLogger(__name__)

_PREDICTIONS = "predictions.png"


@dataclass(frozen=True)
class TrainConfig:
    run_dir: str
    seed: int
    model: ModelConfig
    optimizer: Optimization
    trainer: TrainerConfig
    checkpoint: CheckpointConfig
    evaluation: EvaluationConfig
    data_source: DataSource
    log: LogConfig
    fixed: dict[str, Any]  # the settings that may not change within a run
    as_yaml: str  # the whole config, for the run's folder


def fit(config: TrainConfig, all_ranks_wait: bool) -> dict[str, Any]:
    """Returns the evaluation, which other ranks than the first get only if they wait for it."""
    run_dir, ranks = Path(config.run_dir), join_ranks()
    checkpoint = checkpoint_to_resume(run_dir, config.fixed, config.model.policy.replay)
    step = checkpoint["global_step"] if checkpoint else 0
    begun = RunRecord.of(checkpoint) if checkpoint else None
    data, export, warping = assemble(config.model, begun)
    replays = isinstance(export.network, ReplayNetwork)
    trains = step < config.trainer["max_steps"] and not replays
    if begun and not trains:
        require_same_episodes(run_dir, data, has_weights=not replays)
    record = _record(config.fixed, data, export, begun)
    if step:
        log.info("Resuming %s from step %d", run_dir, step)
    elif export.predictor:
        guide, name = export.predictor.network, config.data_source.tracks.name
        join_ranks().run_on_first(lambda: require_guide(guide, data, name, run_dir / _PREDICTIONS))

    run_log, metrics = RunLog(), None
    if ranks.rank == 0:
        run_log = _begin_log(config, data, warping, step)
        if (trains or replays) and keep_result(run_dir):  # it describes older weights
            (run_dir / "eval.json").unlink()
    try:
        if trains:
            if not step:  # a replay's checkpoint has nothing to resume
                (run_dir / "last.ckpt").unlink(missing_ok=True)
            from trackpolicy.pipeline.trainer import run_trainer

            with _process_group(ranks, on_gpu(config.trainer)):
                average, step = run_trainer(config, export.network, data, record, run_log)
            export = export._replace(network=average)
        elif replays:  # fitted anew, since its tables must go with today's robot.urdf
            if ranks.rank == 0:
                write_untrained(run_dir / "last.ckpt", export.network, record)
        elif checkpoint:
            load_average(export.network, checkpoint, run_dir / "last.ckpt")
        finish = partial(_export_and_evaluate, config, export, data, warping, record, run_log, step)
        metrics = ranks.run_on_first(finish) if all_ranks_wait else {} if ranks.rank else finish()
        return metrics
    finally:
        run_log.close(failed=metrics is None)


def _record(
    fixed: dict[str, Any], data: TrainingData, export: Export, begun: RunRecord | None
) -> RunRecord:
    replays = isinstance(export.network, ReplayNetwork)
    return RunRecord(
        settings=fixed,
        spec=data.spec,
        splits=data.splits,
        track_sets=[item.tracks.name if item.tracks else None for item in data.mix],
        content=data.content(),
        trained_on=[each.digest for each in data.train[0].records],
        reads_words=data.spec.uses_language if replays else isinstance(export.text, WordEncoder),
        # A network goes on training, even if the settings that asked for one are left out.
        kept=(begun.kept if begun else {}) | ({} if replays else {"policy.replay": False}),
    )


def _begin_log(
    config: TrainConfig, data: TrainingData, warping: Warping | None, step: int
) -> RunLog:
    run_dir = Path(config.run_dir)
    with atomic_file(run_dir / "config.yaml") as draft:
        draft.write_text(config.as_yaml, "utf-8")
    write_json(run_dir / "statistics.json", [each.statistics for each in data.spec.embodiments])
    report_points(data.train[0], run_dir / "points.png")
    if data.train[0].labels:
        save_labels(run_dir / LABELS, data.train[0])
    if warping:
        report_warps(warping, data, run_dir / "warps.png")
    return open_log(config.log, run_dir, step)


@contextmanager
def _process_group(ranks: Coordinator, gpu: bool) -> Iterator[None]:
    """It ends with the training, so that no rollout can outlast its timeout."""
    if not isinstance(ranks, TcpCoordinator):
        yield
        return
    ranks.start_process_group("nccl" if gpu else "gloo")
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def _export_and_evaluate(
    config: TrainConfig,
    export: Export,
    data: TrainingData,
    warping: Warping | None,
    record: RunRecord,
    run_log: RunLog,
    step: int,
) -> dict[str, Any]:
    folder = Path(config.run_dir) / "policy"
    export_policy(folder, export, data, warping)
    if not data.spec.has_actions:
        judge_predictor(export.network, data, record.track_sets[0], folder.with_name(_PREDICTIONS))
        log.info("Track predictor: %s", folder)
        return {}
    for preview in previews(config.data_source)[:1]:
        run_log.log_videos("tracks/preview", [preview], step)
        log.info("Track preview: %s", preview)
    log.info("Policy:        %s", folder)
    if not config.evaluation.eval.episodes:
        log.info("\n".join(verdict_lines(None)))
        return {}
    episodes = RunEpisodes(record, data.mix[0].store.path, None, data.mix[0].store)
    return evaluate_policy(config.evaluation, folder, config.model.targets, episodes, run_log, step)
