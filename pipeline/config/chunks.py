"""Chunks that are given in seconds, as steps at the data's rate."""

import logging

from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.rates import rate_of
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.pipeline.config.sections import is_overridden

log = logging.getLogger(__name__)


def settle_chunks(cfg: DictConfig) -> None:
    """Set `data.horizon` and `policy.n_action_steps`, unless the command line gives them."""
    horizon = _seconds(cfg, "data", "horizon_seconds", "horizon")
    executed = _seconds(cfg, "policy", "action_seconds", "n_action_steps")
    if cfg.policy.predicts != "actions" or not (horizon or executed):
        return
    past = cfg.data.n_obs_steps - 1
    if fps := cfg.data.fps or rate_of(EpisodeStore(cfg.store)):
        fps /= cfg.data.stride
        if horizon:
            cfg.data.horizon = past + max(1, round(horizon * fps))
        if executed:
            cfg.policy.n_action_steps = min(max(1, round(executed * fps)), cfg.data.horizon - past)
    elif is_overridden(cfg, "data.horizon_seconds", "policy.action_seconds"):
        raise InputError("The data states no rate to turn seconds into steps. Give mapping.fps.")
    ahead, steps = cfg.data.horizon - past, cfg.policy.n_action_steps
    check_chunks(cfg)
    rate = f", at {fps:g} a second" if fps else ", as the data states no rate"
    log.info(f"Chunks: {ahead} steps predicted and {steps} executed{rate}")


def check_chunks(cfg: DictConfig) -> None:
    ahead = cfg.data.horizon - cfg.data.n_obs_steps + 1
    if cfg.policy.n_action_steps > ahead:
        raise InputError(
            f"policy.n_action_steps={cfg.policy.n_action_steps}, but a window has only {ahead} "
            "actions from now on. Lower it, or raise data.horizon."
        )


def _seconds(cfg: DictConfig, section: str, seconds: str, steps: str) -> float | None:
    if cfg[section][seconds] is not None and is_overridden(cfg, f"{section}.{steps}"):
        if is_overridden(cfg, f"{section}.{seconds}"):
            raise InputError(f"Give {section}.{seconds} or {section}.{steps}, and not both.")
        cfg[section][seconds] = None
    return cfg[section][seconds]
