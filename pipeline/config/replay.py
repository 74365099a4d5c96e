"""Whether a run replays its warped demonstrations, or has been asked for a network."""

import logging

from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.pipeline.config.records import is_usual
from trackpolicy.pipeline.config.sections import is_overridden, is_within, overridden
from trackpolicy.policy.deploy.limits import ACTING_KEYS

log = logging.getLogger(__name__)

_OF_NETWORKS = (
    *("policy", "network", "encoder", "optimizer", "augment", "normalize"),
    *("trainer.max_steps", "data.batch_size", "data.endings"),
)
_OF_BOTH = [f"policy.{key}" for key in (*ACTING_KEYS, "action_seconds", "language", "replay")]
_OFTEN_IN_FILES = ("trainer.max_steps", "optimizer.lr", "policy.width", "policy.init")


def settle_replay(cfg: DictConfig) -> None:
    """A setting that only a network reads asks for one, and so it is never ignored."""
    if cfg.policy.replay:
        _ask_for_a_network(cfg)
    _check_robot(cfg)


def _check_robot(cfg: DictConfig) -> None:
    if is_overridden(cfg, "robot") and not (cfg.policy.replay and cfg.robot.urdf):
        raise InputError("robot.* needs robot.urdf=FILE and recipe=points, with no network.")
    if cfg.robot.urdf and not cfg.policy.replay:
        log.info("robot.urdf is not used, since a network learns the joints as they are")


def _ask_for_a_network(cfg: DictConfig) -> None:
    given = (key for key in overridden(cfg) if not is_within(key, *_OF_BOTH))
    asking = [key for key in given if is_within(key, *_OF_NETWORKS)]
    asking += [key for key in _OFTEN_IN_FILES if not is_usual(cfg, key, "points")]
    asking += ["policy.language"] * (cfg.policy.language not in (None, "auto", "words"))
    if asking and is_overridden(cfg, "policy.replay"):
        raise InputError(f"Replay trains no network, so it cannot use {asking[0]}. Leave one out.")
    if asking:
        cfg.policy.replay = False
        log.info(f"A network is trained, since {asking[0]} is set. By default the policy replays.")
    elif not cfg.data.synthesis.warp and is_overridden(cfg, "policy.replay"):
        raise InputError("policy.replay=true needs data.synthesis.warp=true, as in recipe=points.")
