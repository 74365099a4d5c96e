"""The evaluation stage: at the end of a training run, or again later."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from trackpolicy.configs.schema import EvalConfig
from trackpolicy.datasets.loading.rates import rate_of, stride_of
from trackpolicy.datasets.spec.fields import ACTION
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.evaluation.open_loop import evaluate_open_loop
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.evaluation.rollouts import evaluate, pooled
from trackpolicy.evaluation.verdict import open_loop_lines, verdict, verdict_lines
from trackpolicy.pipeline.devices import TrainerConfig, on_gpu
from trackpolicy.pipeline.loggers import RunLog
from trackpolicy.pipeline.results import keep_result, write_result
from trackpolicy.pipeline.run_record import RunRecord
from trackpolicy.pipeline.targets import Target, build
from trackpolicy.policy import Policy, load_policy
from trackpolicy.policy.deploy.export import write_verdict

log = logging.getLogger(__name__)

_COMPARED = 100  # training episodes, at most


@dataclass(frozen=True)
class EvaluationConfig:
    run_dir: str
    eval: EvalConfig
    trainer: TrainerConfig
    environments: dict[str, Target]  # by name in the suite; none without rollouts
    changes: dict[str, Any] = field(default_factory=dict)  # from the run's own settings


@dataclass(frozen=True)
class RunEpisodes:
    """A run's episodes. Only an open-loop evaluation needs its store."""

    run: RunRecord | None  # None if its checkpoint is gone
    path: Path
    other: Path | None  # a store to score instead
    store: EpisodeStore | None  # as training saw it; None if it has gone

    def held_out(self) -> list[ResampledEpisode]:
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

    def demonstrations(self) -> list[ResampledEpisode]:
        """A sample of the training episodes, unless their store has gone."""
        if not (self.run and self.store):
            return []
        ids = self.run.splits[0].train
        return self._recorded(self.store, {*ids[:: math.ceil(len(ids) / _COMPARED)]})

    def _recorded(self, store: EpisodeStore, ids: set[str]) -> list[ResampledEpisode]:
        assert self.run
        data, rate = self.run.settings["data"], self.run.spec.fps
        fps = rate * data["stride"] if rate and rate_of(store) else None
        stride = stride_of(store, fps, data["stride"])
        return [
            ResampledEpisode(store.episode(r), data["aliases"], stride)
            for r in store.records
            if r.id in ids
        ]


def evaluate_policy(
    config: EvaluationConfig,
    folder: Path,
    allow_targets: list[str],
    data: RunEpisodes,
    run_log: RunLog,
    step: int,
) -> dict[str, Any]:
    """Write eval.json and return its content, which is empty if there was nothing to do."""
    device = "cuda" if on_gpu(config.trainer) else "cpu"
    policy = load_policy(folder, device, allow_targets=allow_targets)
    kept = keep_result(Path(config.run_dir))
    result: dict[str, Any] = {"score": None, "success_rate": None, "episodes": 0}
    result["held_out"] = data.run.splits[0].val if data.run else []
    if config.environments:
        result |= _closed_loop(config, policy, run_log, step)
    wanted = not config.environments if config.eval.open_loop is None else config.eval.open_loop
    if wanted and (errors := _open_loop(config, policy, data, run_log, step)):
        result |= {"open_loop": errors} | ({"held_out": errors["episodes"]} if data.other else {})
    if not (result["episodes"] or "open_loop" in result):
        _say(verdict_lines(None))
        return {}
    result["verdict"] = verdict(result)
    result |= {"overrides": config.changes} if config.changes else {}
    write_result(Path(config.run_dir), result, kept)
    write_verdict(folder, result["verdict"])
    _say(verdict_lines(result["verdict"]))
    return result


def _closed_loop(
    config: EvaluationConfig, policy: Policy, run_log: RunLog, step: int
) -> dict[str, Any]:
    """With a suite, the figures are of all its episodes together, and `suite` has each part's."""
    keys = ("episodes", "first_seed", "batch_size", "videos", "stop_at_success", "workers")
    options, parts = {key: getattr(config.eval, key) for key in keys}, {}
    policy = policy.clone()
    if policy.limits.observations == "error":  # which would end the whole batch
        policy.limits.observations, options["stop_at_fault"] = "warn", True
    for name, env in config.environments.items():
        videos = Path(config.run_dir) / "rollouts" / name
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
    config: EvaluationConfig, policy: Policy, data: RunEpisodes, run_log: RunLog, step: int
) -> dict[str, Any]:
    def usable(episodes: list[ResampledEpisode]) -> list[ResampledEpisode]:
        return [each for each in episodes if all(map(each.has, (ACTION, *policy.inputs)))]

    if not (episodes := usable(data.held_out())[: config.eval.episodes or None]):
        log.info("No held-out episode has actions and all inputs, so there is no open-loop error.")
        return {}
    plots, shown = Path(config.run_dir) / "open_loop", usable(data.demonstrations())
    result = evaluate_open_loop(policy, episodes, shown, config.eval.videos, plots)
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
