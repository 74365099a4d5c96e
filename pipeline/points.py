"""The points of a run, from `points=FILE` or `points=auto`."""

import logging
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import write_json
from trackpolicy.datasets.points.models import PointModel, load_models, save_models
from trackpolicy.datasets.store import Episode, EpisodeStore
from trackpolicy.pipeline.config import as_path, build, plain
from trackpolicy.preprocess.points.clicks import Clicks, parse_clicks, read_clicks
from trackpolicy.preprocess.points.tracker import (
    choose_clicks,
    learn_models,
    models_path,
    point_set_name,
    require_found,
    sample,
)
from trackpolicy.preprocess.trackers.tapnext import TapNext

log = logging.getLogger(__name__)


def learn_points(cfg: DictConfig) -> str:
    """Learn how the points look, unless the store knows already. Returns their set's name."""
    store = EpisodeStore(cfg.store)
    name, clicks = _identify(cfg, store)
    if not (path := models_path(store.path, name)).exists():
        log.info("Learning how the points look")
        episodes = [_episode(store, each) for each in sample(_ids(store), clicks or [])]
        clicks = clicks or choose_clicks(episodes, _cameras(cfg, store))
        models = learn_models(clicks, episodes, cfg.rigid_points, tapnext_tracker(cfg))
        require_found(models, episodes)
        write_json(path.with_suffix(".json"), {"frames": [each._asdict() for each in clicks]})
        save_models(path, models)
    log.info("Points: %s", path.with_suffix(".json"))
    return name


def point_models(cfg: DictConfig) -> tuple[str, dict[str, PointModel]]:
    """The set's name, and by camera what `learn_points` has learned."""
    name, _ = _identify(cfg, EpisodeStore(cfg.store))
    return name, load_models(models_path(Path(cfg.store), name))


def tapnext_tracker(cfg: DictConfig) -> TapNext | None:
    """The one tracker that is causal, and so can find the points live."""
    target = (cfg.tracker or {}).get("_target_")
    return build(cfg.tracker) if target == f"{TapNext.__module__}.TapNext" else None


def _identify(cfg: DictConfig, store: EpisodeStore) -> tuple[str, list[Clicks] | None]:
    if not len(store):
        raise InputError(f"The store {store.path} has no episodes to find points in.")
    if (tracker := tapnext_tracker(cfg)) and cfg.rigid_points:
        raise InputError("rigid_points=true and tracker=tapnext both find the points. Choose one.")
    if cfg.points == "auto":
        if cfg.rigid_points:
            raise InputError("rigid_points=true needs clicks on the object. Give points=FILE.")
        return point_set_name(_cameras(cfg, store), tracker=tracker), None
    episodes = _ids(store), partial(_episode, store)
    if isinstance(cfg.points, str):
        clicks = read_clicks(as_path(cfg.points), *episodes)
    else:
        clicks = parse_clicks(plain(cfg.points), *episodes, "`points`")
    return point_set_name(clicks, cfg.rigid_points, tracker), clicks


def _cameras(cfg: DictConfig, store: EpisodeStore) -> list[str]:
    """Those among the inputs, under their stored names."""
    inputs = [cfg.inputs] if isinstance(cfg.inputs, str) else plain(cfg.inputs)
    stored = [cfg.data.aliases.get(key, key) for key in inputs or ()]
    return [camera for camera in store[0].cameras if not stored or camera in stored]


def _ids(store: EpisodeStore) -> list[str]:
    return [record.id for record in store.records]


def _episode(store: EpisodeStore, episode_id: str) -> Episode:
    return store.episode(store.index.records[episode_id])
