"""`trackpolicy eval`, and the evaluation that ends a training run."""

import logging
from pathlib import Path
from typing import Any

import cv2
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from trackpolicy.cli.config import as_path, build, plain, run_with_hydra
from trackpolicy.cli.console import guarded
from trackpolicy.cli.loggers import RunLog
from trackpolicy.cli.trainer import on_gpu
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.files import write_json
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.evaluation.open_loop import Replay, evaluate_open_loop
from trackpolicy.evaluation.rollouts import evaluate
from trackpolicy.policy import Policy, load_policy
from trackpolicy.policy.checkpoints import read_checkpoint
from trackpolicy.policy.export import targets_in
from trackpolicy.preprocess.prepare import preview_folder

log = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    return guarded(lambda: run_with_hydra(_command, "eval", argv))


def _command(cfg: DictConfig) -> int:
    """The environment and the store are the run's own, unless the command line names others."""
    if cfg.run_dir is None or not (as_path(cfg.run_dir) / "config.yaml").exists():
        raise InputError(f"run_dir={cfg.run_dir} is not a training run. Give the folder of one.")
    cfg.run_dir = str(as_path(cfg.run_dir))
    trained: Any = OmegaConf.load(Path(cfg.run_dir) / "config.yaml")
    overrides = [override.lstrip("+") for override in HydraConfig.get().overrides.task]
    if not any(override.startswith(("task", "experiment")) for override in overrides):
        cfg.task = trained.task
    cfg.store, cfg.data = str(as_path(cfg.store or trained.store)), trained.data
    if not _evaluate(cfg, RunLog(), step=0, allow_targets=plain(cfg.eval.allow_targets)):
        raise InputError("The run has neither an environment nor held-out episodes to evaluate on.")
    return 0


def evaluate_run(cfg: DictConfig, run_log: RunLog, step: int) -> None:
    """Evaluate the policy that a run has just exported, and say where everything is."""
    if cfg.eval.episodes:
        _evaluate(cfg, run_log, step, allow_targets=list(targets_in(plain(cfg))))
    previews = sorted(preview_folder(Path(cfg.store), cfg.tracks.name or "").glob("*.mp4"))
    if previews:
        run_log.log_videos("tracks/preview", previews[:1], step)
        log.info("Track preview: %s", previews[0])
    log.info("Policy:        %s", Path(cfg.run_dir) / "policy")


def _evaluate(cfg: DictConfig, run_log: RunLog, step: int, allow_targets: list[str]) -> bool:
    """Write eval.json. False if there was nothing to evaluate on."""
    run_dir = Path(cfg.run_dir)
    device = "cuda" if on_gpu(cfg) else "cpu"
    policy = load_policy(run_dir / "policy", device, allow_targets=allow_targets)
    result: dict[str, Any] = {"score": None, "success_rate": None, "episodes": 0}
    if cfg.task.env and cfg.eval.episodes:
        result |= _closed_loop(cfg, policy, run_log, step)
    wanted = not cfg.task.env if cfg.eval.open_loop is None else cfg.eval.open_loop
    if wanted and (open_loop := _open_loop(cfg, policy, run_log, step)):
        result["open_loop"] = open_loop
    if evaluated := bool(result["episodes"] or "open_loop" in result):
        write_json(run_dir / "eval.json", result)
    return evaluated


def _closed_loop(cfg: DictConfig, policy: Policy, run_log: RunLog, step: int) -> dict[str, Any]:
    options = {key: cfg.eval[key] for key in ("episodes", "first_seed", "batch_size", "videos")}
    videos = Path(cfg.run_dir) / "rollouts"
    result = evaluate(policy, lambda: build(cfg.task.env), **options, video_dir=videos)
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


def _open_loop(cfg: DictConfig, policy: Policy, run_log: RunLog, step: int) -> dict[str, Any]:
    """On the episodes that the run held out and that have all of the policy's inputs."""
    run_dir = Path(cfg.run_dir)
    if not (run_dir / "last.ckpt").exists():
        return {}
    run = read_checkpoint(run_dir / "last.ckpt")["trackpolicy"]
    store, aliases = EpisodeStore(cfg.store), plain(cfg.data.aliases)
    held_out = set(run["splits"][0]["val"])
    needed = {aliases.get(key, key) for key in ("action", *policy.inputs)}
    candidates = [store.episode(record) for record in store.records if record.id in held_out]
    episodes = [e for e in candidates if needed <= {*e.cameras, *e.keys, "instruction"}]
    if not (episodes := episodes[: cfg.eval.episodes or None]):
        log.info("No held-out episode has actions and all inputs, so there is no open-loop error.")
        return {}
    rate = episodes[0].fps
    stride = round(rate / policy.fps) if rate and policy.fps else cfg.data.stride
    replay = Replay(aliases, stride, run["spec"]["actions"]["angles"])
    result = evaluate_open_loop(policy, episodes, replay, cfg.eval.videos, run_dir / "open_loop")
    run_log.log_metrics({"eval/action_error": result["action_error"]}, step)
    log.info(
        f"Open-loop action error {result['action_error']:.4g} on {len(episodes)} held-out "
        f"episodes; holding the last action gives {result['holding_error']:.4g}"
    )
    for plot in result["plots"][:1]:
        picture: Any = cv2.imread(plot)
        run_log.log_image("eval/open_loop", picture[..., ::-1], step)
        log.info("Action plot:   %s", plot)
    return result
