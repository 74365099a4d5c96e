"""Mistakes in a config that are cheap to find before any work starts. Hydra checks the types."""

from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.errors import InputError
from trackpolicy.pipeline.config.chunks import check_chunks
from trackpolicy.pipeline.config.compose import default_config
from trackpolicy.pipeline.config.sections import environments, is_overridden, plain
from trackpolicy.pipeline.targets import build

_AT_LEAST = {
    0: (
        *("seed", "data.n_latency_steps", "data.val_batches", "data.endings.steps"),
        *("policy.guide_grid", "policy.track_weight", "policy.object_jitter", "policy.ensembling"),
        *("optimizer.lr", "optimizer.weight_decay", "optimizer.warmup_steps"),
        *("optimizer.ema_decay", "trainer.max_steps", "checkpoint.every_n_steps", "eval.episodes"),
        *("eval.workers", "data.synthesis.blend", "data.synthesis.perturb"),
        *("data.synthesis.detour", "data.synthesis.route_gap"),
        *("policy.limits.margin", "policy.limits.step", "policy.limits.blend"),
        *("data.horizon_seconds", "policy.action_seconds"),
    ),
    1: (
        *("data.batch_size", "data.n_obs_steps", "data.horizon", "data.stride"),
        *("data.endings.repeats", "policy.n_action_steps", "trainer.accumulate_grad_batches"),
        *("trainer.val_check_interval", "trainer.log_every_n_steps", "eval.batch_size"),
        *("data.auto_size", "policy.crop_cm"),
    ),
}
_CHOICES = {
    "policy.predicts": ("actions", "tracks"),
    "policy.tracks": ("auto", "auxiliary", "guided", "none"),
    "policy.limits.observations": ("warn", "error", "ignore"),
}
_LIMITS = [f"policy.limits.{key}" for key in ("margin", "step", "snap", "blend", "observations")]
_NETWORK_KEYS = (
    *("head", "encoder", "width", "guide_grid", "tokens", "origin", "object", "object_jitter"),
    *("detector", "point_encoder", "subtract_background", "crop_cm"),
)


def check_training_config(cfg: DictConfig) -> None:
    for least, keys in _AT_LEAST.items():
        for key in keys:
            if (value := OmegaConf.select(cfg, key)) is not None and value < least:
                raise InputError(f"{key}={value}: give {least} or more.")
    for key, choices in _CHOICES.items():
        if (value := OmegaConf.select(cfg, key)) not in choices:
            raise InputError(f"{key}={value} is unknown. Use: {', '.join(choices)}.")
    if cfg.eval.checkpoint:
        raise InputError(
            "Training evaluates its last weights. Give checkpoint= to `trackpolicy eval`."
        )
    if cfg.shard is not None:
        raise InputError(
            "shard= prepares only part of a store. Use it with `trackpolicy preprocess`."
        )
    if cfg.policy.predicts == "actions":
        _check_network(cfg)
        _check_acting(cfg)


def _check_network(cfg: DictConfig) -> None:
    """Refuse a setting that the chosen network would not read."""
    file, defaults = str(OmegaConf.to_container(cfg.network)), default_config()["policy"]
    for key in _NETWORK_KEYS:
        if key in ("head", "encoder"):  # a group gives each a value in every run
            is_set = is_overridden(cfg, f"policy.{key}") or any(
                word.startswith(f"{'policy' if key == 'head' else key}=")
                for word in cfg.command.overrides
            )
        else:
            is_set = plain(cfg.policy[key]) != defaults[key]
        if is_set and key not in cfg.network and f"${{policy.{key}" not in file:
            raise InputError(
                f"The network {cfg.network._target_} does not read policy.{key}, which this run "
                "sets. Leave it at its default, or choose another network."
            )


def _check_acting(cfg: DictConfig) -> None:
    if (cfg.policy.tracks == "guided") != (cfg.policy.predictor is not None):
        raise InputError(
            "policy.tracks=guided and policy.predictor=RUN_DIR/policy go together. "
            "A run with policy=track_predictor makes that folder."
        )
    if cfg.videos and cfg.policy.tracks in ("none", "guided"):
        raise InputError(f"policy.tracks={cfg.policy.tracks} has no use for videos=. Give auto.")
    if not (cfg.data.horizon_seconds or cfg.policy.action_seconds):
        check_chunks(cfg)
    if not cfg.policy.limits.enabled and is_overridden(cfg, *_LIMITS):
        raise InputError("The limits are off. Give policy.limits.enabled=true to set one.")
    for env in () if cfg.dry_run else environments(cfg).values():
        build(env).close()  # a missing simulator should not wait for the end of training
