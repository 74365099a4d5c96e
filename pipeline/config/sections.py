"""Reading the config: as typed sections, as plain values, and as the command line gave it."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from omegaconf import MISSING, DictConfig, OmegaConf

from trackpolicy.common.errors import InputError

T = TypeVar("T")

_NETWORKS = "trackpolicy.policy.networks"


def read(kind: type[T], cfg: DictConfig, **given: Any) -> T:
    """The dataclass `kind`, with each field that is not `given` taken from the key of its name.

    A dataclass among the fields is read in the same way: from the section of its name, or from
    these same keys if there is none.
    """
    keys = {*cfg.keys()}
    for each in (each for each in fields(kind) if each.name not in given):  # type: ignore[arg-type]
        if isinstance(each.type, type) and is_dataclass(each.type):
            given[each.name] = read(each.type, cfg[each.name] if each.name in keys else cfg)
        elif each.name in keys:
            given[each.name] = plain(cfg[each.name])
    return kind(**given)


def plain(node: Any) -> Any:
    """A config node as resolved dictionaries and lists."""
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def network_config(cfg: DictConfig) -> dict[str, Any]:
    """The network's `_target_` and options. To predict tracks, the default has a counterpart."""
    network = plain(cfg.network)
    if cfg.policy.predicts == "tracks" and network["_target_"] == f"{_NETWORKS}.mlp.MlpNetwork":
        options = {key: network[key] for key in ("head", "encoder", "width")}
        return {"_target_": f"{_NETWORKS}.track_predictor.TrackPredictor", **options}
    return network


def environments(cfg: DictConfig) -> dict[str, dict[str, Any]]:
    """`task.env` under the name "", or its variants by their names in `eval.suite`."""
    if not (cfg.task.env and cfg.eval.episodes):
        return {}
    suite = {"": {}} if cfg.eval.suite is None else plain(cfg.eval.suite)
    if not (isinstance(suite, dict) and suite and all(type(v) is dict for v in suite.values())):
        raise InputError(
            "eval.suite gives keys of task.env by name, as in {far: {max_steps: 400}}."
        )
    variants = {str(name): plain(cfg.task.env) | keys for name, keys in suite.items()}
    for key in (key for env in variants.values() for key, value in env.items() if value == MISSING):
        raise InputError(f"task={cfg.task.name} needs a value for task.env.{key}. Give one.")
    return variants


def is_overridden(cfg: DictConfig, *keys: str) -> bool:
    """Whether the command line names one of these keys or groups, or anything within it."""
    return any(is_within(name, *keys) for name in overridden(cfg))


def overridden(cfg: DictConfig) -> dict[str, str]:
    """The command line's words, by the key or group that each names."""
    return {word.lstrip("+~").partition("=")[0]: word for word in cfg.command.overrides}


def is_within(name: str, *keys: str) -> bool:
    return any(f"{name}.".startswith(f"{key}.") for key in keys)
