"""The evaluation stage: at the end of a training run, or again later."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.training_data import rate_of, stride_of
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.store import EpisodeStore, is_store
from trackpolicy.evaluation.open_loop import evaluate_open_loop
from trackpolicy.evaluation.recorded import Recorded
from trackpolicy.evaluation.rollouts import evaluate, pooled
from trackpolicy.evaluation.verdict import open_loop_lines, verdict, verdict_lines
from trackpolicy.pipeline.checkpoints import RunRecord, read_checkpoint
from trackpolicy.pipeline.config import (
    as_path,
    build,
    environments,
    plain,
)
from trackpolicy.pipeline.loggers import RunLog
from trackpolicy.pipeline.preparation import previews
from trackpolicy.pipeline.results import keep_result, write_result
from trackpolicy.pipeline.revisiting import Revisited
from trackpolicy.pipeline.trainer import on_gpu
from trackpolicy.policy import Policy, load_policy
from trackpolicy.policy.deploy.export import targets_in, write_verdict

log = logging.getLogger(__name__)

_COMPARED = 100  # training episodes, at most


def evaluate_again(cfg: DictConfig) -> dict[str, Any]:
    """The environment and the store are the run's own, unless the command line names others."""
    run = Revisited(cfg)
    is_other_store = "store" in run.changes
    if is_other_store and cfg.eval.open_loop is None:
        cfg.eval.open_loop = True
    folder = run.policy()
    policy = _load(cfg, folder, plain(cfg.eval.allow_targets))
    record = RunRecord.of(read_checkpoint(run.checkpoint)) if run.checkpoint.exists() else None
    own, other = Path(run.trained.store), as_path(cfg.store) if is_other_store else None
    data = _Data(record, own, other, EpisodeStore(own) if is_store(own) else None)
    if not (metrics := _evaluate(cfg, policy, data, RunLog(), 0, run.changes)):
        raise InputError("The run has neither an environment nor held-out episodes to evaluate on.")
    write_verdict(folder, metrics["verdict"])
    _say(verdict_lines(metrics["verdict"]))
    return metrics


def evaluate_trained(
    cfg: DictConfig, run: RunRecord, store: EpisodeStore, run_log: RunLog, step: int
) -> dict[str, Any]:
    """Evaluate the policy that a run has just exported, and say where everything is."""
    metrics, folder = {}, Path(cfg.run_dir) / "policy"
    if cfg.eval.episodes:
        policy = _load(cfg, folder, targets_in(plain(cfg)))
        metrics = _evaluate(cfg, policy, _Data(run, store.path, None, store), run_log, step, {})
    for preview in previews(cfg)[:1]:
        run_log.log_videos("tracks/preview", [preview], step)
        log.info("Track preview: %s", preview)
    log.info("Policy:        %s", folder)
    if metrics:
        write_verdict(folder, metrics["verdict"])
    _say(verdict_lines(metrics.get("verdict")))
    return metrics


@dataclass(frozen=True)
class _Data:
    """A run's episodes. Only an open-loop evaluation needs its store."""

    run: RunRecord | None  # None if its checkpoint is gone
    path: Path
    other: Path | None  # a store to score instead
    store: EpisodeStore | None  # as training saw it; None if it has gone

    def held_out(self) -> list[Recorded]:
        """The run's validation episodes, or all of the other store's that it did not train on."""
        if not self.run:
            return []
        if not self.other:
            return self._recorded(self.store or EpisodeStore(self.path), {*self.run.splits[0].val})
        store, trained = (
            EpisodeStore(self.other),
            {*(self.run.trained_on or self.run.splits[0].train)},
        )
        ids = {record.id for record in store.records if not {record.digest, record.id} & trained}
        if known := len(store) - len(ids):
            log.info(
                f"{known} of the store's {len(store)} episodes were trained on, and are left out"
            )
        return self._recorded(store, ids)

    def demonstrations(self) -> list[Recorded]:
        """A sample of the training episodes, unless their store has gone."""
        if not (self.run and self.store):
            return []
        ids = self.run.splits[0].train
        return self._recorded(self.store, {*ids[:: math.ceil(len(ids) / _COMPARED)]})

    def _recorded(self, store: EpisodeStore, ids: set[str]) -> list[Recorded]:
        assert self.run
        data, rate = self.run.settings["data"], self.run.spec.fps
        fps = rate * data["stride"] if rate and rate_of(store) else None
        stride = stride_of(store, fps, data["stride"])
        return [
            Recorded(store.episode(r), data["aliases"], stride)
            for r in store.records
            if r.id in ids
        ]


