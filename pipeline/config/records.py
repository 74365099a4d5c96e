"""What a run records of its config: in its checkpoints, and in a log that others can see."""

from functools import cache
from importlib.resources import files
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.errors import InputError
from trackpolicy.pipeline.config.compose import CONFIGS, default_config
from trackpolicy.pipeline.config.sections import is_overridden, network_config, plain
from trackpolicy.pipeline.privacy import HIDDEN, PATH_KEYS, LogConfig, without_paths
from trackpolicy.policy.deploy.limits import ACTING_KEYS

SAMPLING_KEYS = ("steps", "temperature")  # of a head; they may change after training

_SECTIONS = ("seed", "inputs", "data", "augment", "normalize", "policy", "optimizer")
_FREE_DATA_KEYS = ("batch_size", "workers", "augment_on_device", "val_batches", "horizon_seconds")


def is_usual(cfg: DictConfig, key: str, *recipes: str) -> bool:
    """Whether `key` has its default, or the value of one of these `recipes`."""
    usual = OmegaConf.select(_defaults(), key)
    others = (OmegaConf.select(_recipe(name), key, default=usual) for name in recipes)
    return OmegaConf.select(cfg, key) in (usual, *others)


@cache
def _defaults() -> DictConfig:
    return OmegaConf.create(default_config())


@cache
def _recipe(name: str) -> DictConfig:
    text = files(CONFIGS).joinpath(f"recipe/{name}.yaml").read_text("utf-8")
    return DictConfig(OmegaConf.create(text))


def keep_defaults(cfg: DictConfig, kept: dict[str, Any]) -> None:
    """A run goes on with the defaults that it began with, where the user has set nothing else."""
    for key, value in kept.items():
        is_group = isinstance(value, dict)  # whose default the schema does not have
        if (is_group or is_usual(cfg, key, "points", "pixels")) and not is_overridden(cfg, key):
            OmegaConf.update(cfg, key, value, merge=False, force_add=True)


def fixed_settings(cfg: DictConfig, ranks: int) -> dict[str, Any]:
    """What may not change within a run. Paths, workers, logging and the last step may."""
    settings = {section: plain(cfg[section]) for section in _SECTIONS}
    data, policy = settings["data"], settings["policy"]
    own = {k: v for k, v in network_config(cfg).items() if k not in policy or v != policy[k]}
    for key in _FREE_DATA_KEYS:
        del data[key]
    for key in (*ACTING_KEYS, "action_seconds", "replay"):
        del policy[key]
    for key in SAMPLING_KEYS:
        policy["head"].pop(key, None)
    data["mix"] = [entry | {"store": None} for entry in data["mix"]]
    batch = cfg.data.batch_size * ranks * cfg.trainer.accumulate_grad_batches
    return settings | {
        "network": own,
        "data.batch_size * ranks * trainer.accumulate_grad_batches": batch,
        "trainer.gradient_clip_val": cfg.trainer.gradient_clip_val,
    }


def log_config(cfg: DictConfig) -> LogConfig:
    options = plain(cfg.logger)
    footage, paths = (_asked(options, f"upload_{what}") for what in ("footage", "paths"))
    if (kind := options.pop("kind")) == "csv":  # which shows no config
        return LogConfig(kind, options, footage, paths, {})
    # Before they are resolved, since other keys repeat these, as reader.path does.
    hidden = {key: HIDDEN for key in PATH_KEYS if isinstance(cfg.get(key), str)}
    shown = plain(cfg) if paths else without_paths(plain(OmegaConf.merge(cfg, hidden)))
    if not paths:
        del shown["command"]
    return LogConfig(kind, options, footage, paths, shown)


def _asked(options: dict[str, Any], key: str) -> bool:
    """Takes `key` out of `options`. A text such as "no" must not count as consent."""
    if not isinstance(value := options.pop(key, False), bool):
        raise InputError(f"logger.{key}={value} is neither true nor false. Give one of them.")
    return value
