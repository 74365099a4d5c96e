"""The defaults that follow from other settings: source, store, track set and run folder."""

import re
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from trackpolicy.cli.config import as_path
from trackpolicy.cli.source import has_source, open_ingester
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.files import user_cache
from trackpolicy.datasets.hashing import stable_hash
from trackpolicy.datasets.store.store import recorded_ingest, require_store

_OUTPUTS = Path("outputs")
_MAX_LABEL = 60


def settle_data(cfg: DictConfig, adds_tracks: bool) -> None:
    """Fill in `source`, `store` and `tracks.name`.

    `adds_tracks` says whether this command tracks a store that comes without its source.
    """
    if cfg.source is not None and cfg.task.embedded:
        raise InputError(f"task={cfg.task.name} makes its own data. Use task=custom with source=.")
    if not has_source(cfg) and cfg.task.download and not _is_foreign_store(cfg.store):
        from trackpolicy.datasets.sources.download import fetch_archive

        cfg.source = str(fetch_archive(**cfg.task.download))
    if cfg.store is None and not has_source(cfg):
        raise InputError(f"task={cfg.task.name} needs data. Add source=PATH, or store=DIR.")
    cfg.source = None if cfg.source is None else str(cfg.source)
    cfg.store = str(as_path(cfg.store if cfg.store is not None else _default_store(cfg)))
    if not has_source(cfg):
        require_store(Path(cfg.store))
    if cfg.source and as_path(cfg.store).is_relative_to(as_path(cfg.source)):
        raise InputError(
            f"The store {cfg.store} lies inside the source, which is never written to. "
            "Give a store= elsewhere."
        )

    hydra = HydraConfig.get()
    chosen = any(override.startswith("tracker=") for override in hydra.overrides.task)
    if cfg.tracks.name is not None:
        cfg.tracks.name = str(cfg.tracks.name)
        if not re.fullmatch(r"\w[\w.+-]*", cfg.tracks.name):
            raise InputError(
                f"tracks.name={cfg.tracks.name}: use letters, digits and _ . + - only."
            )
    elif cfg.tracker._target_ and (has_source(cfg) or adds_tracks or chosen):
        cfg.tracks.name = hydra.runtime.choices["tracker"]


def settle_run(cfg: DictConfig) -> None:
    """Fill in `run_dir`, and give the jobs of a sweep one W&B group."""
    hydra = HydraConfig.get()
    overrides = sorted(o for o in hydra.overrides.task if not o.startswith("run_dir="))
    words = [o for o in overrides if "/" not in o and not o.startswith("task=")]
    label = re.sub(r"[^\w.]+", "-", "_".join([cfg.task.name, *words]))[:_MAX_LABEL]
    name = f"{label}-{stable_hash(overrides)[:8]}"
    if cfg.run_dir is None:
        cfg.run_dir = str(_OUTPUTS / "runs" / name)
    elif hydra.mode == RunMode.MULTIRUN:
        cfg.run_dir = f"{cfg.run_dir}/{name}"
    cfg.run_dir = str(as_path(cfg.run_dir))
    if hydra.mode == RunMode.MULTIRUN and cfg.logger.kind == "wandb" and not cfg.logger.group:
        cfg.logger.group = f"{cfg.task.name}-{Path(hydra.runtime.output_dir).parent.name}"


def _is_foreign_store(store: object) -> bool:
    """Whether `store` exists and came from something other than a download."""
    recorded = None if store is None else recorded_ingest(as_path(store))
    return bool(recorded and not Path(recorded["source"]).is_relative_to(user_cache().resolve()))


def _default_store(cfg: DictConfig) -> Path:
    ingester = open_ingester(cfg)
    identity = stable_hash(ingester.location, ingester.settings())
    name = re.sub(r"[^\w.]+", "-", Path(ingester.location).name)
    return _OUTPUTS / "stores" / f"{name}-{identity[:8]}"
