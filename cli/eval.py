"""`trackpolicy eval`, and the evaluation that ends a training run."""

import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from trackpolicy.cli.config import as_path, build, plain, run_with_hydra
from trackpolicy.cli.console import guarded
from trackpolicy.cli.loggers import RunLog
from trackpolicy.cli.trainer import on_gpu
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.files import write_json
from trackpolicy.evaluation.rollouts import evaluate
from trackpolicy.policy import load_policy
from trackpolicy.preprocess.prepare import preview_folder

log = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    return guarded(lambda: run_with_hydra(_command, "eval", argv))


def _command(cfg: DictConfig) -> int:
    if cfg.run_dir is None or not cfg.task.env:
        raise InputError("Give a run and a task that has an environment: task=pusht run_dir=DIR.")
    _print_result(_roll_out(cfg, as_path(cfg.run_dir), allow_targets=[]))
    return 0


def evaluate_run(cfg: DictConfig, run_log: RunLog, step: int) -> None:
    """Roll out the policy that a run has just exported, and say where everything is."""
    run_dir = Path(cfg.run_dir)
    if cfg.task.env and cfg.eval.episodes:
        targets = [
            part["_target_"] for part in plain(cfg.policy).values() if isinstance(part, dict)
        ]
        result = _roll_out(cfg, run_dir, targets)
        run_log.log_metrics({f"eval/{key}": result[key] for key in ("score", "success_rate")}, step)
        run_log.log_videos("eval/rollout", [Path(video) for video in result["videos"]], step)
        _print_result(result)
    previews = sorted(preview_folder(Path(cfg.store), cfg.tracks.name or "").glob("*.mp4"))
    if previews:
        run_log.log_videos("tracks/preview", previews[:1], step)
        log.info("Track preview: %s", previews[0])
    log.info("Policy:        %s", run_dir / "policy")


def _roll_out(cfg: DictConfig, run_dir: Path, allow_targets: list[str]) -> dict[str, Any]:
    device = "cuda" if on_gpu(cfg) else "cpu"
    policy = load_policy(run_dir / "policy", device, allow_targets=allow_targets)
    videos = run_dir / "rollouts"
    result = evaluate(policy, lambda: build(cfg.task.env), **plain(cfg.eval), video_dir=videos)
    write_json(run_dir / "eval.json", result)
    return result


def _print_result(result: dict[str, Any]) -> None:
    interval = result["score_ci95"]
    spread = f" (95%: {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
    low, high = result["success_rate_ci95"]
    log.info(
        f"Score {result['score']:.3f}{spread}, success {result['success_rate']:.0%} "
        f"(95%: {low:.0%} to {high:.0%}), over {result['episodes']} unseen starts"
    )
    if result["videos"]:
        log.info("Rollout video: %s", result["videos"][0])
