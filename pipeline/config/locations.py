"""The defaults that follow from other settings: source, store, track set and run folder."""

import re
from collections.abc import Mapping
from pathlib import Path

from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import as_path, user_cache
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.names import escape, suggest
from trackpolicy.common.urls import is_url, refuse_credentials
from trackpolicy.datasets.marker import is_store
from trackpolicy.datasets.recording import only_track_set
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.format import recorded_ingest, require_store
from trackpolicy.datasets.store.metadata import read_attributes
from trackpolicy.pipeline.config.records import keep_defaults
from trackpolicy.pipeline.config.sections import is_overridden, read
from trackpolicy.pipeline.privacy import PATH_KEYS
from trackpolicy.pipeline.source import DataSource
from trackpolicy.preprocess.ingest import Ingester

_OUTPUTS = Path("outputs")
_MAX_LABEL = 60
_REMOTE_KEYS = ("source", "corrections", "videos")
_AUXILIARY = ("policy.track_weight", "data.tracks")  # only that loss reads them, so they ask for it


def settle_data(cfg: DictConfig, adds_tracks: bool) -> Ingester | None:
    """Fill in `source`, `store` and `tracks.name`, and open the source if there is one.

    `adds_tracks` says whether this stage tracks a store that comes without its source.
    """
    _check_urls(cfg)
    if cfg.source is not None and cfg.task.embedded:
        raise InputError(f"task={cfg.task.name} makes its own data. Use task=custom with source=.")
    is_unasked = cfg.task.name == "demo" and not is_overridden(cfg, "task", "experiment", "reader")
    if (
        is_unasked
        and is_overridden(cfg, "store")
        and cfg.store
        and not is_store(as_path(cfg.store))
    ):
        store = as_path(cfg.store)
        others = [each.name for each in store.parent.glob("*") if is_store(each)]
        raise InputError(
            f"There is no store {store}. {suggest(store.name, others) if others else ''} To make "
            "one, add source=PATH, or task=demo for the demo scene."
        )
    lacks_source = cfg.source is None and not cfg.task.embedded
    if lacks_source and cfg.task.download and not _is_foreign_store(cfg.store):
        from trackpolicy.datasets.sources.download import fetch_archive

        cfg.source = str(fetch_archive(**cfg.task.download))
    for key in ("corrections", "videos"):
        if cfg[key] and cfg.source is None and not cfg.task.embedded:
            raise InputError(f"{key}= adds to the demonstrations. Give their source= too.")
    if ingester := read(DataSource, cfg).open():
        cfg.store = str(as_path(cfg.store or _default_store(ingester)))
    elif cfg.store is None:
        raise InputError(f"task={cfg.task.name} needs data. Add source=PATH, or store=DIR.")
    else:
        cfg.store = str(as_path(cfg.store))
        require_store(Path(cfg.store))
    if cfg.source and as_path(cfg.store).is_relative_to(as_path(cfg.source)):
        raise InputError(
            f"The store {cfg.store} lies inside the source, which is never written to. "
            "Give a store= elsewhere."
        )

    chosen = any(override.startswith("tracker=") for override in cfg.command.overrides)
    if cfg.tracks.name is not None:
        if not re.fullmatch(r"\w[\w.+-]*", cfg.tracks.name):
            raise InputError(
                f"tracks.name={cfg.tracks.name}: use letters, digits and _ . + - only."
            )
    elif cfg.tracker._target_ and (ingester or adds_tracks or chosen):
        cfg.tracks.name = cfg.command.tracker
    elif cfg.policy.tracks == "auto" and is_overridden(cfg, *_AUXILIARY) and not ingester:
        from trackpolicy.pipeline.data import tracker_sets

        made = tracker_sets(EpisodeStore(cfg.store))
        cfg.tracks.name = only_track_set(made) if made else None
    group = Path(cfg.store) / "track_sets" / escape(cfg.tracks.name or "")
    if cfg.tracker.get("precision") == "auto" and (group / "zarr.json").exists():
        # A set goes on in the precision that it began with.
        cfg.tracker.precision = read_attributes(group).get("tracker", {}).get("precision", "auto")
    return ingester


def settle_run(cfg: DictConfig) -> Path:
    """Fill in `run_dir` and return it. The jobs of a sweep get a folder each, and one W&B group."""
    if cfg.command.sweep and cfg.run_dir is not None and not is_url(cfg.run_dir):
        cfg.run_dir = str(_named_in(as_path(cfg.run_dir), cfg))
    cfg.run_dir = str(run_folder(cfg))
    if cfg.command.sweep and cfg.logger.kind == "wandb" and not cfg.logger.group:
        cfg.logger.group = f"{cfg.task.name}-{cfg.command.sweep}"
    if (last := Path(cfg.run_dir) / "last.ckpt").exists():
        from trackpolicy.pipeline.run_record import read_checkpoint

        keep_defaults(cfg, read_checkpoint(last)["trackpolicy"]["kept"])
    wants_tracks = cfg.policy.predicts == "tracks" or cfg.policy.tracks in ("auxiliary", "guided")
    if not (wants_tracks or is_overridden(cfg, "tracker", "tracks", "queries", *_AUXILIARY)):
        cfg.tracker = {"_target_": None}
    return Path(cfg.run_dir)


def run_folder(cfg: DictConfig) -> Path:
    _check_urls(cfg)
    return as_path(cfg.run_dir or _named_in(_OUTPUTS / "runs", cfg))


def _check_urls(cfg: DictConfig) -> None:
    """Before anything is written. Any other URL would be taken for a folder such as `s3:`."""
    mixed = [("data.mix", each.get("store")) for each in cfg.data.mix if isinstance(each, Mapping)]
    for key, value in [*((key, cfg.get(key)) for key in PATH_KEYS), *mixed]:
        if not is_url(value):
            continue
        refuse_credentials(str(value))
        if key not in _REMOTE_KEYS:
            raise InputError(
                f"{key} takes a local path, not {value}. Only {', '.join(_REMOTE_KEYS)} take URLs. "
                "To make a store from one, run `trackpolicy preprocess source=URL store=FOLDER`."
            )


def _named_in(folder: Path, cfg: DictConfig) -> Path:
    """The hash identifies a run. Its label begins with what a sweep varies."""
    overrides = sorted(o for o in cfg.command.overrides if not o.startswith("run_dir="))
    words = [o for o in overrides if "/" not in o and not o.startswith("task=")]
    words.sort(key=lambda word: word.partition("=")[0] not in cfg.command.get("swept", ()))
    label = re.sub(r"[^\w.]+", "-", "_".join([cfg.task.name, *words]))[:_MAX_LABEL]
    identity = stable_hash(overrides)[:8]
    return next(folder.glob(f"*-{identity}"), folder / f"{label}-{identity}")


def _is_foreign_store(store: object) -> bool:
    """Whether `store` exists and came from something other than a download."""
    recorded = None if store is None else recorded_ingest(as_path(store))
    return bool(recorded and not Path(recorded["source"]).is_relative_to(user_cache().resolve()))


def _default_store(ingester: Ingester) -> Path:
    identity = stable_hash(ingester.location, ingester.settings())
    name = re.sub(r"[^\w.]+", "-", Path(ingester.location).name)
    return _OUTPUTS / "stores" / f"{name}-{identity[:8]}"
