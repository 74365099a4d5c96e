"""A finished run under the overrides of `trackpolicy eval`. Each is applied, or refused."""

import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import as_path
from trackpolicy.datasets.store import EpisodeStore, is_store
from trackpolicy.pipeline.assembly import ModelConfig, assemble
from trackpolicy.pipeline.config.checks import check_training_config
from trackpolicy.pipeline.config.chunks import check_chunks, settle_chunks
from trackpolicy.pipeline.config.compose import whole_config
from trackpolicy.pipeline.config.records import SAMPLING_KEYS
from trackpolicy.pipeline.config.sections import (
    environments,
    is_within,
    network_config,
    overridden,
    plain,
    read,
)
from trackpolicy.pipeline.evaluation import EvaluationConfig, RunEpisodes, evaluate_policy
from trackpolicy.pipeline.exporting import export_policy
from trackpolicy.pipeline.loggers import RunLog
from trackpolicy.pipeline.run_folder import read_run_config
from trackpolicy.pipeline.run_record import RunRecord, load_average, read_checkpoint
from trackpolicy.pipeline.source import DataSource
from trackpolicy.policy.deploy.export import require_allowed, targets_in
from trackpolicy.policy.deploy.limits import ACTING_KEYS

log = logging.getLogger(__name__)

_EVALUATION = ("run_dir", "store", "eval", "task", "experiment", "trainer.accelerator")
_ACTING = (
    *(f"policy.{key}" for key in (*ACTING_KEYS, "action_seconds")),
    *(f"policy.head.{key}" for key in SAMPLING_KEYS),
)
_OWN_ENVIRONMENTS = (
    "trackpolicy.demo.scene.DemoScene",
    *(
        f"trackpolicy.evaluation.{name}"
        for name in (
            "mapped.MappedEnv",
            "pusht.PushT",
            "metaworld.MetaWorld",
            "cubes.Cubes",
            "so100.So100",
        )
    ),
)
_GROUPS = {  # and the key that shows which choice a run made
    "policy": "policy.head._target_",
    "encoder": "policy.encoder._target_",
    "network": "network._target_",
    "tracker": "tracker._target_",
    "finder": "finder._target_",
    "logger": "logger.kind",
}


