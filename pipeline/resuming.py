"""Whether a config may carry on the run that a checkpoint began."""

import inspect
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.errors import InputError
from trackpolicy.common.formats import differences, with_defaults
from trackpolicy.common.ranks import current_ranks
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.pipeline.checkpoints import RunRecord, read_checkpoint
from trackpolicy.pipeline.config import default_config, is_overridden, network_config, plain
from trackpolicy.policy.building import module_class
from trackpolicy.policy.deploy.export import ACTING_KEYS

_SECTIONS = ("seed", "inputs", "data", "augment", "normalize", "policy", "optimizer")
_FREE_DATA_KEYS = ("batch_size", "workers", "augment_on_device", "val_batches", "horizon_seconds")
SAMPLING_KEYS = ("steps", "temperature")  # of a head


def keep_defaults(cfg: DictConfig) -> None:
    """A run goes on with the defaults that it began with, where the user has set nothing else."""
    today = OmegaConf.create(default_config())
    record = read_checkpoint(Path(cfg.run_dir) / "last.ckpt")["trackpolicy"]
    for key, value in record["kept"].items():
        if not is_overridden(cfg, key) and OmegaConf.select(cfg, key) == OmegaConf.select(
            today, key
        ):
            OmegaConf.update(cfg, key, value)


def checkpoint_to_resume(cfg: DictConfig) -> dict[str, Any] | None:
    path = Path(cfg.run_dir) / "last.ckpt"
    if not path.exists():
        return None
    checkpoint = read_checkpoint(path)
    both = RunRecord.of(checkpoint).settings, fixed_settings(cfg)
    defaults = _option_defaults(both[1])
    if changes := differences(*(with_defaults(settings, defaults) for settings in both)):
        raise InputError(
            f"{path} was trained with other settings ({changes}). "
            "Restore them to resume, or give a new run_dir."
        )
    return checkpoint


def require_same_episodes(cfg: DictConfig, data: TrainingData) -> None:
    """For a run that has ended. It would otherwise seem to have learned from today's episodes."""
    then = {(n, name) for n, s in enumerate(data.splits) for name in (*s.train, *s.val)}
    now = {(n, name) for n, s in enumerate(data.fresh_splits()) for name in (*s.train, *s.val)}
    gone = {(n, name) for n, item in enumerate(data.mix) for name in item.departed} & then
    for changed, how in ((gone, "have left the source"), (now - then, "are new")):
        if changed:
            raise InputError(
                f"{cfg.run_dir} has finished, but {len(changed):,} episodes {how} since it began, "
                f"such as {max(changed)[1]}. To train on today's episodes, give a new run_dir, and "
                f"add policy.init={cfg.run_dir}/policy to start from these weights."
            )


def fixed_settings(cfg: DictConfig) -> dict[str, Any]:
    """What may not change within a run. Paths, workers, logging and the last step may."""
    settings = {section: plain(cfg[section]) for section in _SECTIONS}
    data, policy = settings["data"], settings["policy"]
    own = {k: v for k, v in network_config(cfg).items() if k not in policy or v != policy[k]}
    for key in _FREE_DATA_KEYS:
        del data[key]
    for key in (*ACTING_KEYS, "action_seconds"):
        del policy[key]
    for key in SAMPLING_KEYS:
        policy["head"].pop(key, None)
    data["mix"] = [entry | {"store": None} for entry in data["mix"]]
    batch = cfg.data.batch_size * current_ranks().size * cfg.trainer.accumulate_grad_batches
    return settings | {
        "network": own,
        "data.batch_size * ranks * trainer.accumulate_grad_batches": batch,
        "trainer.gradient_clip_val": cfg.trainer.gradient_clip_val,
    }


def _option_defaults(tree: dict[str, Any]) -> dict[str, Any]:
    """For each `_target_` in `tree`, the defaults of its constructor."""
    inner = {key: _option_defaults(one) for key, one in tree.items() if isinstance(one, dict)}
    if "_target_" not in tree:
        return inner
    options = inspect.signature(module_class(tree["_target_"])).parameters.values()
    return {each.name: each.default for each in options if each.default is not each.empty} | inner
