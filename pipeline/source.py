"""Builds the mapped source that a config describes."""

from collections.abc import Collection
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import suggest
from trackpolicy.datasets.exclusions import (
    exclusion_file,
    pin_entries,
    read_entries,
    read_exclusion_file,
    unpinned_ids,
)
from trackpolicy.datasets.sources import apply_mapping
from trackpolicy.datasets.sources.listing import listing_of
from trackpolicy.datasets.store import EpisodeStore, is_store
from trackpolicy.datasets.store.encoding import FrameEncoder
from trackpolicy.pipeline.config import as_path, build, plain
from trackpolicy.preprocess.ingest import Ingester
from trackpolicy.tools.trash import trash_folder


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
    """Today's ids of the episodes that `exclude=` lists, once every exclusion list is checked."""
    _check_own_lists(cfg)
    if not cfg.exclude or not read_exclusion_file(file := as_path(cfg.exclude)):
        return set()
    paths = [as_path(path) for path in (cfg.store, *(each["store"] for each in cfg.data.mix))]
    stores = [EpisodeStore(path) for path in paths if is_store(path)]
    ingester = open_ingester(cfg)
    listing = listing_of(ingester.source) if ingester else stores[0].listing()
    entries = read_entries(file, lambda: listing)
    known = {*listing.stamps, *(name for store in stores for name in store.index.records)}
    _require_known(file, known)
    if not (cfg.dry_run or (cfg.source and file.is_relative_to(as_path(cfg.source)))):
        pin_entries(file, lambda: listing)
    return set(entries)


def _check_own_lists(cfg: DictConfig) -> None:
    """The lists beside the source and in the store may have been edited by hand."""
    files = [exclusion_file(as_path(path)) for path in (cfg.source, cfg.store) if path]
    if not (files := [file for file in files if unpinned_ids(file)]):
        return
    known = {*EpisodeStore(cfg.store).index.records} if is_store(cfg.store) else set()
    if ingester := open_ingester(cfg):
        known |= listing_of(ingester.source).stamps.keys()
    if cfg.source:  # an id is its file's path, with or without the suffix
        trash = trash_folder(as_path(cfg.source))
        moved = [file.relative_to(trash) for file in trash.rglob("*")]
        known |= {name.as_posix() for file in moved for name in (file, file.with_suffix(""))}
    for file in files:
        _require_known(file, known)


def _require_known(file: Path, known: Collection[str]) -> None:
    if unknown := [name for name in unpinned_ids(file) if name not in known]:
        raise InputError(
            f"{file} names {len(unknown)} episodes that the data does not have. Correct or remove "
            f"them, beginning with {unknown[0]!r}. {suggest(unknown[0], sorted(known))}"
        )
