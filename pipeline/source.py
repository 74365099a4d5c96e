"""Builds the mapped source that a config describes."""

from omegaconf import DictConfig, OmegaConf

from trackpolicy.datasets.exclusions import read_exclusion_file
from trackpolicy.datasets.sources import apply_mapping
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.pipeline.config import as_path, build, plain
from trackpolicy.preprocess.ingest import Ingester


def has_source(cfg: DictConfig) -> bool:
    """False when `store=` is all there is."""
    return cfg.source is not None or cfg.task.embedded


def open_ingester(cfg: DictConfig) -> Ingester | None:
    if not has_source(cfg):
        return None
    reader = cfg.reader
    if cfg.task.embedded:
        reader = OmegaConf.create(
            {key: item for key, item in plain(reader).items() if key != "path"}
        )
    mapping = {key: value for key, value in plain(cfg.mapping).items() if value is not None}
    location = str(as_path(cfg.source)) if cfg.source else cfg.task.name
    source = apply_mapping(build(reader), **mapping)
    return Ingester(source, FrameEncoder(**plain(cfg.ingest)), location)


def excluded_by_config(cfg: DictConfig) -> set[str]:
    return set(read_exclusion_file(as_path(cfg.exclude))) if cfg.exclude else set()
