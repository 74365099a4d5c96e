"""Builds the mapped source that a config describes."""

import logging

from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.exclusions import pin_entries, read_entries, read_exclusion_file
from trackpolicy.datasets.sources import apply_mapping
from trackpolicy.datasets.sources.listing import listing_of
from trackpolicy.datasets.store import EpisodeStore, is_store
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.pipeline.config import as_path, build, plain
from trackpolicy.preprocess.ingest import Ingester

log = logging.getLogger(__name__)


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
    """Today's ids of the episodes that `exclude=` lists."""
    if not cfg.exclude or not (written := read_exclusion_file(file := as_path(cfg.exclude))):
        return set()
    paths = [as_path(path) for path in (cfg.store, *(each["store"] for each in cfg.data.mix))]
    stores = [EpisodeStore(path) for path in paths if is_store(path)]
    ingester = open_ingester(cfg)
    listing = listing_of(ingester.source) if ingester else stores[0].listing()
    entries = read_entries(file, lambda: listing)
    known = {*listing.stamps, *(name for store in stores for name in store.index.records)}
    if unknown := [name for name, entry in entries.items() if name not in known and not entry.pin]:
        message = (
            f"{file} names {len(unknown)} episodes that the data does not have, such as "
            f"{unknown[0]!r}. {suggest(unknown[0], sorted(known))}"
        )
        if len(unknown) == len(written):
            raise InputError(message)
        log.warning(message)
    if not (cfg.dry_run or (cfg.source and file.is_relative_to(as_path(cfg.source)))):
        pin_entries(file, lambda: listing)
    return set(entries)