class TrainedRun:
    """`changes` are the keys in which this evaluation differs from the run's own."""

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg, self.folder = cfg, Path(cfg.run_dir)
        if not (self.folder / "config.yaml").exists():
            raise InputError(
                f"run_dir={self.folder} is not a training run. Give the folder of one."
            )
        self.trained = trained = whole_config(read_run_config(self.folder / "config.yaml"))
        self.changes: dict[str, Any] = {}
        words, own_words = overridden(cfg), OmegaConf.select(trained, "command.overrides") or ()
        for key, word in words.items():
            value, own = (_value(config, _GROUPS.get(key, key)) for config in (cfg, trained))
            if key in ("run_dir", "task", "experiment") or value == own:
                continue
            if is_within(key, *_EVALUATION, *_ACTING):
                self.changes[key] = value
            elif word not in own_words:
                raise InputError(
                    f"{word} cannot change a trained policy, and this run had {own}. Leave it out, "
                    "or train again. Evaluation takes store, checkpoint, task, eval.*, "
                    f"{', '.join(_ACTING)}."
                )
        if not words.keys() & {"task", "experiment"}:
            cfg.task.env = trained.task.env
            for key in (key for key in self.changes if is_within(key, "task.env")):
                OmegaConf.update(cfg, key, self.changes[key], merge=False, force_add=True)
            if "eval.stop_at_success" not in words:
                cfg.eval.stop_at_success = trained.eval.stop_at_success
            if cfg.eval.episodes:
                self._require_allowed_environment([*words])

    def stores(self) -> list[Path]:
        own, *others = (entry.store for entry in read(DataSource, self.trained).stores)
        return [as_path(self.cfg.store or own), *others]

    def evaluate(self) -> dict[str, Any]:
        """The environment and the store are the run's own, unless the command line names others."""
        cfg, folder, own = self.cfg, self._export(), Path(self.trained.store)
        other = as_path(cfg.store) if "store" in self.changes else None
        if cfg.eval.open_loop is None:
            cfg.eval.open_loop = bool(other or not cfg.task.env)
        run = RunRecord.of(read_checkpoint(self.checkpoint)) if self.checkpoint.exists() else None
        episodes = RunEpisodes(run, own, other, EpisodeStore(own) if is_store(own) else None)
        config = read(EvaluationConfig, cfg, environments=environments(cfg), changes=self.changes)
        allowed = config.eval.allow_targets
        if metrics := evaluate_policy(config, folder, allowed, episodes, RunLog(), 0):
            return metrics
        raise InputError("The run has neither an environment nor held-out episodes to evaluate on.")

    def _require_allowed_environment(self, given: list[str]) -> None:
        """The run's config names it, and Gymnasium imports the module in an id."""
        env = plain(self.cfg.task.env)
        if isinstance(env, dict):
            env = {k: v for k, v in env.items() if f"task.env.{k}" not in given}
        modules = [name.partition(":")[0] for name in [str((env or {}).get("id"))] if ":" in name]
        allowed = [*_OWN_ENVIRONMENTS, *plain(self.cfg.eval.allow_targets)]
        for target in (each for each in (*targets_in(env), *modules) if each not in allowed):
            raise InputError(
                f"The run {self.folder} would import {target}, which is not one of trackpolicy's "
                f"environments. If you trust it, add 'eval.allow_targets=[{target}]'."
            )

    @property
    def checkpoint(self) -> Path:
        name = self.cfg.eval.checkpoint or "last"
        own = self.folder / f"{name.removesuffix('.ckpt')}.ckpt"
        return own if name.removesuffix(".ckpt") in ("best", "last") else as_path(name)

    def _export(self) -> Path:
        """The run's export, or another one if the weights or the way of acting are to differ."""
        acting = {key: value for key, value in self.changes.items() if is_within(key, *_ACTING)}
        if not (acting or self.cfg.eval.checkpoint):
            return self.folder / "policy"
        if not self.checkpoint.exists():
            raise InputError(
                f"There is no checkpoint {self.checkpoint}. Give checkpoint=last, or a file. "
                "Only a run with validation episodes has a best one."
            )
        cfg = self._acting_config(acting)
        model = read(ModelConfig, cfg, network=network_config(cfg))
        require_allowed(self.folder, model.targets, plain(self.cfg.eval.allow_targets))
        checkpoint = read_checkpoint(self.checkpoint)
        data, export, warping = assemble(model, RunRecord.of(checkpoint))
        load_average(export.network, checkpoint, self.checkpoint)
        export_policy(folder := self.folder / "evaluated_policy", export, data, warping)
        log.info(f"Exported step {checkpoint['global_step']} of {self.checkpoint} to {folder}")
        return folder

    def _acting_config(self, acting: dict[str, Any]) -> DictConfig:
        cfg = self.trained.copy()
        cfg.command = {"overrides": [overridden(self.cfg)[key] for key in acting]}
        # Only the store is read, so no reader is built and no list of exclusions is written.
        cfg.eval.episodes, cfg.source, cfg.exclude, cfg.task.embedded = 0, None, None, False
        if not Path(cfg.store).exists() and self.cfg.store:  # it has moved
            cfg.store = str(as_path(self.cfg.store))
        for key, value in acting.items():
            OmegaConf.update(cfg, key, value)
            if key.startswith("policy.head.") and "head" in cfg.network:
                OmegaConf.update(cfg, key.replace("policy.", "network."), value)
        check_training_config(cfg)
        settle_chunks(cfg)
        check_chunks(cfg)
        return cfg


def _value(cfg: DictConfig, key: str) -> Any:
    value = plain(OmegaConf.select(cfg, key))
    return str(as_path(value)) if value and key in ("store", "source") else value
