"""The evaluation stage: at the end of a training run, or again later."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import write_json
from trackpolicy.datasets.loading.training_data import rate_of, stride_of
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.evaluation.open_loop import HeldOut, evaluate_open_loop
from trackpolicy.evaluation.rollouts import evaluate, pooled
from trackpolicy.pipeline.checkpoints import RunRecord, read_checkpoint
from trackpolicy.pipeline.config import build, environments, plain
from trackpolicy.pipeline.loggers import RunLog
from trackpolicy.pipeline.preparation import previews
from trackpolicy.pipeline.revisiting import Revisited
from trackpolicy.pipeline.trainer import on_gpu
from trackpolicy.policy import Policy, load_policy
from trackpolicy.policy.deploy.export import targets_in

log = logging.getLogger(__name__)


def evaluate_again(cfg: DictConfig) -> dict[str, Any]:
    """The environment and the store are the run's own, unless the command line names others."""
    run = Revisited(cfg)
    is_other_store = "store" in run.changes

    def held_out() -> HeldOut | None:
        if not run.checkpoint.exists():
            return None
        record = RunRecord.of(read_checkpoint(run.checkpoint))
        return _held_out(record, EpisodeStore(cfg.store or run.trained.store), is_other_store)

    if is_other_store and cfg.eval.open_loop is None:
        cfg.eval.open_loop = True
    policy = _load(cfg, run.policy(), plain(cfg.eval.allow_targets))
    if not (metrics := _evaluate(cfg, policy, held_out, RunLog(), 0, run.changes)):
        raise InputError("The run has neither an environment nor held-out episodes to evaluate on.")
    return metrics


def evaluate_trained(
    cfg: DictConfig, run: RunRecord, store: EpisodeStore, run_log: RunLog, step: int
) -> dict[str, Any]:
    """Evaluate the policy that a run has just exported, and say where everything is."""
    metrics = {}
    if cfg.eval.episodes:
        policy = _load(cfg, Path(cfg.run_dir) / "policy", targets_in(plain(cfg)))
        metrics = _evaluate(cfg, policy, lambda: _held_out(run, store), run_log, step, {})
    for preview in previews(cfg)[:1]:
        run_log.log_videos("tracks/preview", [preview], step)
        log.info("Track preview: %s", preview)
    log.info("Policy:        %s", Path(cfg.run_dir) / "policy")
    return metrics


def _load(cfg: DictConfig, folder: Path, allow_targets: list[str]) -> Policy:
    return load_policy(folder, "cuda" if on_gpu(cfg) else "cpu", allow_targets=allow_targets)


def _evaluate(
    cfg: DictConfig,
    policy: Policy,
    held_out: Callable[[], HeldOut | None],
    run_log: RunLog,
    step: int,
    overrides: dict[str, Any],
) -> dict[str, Any]:
    """Write eval.json and return its content, which is empty if there was nothing to do."""
    result: dict[str, Any] = {"score": None, "success_rate": None, "episodes": 0}
    if cfg.task.env and cfg.eval.episodes:
        result |= _closed_loop(cfg, policy, run_log, step)
    wanted = not cfg.task.env if cfg.eval.open_loop is None else cfg.eval.open_loop
    if wanted and (data := held_out()) and (errors := _open_loop(cfg, policy, data, run_log, step)):
        result["open_loop"] = errors
    if not (result["episodes"] or "open_loop" in result):
        return {}
    result |= {"overrides": overrides} if overrides else {}
    write_json(Path(cfg.run_dir) / "eval.json", result)
    return result


def _held_out(run: RunRecord, store: EpisodeStore, is_other: bool = False) -> HeldOut:
    """The run's validation episodes, or all of another store's that it did not train on."""
    data, ids = run.settings["data"], set(run.splits[0].val)
    if is_other:
        trained = set(run.trained_on or run.splits[0].train)  # version 1 recorded only ids
        ids = {record.id for record in store.records if not {record.digest, record.id} & trained}
        if known := len(store) - len(ids):
            log.info(
                f"{known} of the store's {len(store)} episodes were trained on, and are left out"
            )
    fps = run.spec.fps * data["stride"] if run.spec.fps and rate_of(store) else None
    episodes = [store.episode(record) for record in store.records if record.id in ids]
    stride = stride_of(store, fps, data["stride"])
    return HeldOut(episodes, data["aliases"], stride, run.spec.actions.angles)


def _closed_loop(cfg: DictConfig, policy: Policy, run_log: RunLog, step: int) -> dict[str, Any]:
    """With a suite, the figures are of all its episodes together, and `suite` has each part's."""
    keys = ("episodes", "first_seed", "batch_size", "videos", "stop_at_success", "workers")
    options, parts = {key: cfg.eval[key] for key in keys}, {}
    policy = policy.another()
    policy.limits.observations = "ignore"  # a simulator has no loose cables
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
    if result["videos"]:
        log.info("Rollout video: %s", result["videos"][0])
    return result


def _open_loop(
    cfg: DictConfig, policy: Policy, data: HeldOut, run_log: RunLog, step: int
) -> dict[str, Any]:
    """On those episodes that have all of the policy's inputs."""
    needed = {data.aliases.get(key, key) for key in ("action", *policy.inputs)}
    episodes = [e for e in data.episodes if needed <= {*e.cameras, *e.keys, "instruction"}]
    if not (episodes := episodes[: cfg.eval.episodes or None]):
        log.info("No held-out episode has actions and all inputs, so there is no open-loop error.")
        return {}
    plots = Path(cfg.run_dir) / "open_loop"
    result = evaluate_open_loop(policy, replace(data, episodes=episodes), cfg.eval.videos, plots)
    run_log.log_metrics({"eval/action_error": result["action_error"]}, step)
    _describe_open_loop(result)
    for plot in result["plots"][:1]:
        picture: Any = cv2.imread(plot)
        run_log.log_image("eval/open_loop", picture[..., ::-1], step)
        log.info("Action plot:   %s", plot)
    return result


def _describe_open_loop(result: dict[str, Any]) -> None:
    episodes, idle = len(result["episodes"]), len(result["idle_dimensions"])
    log.info(f"Open-loop action error {result['action_error']:.4g} on {episodes} held-out episodes")
    lines = {
        f"in the {idle} dimensions that never move": result["idle_error"],
        "in the others": result["moving_error"] if idle else None,
        **{f"with {camera} black": error for camera, error in result["blanked_error"].items()},
        "of the mean action": result.get("mean_action_error"),
        "of holding the state": result.get("state_error"),
        "of holding the last recorded action, which no robot knows": result["holding_error"],
    }
    for text, error in lines.items():
        if error is not None:
            log.info(f"  {error:<9.4g} {text}")
    ours, theirs = (result["jumps"][whose]["largest"] for whose in ("policy", "recorded"))
    worst = max(ours, key=lambda name: ours[name] - theirs[name])
    log.info(f"Largest jump in {worst}: {ours[worst]:.4g}; recorded, {theirs[worst]:.4g}")