def _load(cfg: DictConfig, folder: Path, allow_targets: list[str]) -> Policy:
    return load_policy(folder, "cuda" if on_gpu(cfg) else "cpu", allow_targets=allow_targets)


def _evaluate(
    cfg: DictConfig,
    policy: Policy,
    data: _Data,
    run_log: RunLog,
    step: int,
    overrides: dict[str, Any],
) -> dict[str, Any]:
    """Write eval.json and return its content, which is empty if there was nothing to do."""
    kept = keep_result(Path(cfg.run_dir))
    result: dict[str, Any] = {"score": None, "success_rate": None, "episodes": 0}
    result["held_out"] = data.run.splits[0].val if data.run else []
    if cfg.task.env and cfg.eval.episodes:
        result |= _closed_loop(cfg, policy, run_log, step)
    wanted = not cfg.task.env if cfg.eval.open_loop is None else cfg.eval.open_loop
    if wanted and (errors := _open_loop(cfg, policy, data, run_log, step)):
        result |= {"open_loop": errors} | ({"held_out": errors["episodes"]} if data.other else {})
    if not (result["episodes"] or "open_loop" in result):
        return {}
    result |= {"verdict": verdict(result)} | ({"overrides": overrides} if overrides else {})
    write_result(Path(cfg.run_dir), result, kept)
    return result


def _closed_loop(cfg: DictConfig, policy: Policy, run_log: RunLog, step: int) -> dict[str, Any]:
    """With a suite, the figures are of all its episodes together, and `suite` has each part's."""
    keys = ("episodes", "first_seed", "batch_size", "videos", "stop_at_success", "workers")
    options, parts = {key: cfg.eval[key] for key in keys}, {}
    policy = policy.another()
    if policy.limits.observations == "error":  # which would end the whole batch
        policy.limits.observations, options["stop_at_fault"] = "warn", True
    for name, env in environments(cfg).items():
        videos = Path(cfg.run_dir) / "rollouts" / name
        parts[name] = evaluate(policy, partial(build, env), **options, video_dir=videos)
        if name:
            log.info(f"{name}: success {parts[name]['success_rate']:.0%}")
    result: dict[str, Any] = parts[""] if "" in parts else pooled(parts.values()) | {"suite": parts}
    run_log.log_metrics({f"eval/{key}": result[key] for key in ("score", "success_rate")}, step)
    run_log.log_videos("eval/rollout", [Path(video) for video in result["videos"]], step)
    interval = result["score_ci95"]
    spread = f" (95%: {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
    low, high = result["success_rate_ci95"]
    log.info(
        f"Score {result['score']:.3f}{spread}, success {result['success_rate']:.0%} "
        f"(95%: {low:.0%} to {high:.0%}), over {result['episodes']} unseen starts"
    )
    if faults := [*filter(None, result["faults"])]:
        log.info(f"The checks found a fault in {len(faults)} of them, such as: {faults[0]}")
    if result["videos"]:
        log.info("Rollout video: %s", result["videos"][0])
    return result


def _open_loop(
    cfg: DictConfig, policy: Policy, data: _Data, run_log: RunLog, step: int
) -> dict[str, Any]:
    def usable(episodes: list[Recorded]) -> list[Recorded]:
        return [each for each in episodes if all(map(each.has, (ACTION, *policy.inputs)))]

    if not (episodes := usable(data.held_out())[: cfg.eval.episodes or None]):
        log.info("No held-out episode has actions and all inputs, so there is no open-loop error.")
        return {}
    plots, shown = Path(cfg.run_dir) / "open_loop", usable(data.demonstrations())
    result = evaluate_open_loop(policy, episodes, shown, cfg.eval.videos, plots)
    run_log.log_metrics({"eval/action_error": result["action_error"]}, step)
    _say(open_loop_lines(result))
    for plot in result["plots"][:1]:
        picture: Any = cv2.imread(plot)
        run_log.log_image("eval/open_loop", picture[..., ::-1], step)
        log.info("Action plot:   %s", plot)
    return result


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        log.info("%s", line)
